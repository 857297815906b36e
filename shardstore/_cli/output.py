"""Keys, values and deltas as lines of output."""

import json
from collections.abc import Iterator
from typing import Any

from shardstore._api.events import Commit, Undo
from shardstore._api.json_form import DeltaForm, json_value, list_change
from shardstore._cli.terminal import printable
from shardstore._model.store import Store


def value_text(store: Store[Any], value: Any) -> str:
    form = json_value(store, value)
    return form if isinstance(form, str) else json.dumps(form, ensure_ascii=False)


def entry_line(store: Store[Any], key: str, value: Any, as_json: bool) -> str:
    if as_json:
        return json.dumps({"key": key, "value": json_value(store, value)}) + "\n"
    return f"{printable(key)}\t{printable(value_text(store, value))}\n"


def delta_lines(event: Commit | Undo, form: DeltaForm, as_json: bool) -> Iterator[str]:
    """In pieces, which need not end with a line."""
    return form.json_pieces(event, after="\n") if as_json else _delta_texts(event, form)


def _delta_texts(event: Commit | Undo, form: DeltaForm) -> Iterator[str]:
    for clock, store, deltas in form.groups(event):
        block = f"undo {clock.number}" if isinstance(event, Undo) else str(clock.number)
        for operation, _, key, old, new in deltas:
            if form.new_items and store.policy == "append":
                kept, added = list_change(old, new)
                change = f"{kept} kept + {json_value(store, added)}"
            else:
                change = " -> ".join(str("-" if v is None else json_value(store, v)) for v in (old, new))
            yield "\t".join(map(printable, [block, store.name, operation, key, change])) + "\n"


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} GiB"
