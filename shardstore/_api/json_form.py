"""Values and deltas as JSON, for the command line and HTTP. No reader of JSON can round them."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any

from shardstore._api.deltas import Deltas, check_operations
from shardstore._api.events import Commit, Undo
from shardstore._model.clock import Clock
from shardstore._model.store import Store, shape_of
from shardstore._model.values.json_fields import with_integers_as_text
from shardstore._model.values.shapes import FieldType, Many

_EXACT_IN_A_DOUBLE = 2**53
_ITEMS_PER_PIECE = 1024
_CHUNK_CHARACTERS = 1 << 16


def json_value(store: Store[Any], value: Any) -> Any:
    if value is None:
        return None
    if (shape := shape_of(store)) is not None:
        return json_field(Many(shape) if store.policy == "append" else shape, value)
    convert = str if store.value_type == "bigint" else int if store.value_type == "int64" else _plain
    return [convert(item) for item in value] if store.policy == "append" else convert(value)


def json_field(kind: FieldType, value: Any) -> Any:
    """A value of this type; that of a plain record is "record"."""
    is_plain = kind in ("record", Many("record"))
    return _plain(with_integers_as_text(kind, value), _EXACT_IN_A_DOUBLE if is_plain else math.inf)


def _plain(value: Any, text_from: float = _EXACT_IN_A_DOUBLE) -> Any:
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, bytes):
        return "0x" + value.hex()
    if isinstance(value, dict):
        return {name: _plain(item, text_from) for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(item, text_from) for item in value]
    return str(value) if isinstance(value, int) and abs(value) >= text_from else value


@dataclass(frozen=True)
class DeltaFilter:
    first_segments: Sequence[str] = ()
    last_segments: Sequence[str] = ()
    prefix: str = ""
    operations: Sequence[Any] = ()

    def __post_init__(self) -> None:
        check_operations(self.operations)

    def apply(self, deltas: Deltas[Any]) -> Deltas[Any]:
        if self.first_segments:
            deltas = deltas.first_segment(*self.first_segments)
        if self.last_segments:
            deltas = deltas.last_segment(*self.last_segments)
        if self.prefix:
            deltas = deltas.prefix(self.prefix)
        return deltas.operation(*self.operations) if self.operations else deltas


@dataclass(frozen=True)
class DeltaForm:
    """Which deltas of an event are given, and how."""

    stores: Sequence[Store[Any]]
    wanted: DeltaFilter = DeltaFilter()
    new_items: bool = False  # an `append` store's deltas hold what changed, not both whole lists

    def groups(self, event: Commit | Undo) -> Iterator[tuple[Clock, Store[Any], Deltas[Any]]]:
        """By block and store. In an undo, the block is the one that is taken back."""
        shares = event._by_block() if isinstance(event, Undo) else [(event.clock, event)]
        for clock, share in shares:
            for store in self.stores:
                yield clock, store, self.wanted.apply(share.deltas(store))

    def json_pieces(self, event: Commit | Undo, *, between: str = "", after: str = "") -> Iterator[str]:
        """The deltas' JSON, bit by bit: that of a growing list is quadratic, so it is never held whole."""
        before = ""
        for clock, store, deltas in self.groups(event):
            if not deltas:
                continue
            shared = f'{delta_start(clock, isinstance(event, Undo))}, "store": {json.dumps(store.name)}'
            for operation, ordinal, key, old, new in deltas:
                key = json.dumps(key)
                start = f'{shared}, "operation": "{operation}", "ordinal": {ordinal}, "key": {key}'
                if store.policy == "append":
                    yield before + start
                    yield from self._list_fields(store, old, new)
                    yield "}" + after
                else:
                    old, new = _json_text(store, old), _json_text(store, new)
                    yield f'{before}{start}, "old_value": {old}, "new_value": {new}}}{after}'
                before = between

    def _list_fields(self, store: Store[Any], old: Any, new: Any) -> Iterator[str]:
        lists = {"old_value": old, "new_value": new}
        if self.new_items:
            kept, added = list_change(old, new)
            yield f', "kept": {kept}'
            lists = {"new_items": added}
        for name, items in lists.items():
            if items is None:
                yield f', "{name}": null'
                continue
            yield f', "{name}": ['
            rest, comma = iter(items), ""
            while some := json_value(store, islice(rest, _ITEMS_PER_PIECE)):
                yield comma + json.dumps(some)[1:-1]
                comma = ", "
            yield "]"


def delta_start(clock: Clock, is_undo: bool) -> str:
    """How the JSON of each of a block's deltas begins."""
    return json.dumps({"block": clock.number, "block_id": clock.id, "undo": is_undo})[:-1]


def list_change(old: Sequence[Any] | None, new: Sequence[Any] | None) -> tuple[int, Sequence[Any]]:
    """How many items stay, and those that follow them. A delta only adds or removes items at the end."""
    kept = min(len(old or ()), len(new or ()))
    return kept, (new or ())[kept:]


def _json_text(store: Store[Any], value: Any) -> str:
    return "null" if value is None else json.dumps(json_value(store, value))


def chunked(pieces: Iterable[str]) -> Iterator[str]:
    """Joins pieces until they are worth a write."""
    held: list[str] = []
    size = 0
    for piece in pieces:
        held.append(piece)
        size += len(piece)
        if size >= _CHUNK_CHARACTERS:
            yield "".join(held)
            held, size = [], 0
    if size:
        yield "".join(held)
