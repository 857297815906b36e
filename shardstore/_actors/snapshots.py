"""When a snapshot is due, and reading one out of the shards while blocks go on."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from shardstore._actors.coordinator import Coordinator
from shardstore._actors.engine import KeyRange
from shardstore._storage.records import CHUNK_KEYS, Manifest, packed_chunk

LOG_BYTES_MIN = 1 << 20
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
        chain = coordinator.published
        while not chain.whole and self._later and self._later[0][0] <= chain.links[0].seq:
            _, size = self._later.popleft()
            self._later_bytes -= size
            self._final_bytes += size
        worth = max(TIMES_THE_LATER_LOG * self._later_bytes, sum(coordinator.ledger.tip_bytes))
        return self._final_bytes >= max(LOG_BYTES_MIN, worth // 8 if closing else worth)

    def snapshot_begins(self) -> None:
        self._final_bytes = 0


async def read_snapshot(coordinator: Coordinator, keep_chunk: Callable[[bytes], Awaitable[None]]) -> Manifest:
    """Of the oldest kept block, which no undo can reach."""
    block, first_number = coordinator.published.links[0], coordinator.published.first_number
    pin = coordinator.pin_link(block).number
    try:
        for store, schema in enumerate(coordinator.schemas):
            for shard in range(coordinator.shards):
                start: str | None = ""
                while start is not None:
                    keys, values, start = await coordinator.reads.page(
                        shard, pin, store, KeyRange(start), CHUNK_KEYS
                    )
                    if keys:
                        await keep_chunk(packed_chunk(schema.name, keys, values))
                    await asyncio.sleep(0)
    finally:
        coordinator.unpin(pin)
    return Manifest(block.seq, block.position, block, first_number)
