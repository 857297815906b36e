"""What has lately happened to a database: its reorgs, and how fast it is written."""

import time
from collections import deque
from contextlib import suppress
from typing import Any

from shardstore._actors.startup import Running
from shardstore.errors import UnavailableError

REORGS_KEPT = 20
_WINDOW_SECONDS = 30


class Activity:
    def __init__(self) -> None:
        self.reorgs: deque[dict[str, Any]] = deque(maxlen=REORGS_KEPT)  # newest first
        self.reorg_count = 0
        self._database: Running | None = None
        self._seen_seq = 0
        self._writes: deque[tuple[float, int]] = deque()

    def follow(self, database: Running) -> None:
        """What opening it has replayed is no news."""
        self._note_reorgs()
        self._database, self._seen_seq = database, database.engine.published.seq
        self._writes = deque([(time.monotonic(), 0)])

    async def sample(self) -> dict[str, Any] | None:
        """Returns the database's stats, unless it is down."""
        self._note_reorgs()
        with suppress(UnavailableError):
            if self._database is not None and self._database.engine.status.stopped is None:
                stats = await self._database.coordinator.stats()
                now, writes = time.monotonic(), self._writes
                if now - writes[-1][0] > 0.1:
                    writes.append((now, stats["writes"]))
                while len(writes) > 2 and writes[0][0] < now - _WINDOW_SECONDS:
                    writes.popleft()
                return stats
        self._writes.clear()
        return None

    def writes_per_second(self) -> float | None:
        if len(self._writes) < 2:
            return None
        (start, before), (end, after) = self._writes[0], self._writes[-1]
        return (after - before) / (end - start)

    def _note_reorgs(self) -> None:
        for seq, to, depth in self._database.coordinator.history.undos if self._database else ():
            if seq > self._seen_seq:
                self.reorgs.appendleft({"at": time.time(), "to": to, "depth": depth})
                self.reorg_count += 1
                self._seen_seq = seq
