"""What the rows outside the log hold: the settings, the snapshot's manifest, and its chunks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from shardstore._core.blocks.chain import Link, link_from_wire
from shardstore._core.blocks.turns import Resized
from shardstore._model.catalog import Catalog
from shardstore._model.store import described
from shardstore._model.values.codec import pack

CHUNK_KEYS = 4096


class PeriodLength(NamedTuple):
    """The keys under a window's segment have counted periods of `seconds` since event number `since`.

    `before` is the length that it replaced, which still holds if no event has followed.
    """

    seconds: int
    since: int = 0
    before: Sequence[int] = ()


class Settings(NamedTuple):
    """`periods` is by store and segment. It remembers windows that are no longer declared, too.

    `notes` is plain data that the layers above the engine keep here, by name.
    """

    catalog: Catalog
    shards: int
    undo_blocks: int
    periods: Mapping[str, Mapping[str, PeriodLength]] = MappingProxyType({})
    notes: Mapping[str, Any] = MappingProxyType({})

    def to_wire(self) -> dict[str, object]:
        own = {"shards": self.shards, "undo_blocks": self.undo_blocks, "periods": dict(self.periods)}
        return {**self.catalog.to_wire(), **own, "notes": dict(self.notes)}

    @classmethod
    def from_wire(cls, wire: Any) -> Settings:
        catalog = Catalog.from_wire(wire)
        periods = {
            store.name: {
                **{window.segment: PeriodLength(window.seconds) for window in store.windows},
                **{
                    segment: PeriodLength(*own)
                    for segment, own in wire.get("periods", {}).get(store.name, {}).items()
                },
            }
            for store in catalog.stores
        }
        return cls(catalog, wire["shards"], wire["undo_blocks"], periods, wire.get("notes", {}))

    def reopened(self, catalog: Catalog, shards: int, undo_blocks: int | None, seq: int) -> Settings:
        """The settings of a writer that opens the folder after event `seq`."""
        periods = {store.name: dict(self.periods.get(store.name, {})) for store in catalog.stores}
        for store in catalog.stores:
            for window in store.windows:
                known = periods[store.name].get(window.segment, PeriodLength(window.seconds))
                if known.before and known.since == seq:
                    seconds, since = known.before
                    known = PeriodLength(seconds, since)
                if known.seconds != window.seconds:
                    known = PeriodLength(window.seconds, seq, (known.seconds, known.since))
                periods[store.name][window.segment] = known
        depth = self.undo_blocks if undo_blocks is None else undo_blocks
        return self._replace(catalog=catalog, shards=shards, undo_blocks=depth, periods=periods)

    def resized(self) -> Resized:
        return {
            store: since
            for store, own in self.periods.items()
            if (since := {segment: length.since for segment, length in own.items() if length.since})
        }

    def differences(self, wanted: Catalog) -> list[str]:
        """What keeps `wanted` from opening state that was made with these settings."""
        ours, theirs = (
            {store.name: described(store) for store in catalog.stores}
            for catalog in (self.catalog, wanted.with_shapes_of(self.catalog))
        )
        return [
            f"store {name!r} is {ours.get(name, 'absent')} on disk, but {theirs.get(name, 'not')} declared"
            for name in ours | theirs
            if ours.get(name) != theirs.get(name)
        ]


class Manifest(NamedTuple):
    """The snapshot: the state after event `seq`, which committed `block`."""

    seq: int
    position: str
    block: Link | None = None
    first_number: int = -1
    first_chunk: int = 0
    end_chunk: int = 0
    first_log_row: int = 0

    def to_wire(self) -> list[object]:
        return list(self._replace(block=self.block and self.block.to_wire()))  # type: ignore[arg-type]

    @classmethod
    def from_wire(cls, wire: Any) -> Manifest:
        seq, position, block, *rest = wire
        return cls(seq, position, block and link_from_wire(block), *rest)


def packed_chunk(store: str, keys: list[str], values: list[object]) -> bytes:
    return pack([store, keys, values])
