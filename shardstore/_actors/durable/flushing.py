"""When a flush is due, and carrying it out while blocks go on."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing

from shardstore._actors.coordinator import Coordinator
from shardstore._actors.durable.backing import BackedShards
from shardstore._actors.durable.folder import HeldFolder
from shardstore._actors.status import Status
from shardstore._core.blocks.history import History
from shardstore._core.kept.archive import KeptBlock
from shardstore._core.schema import Schema
from shardstore._core.shards.backed import Pressure
from shardstore._core.shards.ranges import Entries
from shardstore._storage.base import rows
from shardstore._storage.base.kept_rows import KeptRows
from shardstore._storage.base.rows import Mark, key_rows, space_of
from shardstore._storage.base.writing import BaseWriter
from shardstore._storage.records import Manifest

# How much of the log may be final. Replaying a write costs ten times as much if its key is cold.
LOG_BYTES_IN_MEMORY = 128 << 20
LOG_BYTES_WHEN_COLD = 8 << 20
LOG_BYTES_ON_CLOSING = 1 << 20
TIMES_DUE_BEFORE_WAITING = 1.0  # then the writer waits for the flush that is under way
_LATER_LOG_PER_FINAL_MAX = 4  # a flush costs as much as the kept blocks weigh, so it must be worth a share
_BUDGET_PER_FINAL_LOG = 2  # what final blocks deleted and replaced stays in memory until their flush
_BYTES_OF_AN_EVENT = 4096  # replaying even an empty block costs about as much as this many bytes
_PAGES_HANDED_OVER = 8
_ROWS_BETWEEN_YIELDS = 4096


class LogWeight:
    """How much of the log a flush would replace, and how much it would leave."""

    def __init__(self, budget: int) -> None:
        self._bytes_max = budget // _BUDGET_PER_FINAL_LOG
        self._later: deque[tuple[int, int]] = deque()
        self._later_bytes = 0
        self._final_bytes = 0

    def add(self, seq: int, size: int) -> None:
        self._later.append((seq, size + _BYTES_OF_AN_EVENT))
        self._later_bytes += size + _BYTES_OF_AN_EVENT

    def times_due(self, history: History, pressure: Pressure, is_closing: bool) -> float:
        """1 or more once a flush is due."""
        base = history.base
        while base is not None and self._later and self._later[0][0] <= base.seq:
            seq, size = self._later.popleft()
            self._later_bytes -= size
            self._final_bytes += size + history.archive.bytes_held.pop(seq, 0)
        if is_closing:
            return self._final_bytes / LOG_BYTES_ON_CLOSING
        if pressure.is_short:
            allowed = 1
        elif pressure.cold_stores or history.archive.has_history:
            allowed = LOG_BYTES_WHEN_COLD
        else:
            allowed = LOG_BYTES_IN_MEMORY
        least = max(self._later_bytes // _LATER_LOG_PER_FINAL_MAX, 1)
        return self._final_bytes / max(min(allowed, self._bytes_max), least)

    def flush_begins(self) -> None:
        self._final_bytes = 0


async def flush(
    folder: HeldFolder, coordinator: Coordinator, shards: BackedShards, schemas: list[Schema], status: Status
) -> Manifest:
    """Brings the base up to the last final block. The log may be trimmed once the result is on disk."""
    history, base, aside = coordinator.history, folder.base, folder.flusher.run
    link, archive = history.base, history.archive
    assert link is not None
    mark = Mark(link.seq, link.position, link, history.chain.first_number, floors=archive.floors())
    kept, blocks = KeptRows(schemas, base.ids), archive.moment(link).blocks()
    pin = shards.reads.pin(history.blocks_after(link))
    try:
        counts = await shards.begin_flush(link.seq, aside)
        await folder.make_base()
        await _add_kept_rows(folder, kept, blocks)
        for schema in sorted(schemas, key=lambda schema: base.ids[schema.name]):
            await _add_keys(folder, schema, shards.flushing_pages(pin, schema.index))
    finally:
        shards.reads.unpin(pin)
    mark = mark._replace(counts={schema.name: own for schema, own in zip(schemas, counts, strict=True)})
    await aside(_finish, base, mark, status)
    status.check()
    await folder.call(base.ingest)
    shards.end_flush()
    archive.flushed(link.number)
    return await folder.manifest_at(mark)


async def _add_kept_rows(folder: HeldFolder, kept: KeptRows, blocks: Iterable[KeptBlock]) -> None:
    yielded_at = 0
    for block in blocks:
        kept.take(block)
        if len(kept) - yielded_at > _ROWS_BETWEEN_YIELDS:
            yielded_at = len(kept)
            await asyncio.sleep(0)
    if len(kept):
        await folder.flusher.run(lambda: folder.base.add(kept.in_order()))


async def _add_keys(folder: HeldFolder, schema: Schema, pages: AsyncGenerator[Entries]) -> None:
    base, held = folder.base, list[Entries]()
    space = space_of(rows.KEYS, base.ids[schema.name])
    async with aclosing(pages):
        async for page in pages:
            held.append(page)
            if len(held) >= _PAGES_HANDED_OVER:
                await folder.flusher.run_promptly(False, _add_pages, base, space, held)
                held = []
    await folder.flusher.run(_add_pages, base, space, held)


def _add_pages(base: BaseWriter, space: bytes, pages: list[Entries]) -> None:
    for keys, values in pages:
        base.add(key_rows(space, keys, values))


def _finish(base: BaseWriter, mark: Mark, status: Status) -> None:
    base.add(mark.rows())
    base.finish(lambda: status.stopped)
