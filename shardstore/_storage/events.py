"""The events of the log: packed from jobs, and read back."""

from collections.abc import Collection
from operator import methodcaller
from typing import Any, NamedTuple

import msgpack

from shardstore._core.blocks.chain import clock_to_wire
from shardstore._core.blocks.jobs import Applied, BlockJob, Job, UndoJob
from shardstore._core.shards.periods import Drop
from shardstore._core.structures import Batch, Changes
from shardstore._core.wire.olds import packed_olds
from shardstore._model.clock import Clock
from shardstore._model.values.codec import unpack
from shardstore._system.compression import zstd

_COMMIT = 0
_UNDO = 1
_ARRAY_OF_3, _ARRAY_OF_4, _ARRAY_OF_7, _EMPTY_ARRAY = b"\x93", b"\x94", b"\x97", b"\x90"
_packed = methodcaller("packed")


class LoggedWrites(NamedTuple):
    store: str
    drops: list[Drop]
    batch: Any  # as it was unpacked, and not yet checked
    olds: bytes | None = None


class LoggedCommit(NamedTuple):
    seq: int
    epoch: str
    undo_blocks: int
    clock: Clock
    cursor: str | None
    writes: list[LoggedWrites]


class LoggedUndo(NamedTuple):
    seq: int
    epoch: str
    undo_blocks: int
    to: int


LoggedEvent = LoggedCommit | LoggedUndo


def event_from_wire(wire: Any) -> LoggedEvent:
    kind, seq, epoch, undo_blocks, *rest = wire
    if kind == _UNDO:
        return LoggedUndo(seq, epoch, undo_blocks, *rest)
    clock, cursor, by_store = rest
    writes = [
        LoggedWrites(store, [Drop(*drop) for drop in drops], _opened(batch), *olds)
        for store, drops, batch, *olds in by_store
    ]
    return LoggedCommit(seq, epoch, undo_blocks, Clock(*clock), cursor, writes)


def deflated_bytes(wire: Any) -> int:
    """By which its compressed batches make an event smaller than it is to replay."""
    batches = [writes[2] for writes in wire[-1]] if wire[0] == _COMMIT else []
    frames = [batch for batch in batches if isinstance(batch, bytes)]
    return sum((zstd.get_frame_info(frame).decompressed_size or len(frame)) - len(frame) for frame in frames)


def _opened(batch: object) -> object:
    """A worker may have compressed it."""
    try:
        return unpack(zstd.decompress(batch)) if isinstance(batch, bytes) else batch
    except zstd.ZstdError as error:
        raise ValueError(error) from None


def packed_commit(event: LoggedCommit) -> bytes:
    seq, epoch, undo_blocks, clock, cursor, writes = event
    return bytes(msgpack.packb((_COMMIT, seq, epoch, undo_blocks, clock_to_wire(clock), cursor, writes)))


class EventPacker:
    """A batch packs itself, so a commit is put together from pieces that are bytes already."""

    def __init__(self, store_names: list[str], epoch: str, undo_blocks: int) -> None:
        self._packer = msgpack.Packer()
        self._heads = [_ARRAY_OF_3 + self._packer.pack(name) + _EMPTY_ARRAY for name in store_names]
        self._epoch = epoch
        self._undo_blocks = undo_blocks

    def packed(self, job: Job, cold_stores: Collection[int]) -> bytes:
        pack, start = self._packer.pack, (job.seq, self._epoch, self._undo_blocks)
        if isinstance(job, UndoJob):
            return bytes(pack((_UNDO, *start, job.to)))
        assert isinstance(job, BlockJob)
        batches, heads = job.batches, self._heads
        if job.drops:
            dropping = [store for store in job.drops if _may_have_dropped(job.applied[store])]
            batches = {store: batch for store, batch in batches.items() if batch or store in dropping}
            heads = heads.copy() if dropping else heads
            for store in dropping:
                heads[store] = heads[store].removesuffix(_EMPTY_ARRAY) + pack(job.drops[store])
        first_six = pack((_COMMIT, *start, clock_to_wire(job.link.clock), job.link.cursor))
        pieces = [_ARRAY_OF_7 + first_six[1:] + self._packer.pack_array_header(len(batches))] * (
            1 + 2 * len(batches)
        )
        pieces[1::2], pieces[2::2] = map(heads.__getitem__, batches), map(_packed, batches.values())
        for at, store in enumerate(batches) if cold_stores else ():
            if (
                store in cold_stores
                and isinstance(batches[store], Batch)
                and (olds := packed_olds(job.applied[store], batches[store], store in job.drops))
            ):
                pieces[1 + 2 * at] = _ARRAY_OF_4 + heads[store][1:]
                pieces[2 + 2 * at] += pack(olds)
        return b"".join(pieces)


def _may_have_dropped(applied: Applied) -> bool:
    """Drops that removed nothing need not be replayed."""
    return not isinstance(applied, Changes) or applied.dropped > 0
