"""When a snapshot is due, and reading one out of the shards while blocks go on."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from shardstore._actors.coordinator import Coordinator
from shardstore._core.schema import Schema
from shardstore._core.shards.ranges import KeyRange
from shardstore._storage.records import Manifest, packed_chunk

LOG_BYTES_MIN = 32 << 20
TIMES_THE_LATER_LOG = 4
_BYTES_OF_AN_EVENT = 1024  # replaying even an empty block costs about as much as this many bytes


class LogWeight:
    """How much of the log a snapshot would replace, and how much it would leave."""

    def __init__(self) -> None:
        self._later: deque[tuple[int, int]] = deque()
        self._later_bytes = 0
        self._final_bytes = 0

    def add(self, seq: int, size: int) -> None:
        self._later.append((seq, size + _BYTES_OF_AN_EVENT))
        self._later_bytes += size + _BYTES_OF_AN_EVENT

    def is_due(self, coordinator: Coordinator, closing: bool) -> bool:
        """A snapshot costs the state's size and the undo history's, so it waits until it saves more.

        On closing it holds back no block, so a shorter log is worth it.
        """
        base = coordinator.history.base
        while base is not None and self._later and self._later[0][0] <= base.seq:
            _, size = self._later.popleft()
            self._later_bytes -= size
            self._final_bytes += size
        worth = max(TIMES_THE_LATER_LOG * self._later_bytes, coordinator.shards.size())
        if closing:
            return self._final_bytes > max(LOG_BYTES_MIN // 32, worth // 8)
        return self._final_bytes >= max(LOG_BYTES_MIN, worth)

    def snapshot_begins(self) -> None:
        self._final_bytes = 0


async def read_snapshot(
    coordinator: Coordinator, schemas: list[Schema], keep_chunk: Callable[[bytes], Awaitable[None]]
) -> Manifest:
    base, first_number = coordinator.history.base, coordinator.history.chain.first_number
    assert base is not None
    pin, reads = coordinator.pin_link(base).number, coordinator.shards.reads
    try:
        for schema in schemas:
            async with aclosing(reads.pages(pin, schema.index, KeyRange())) as pages:
                async for keys, values in pages:
                    if keys:
                        await keep_chunk(packed_chunk(schema.name, keys, values))
            await asyncio.sleep(0)
    finally:
        reads.unpin(pin)
    return Manifest(base.seq, base.position, base, first_number)
