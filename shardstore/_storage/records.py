"""What the rows hold: settings, the snapshot's manifest, and events."""

from typing import Any, NamedTuple

from shardstore._core.batch import Batch, batch_from_wire
from shardstore._core.chain import Link, clock_to_wire, link_from_wire
from shardstore._core.codec import pack
from shardstore._core.windows import Drop
from shardstore._model.clock import Clock
from shardstore._model.store import Catalog

CHUNK_KEYS = 4096
_COMMIT = 0
_UNDO = 1


class Settings(NamedTuple):
    catalog: Catalog
    shards: int
    undo_blocks: int

    def to_wire(self) -> dict[str, object]:
        return {"stores": self.catalog.to_wire(), "shards": self.shards, "undo_blocks": self.undo_blocks}

    @classmethod
    def from_wire(cls, wire: Any) -> "Settings":
        return cls(Catalog.from_wire(wire["stores"]), wire["shards"], wire["undo_blocks"])

    def differences(self, wanted: Catalog) -> list[str]:
        """What keeps `wanted` from opening state that was made with these settings."""
        ours, theirs = (
            {store.name: f"{store.policy}/{store.value_type}" for store in catalog.stores}
            for catalog in (self.catalog, wanted)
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
        return [self.seq, self.position, self.block and self.block.to_wire(), *self[3:]]

    @classmethod
    def from_wire(cls, wire: Any) -> "Manifest":
        return cls(wire[0], wire[1], wire[2] and link_from_wire(wire[2]), *wire[3:])


class LoggedWrites(NamedTuple):
    store: str
    drops: list[Drop]
    batch: Batch


class LoggedEvent(NamedTuple):
    """A commit, which has a `clock`, or else an undo to `undo_to`."""

    seq: int
    epoch: str
    undo_blocks: int
    clock: Clock | None = None
    cursor: str | None = None
    writes: tuple[LoggedWrites, ...] = ()
    undo_to: int = 0

    def packed(self) -> bytes:
        if self.clock is None:
            return pack([_UNDO, *self[:3], self.undo_to])
        writes = [[store, drops, batch.to_wire()] for store, drops, batch in self.writes]
        return pack([_COMMIT, *self[:3], clock_to_wire(self.clock), self.cursor, writes])

    @classmethod
    def from_wire(cls, wire: Any) -> "LoggedEvent":
        kind, seq, epoch, undo_blocks, *rest = wire
        if kind == _UNDO:
            return cls(seq, epoch, undo_blocks, undo_to=rest[0])
        writes = tuple(
            LoggedWrites(store, list(map(tuple, drops)), batch_from_wire(batch))
            for store, drops, batch in rest[2]
        )
        return cls(seq, epoch, undo_blocks, Clock(*rest[0]), rest[1], writes)


def packed_chunk(store: str, keys: list[str], values: list[object]) -> bytes:
    return pack([store, keys, values])
