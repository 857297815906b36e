"""Keys, values and deltas as lines of output."""

import json
from collections.abc import Sequence
from typing import Any, TextIO

from shardstore._api.events import Commit, Undo
from shardstore._api.json_form import DeltaFilter, delta_objects, json_value
from shardstore._model.store import Store


def value_text(store: Store[Any], value: Any) -> str:
    form = json_value(store, value)
    return form if isinstance(form, str) else json.dumps(form, ensure_ascii=False)


def printable(text: str) -> str:
    """On-chain text is anyone's. It must not break a line of output, or drive the terminal."""
    if text.isprintable():
        return text
    return "".join(one if one.isprintable() else one.encode("unicode_escape").decode() for one in text)


def entry_line(store: Store[Any], key: str, value: Any, as_json: bool) -> str:
    if as_json:
        return json.dumps({"key": key, "value": json_value(store, value)}) + "\n"
    return f"{printable(key)}\t{printable(value_text(store, value))}\n"


def write_deltas(
    stream: TextIO, event: Commit | Undo, stores: Sequence[Store[Any]], wanted: DeltaFilter, as_json: bool
) -> None:
    render = json.dumps if as_json else _delta_text
    stream.write("".join([render(delta) + "\n" for delta in delta_objects(event, stores, wanted)]))
    stream.flush()


def _delta_text(delta: dict[str, Any]) -> str:
    old, new = ("-" if delta[side] is None else delta[side] for side in ("old_value", "new_value"))
    fields = [
        f"undo {delta['block']}" if delta["undo"] else delta["block"],
        delta["store"],
        delta["operation"],
    ]
    return "\t".join(printable(str(field)) for field in [*fields, delta["key"], f"{old} -> {new}"])


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} GiB"
