"""Values and deltas as JSON, for the command line and HTTP. No reader of JSON can round them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from shardstore._api.deltas import Deltas, check_operations
from shardstore._api.events import Commit, Undo
from shardstore._model.store import Store

_EXACT_IN_A_DOUBLE = 2**53


def json_value(store: Store[Any], value: Any) -> Any:
    if value is None:
        return None
    convert = str if store.value_type == "bigint" else int if store.value_type == "int64" else _plain
    return [convert(item) for item in value] if store.policy == "append" else convert(value)


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, bytes):
        return "0x" + value.hex()
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, int) and abs(value) >= _EXACT_IN_A_DOUBLE else value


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


def delta_objects(
    event: Commit | Undo, stores: Sequence[Store[Any]], wanted: DeltaFilter
) -> Iterator[dict[str, Any]]:
    """In an undo, `block` is the block that the delta takes back."""
    shares = event._by_block() if isinstance(event, Undo) else [(event.clock, event)]
    for clock, share in shares:
        for store in stores:
            for operation, ordinal, key, old, new in wanted.apply(share.deltas(store)):
                yield {
                    "block": clock.number,
                    "block_id": clock.id,
                    "undo": isinstance(event, Undo),
                    "store": store.name,
                    "operation": operation,
                    "ordinal": ordinal,
                    "key": key,
                    "old_value": json_value(store, old),
                    "new_value": json_value(store, new),
                }
