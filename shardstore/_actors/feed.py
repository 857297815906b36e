"""A subscription to the events that the coordinator publishes."""

from shardstore._actors.status import Status
from shardstore._core.blocks.history import EventRing
from shardstore._core.blocks.jobs import Event
from shardstore.errors import HistoryError


class RingFeed:
    def __init__(self, status: Status, ring: EventRing, after: str) -> None:
        self._status = status
        self._ring = ring
        self._closed = False
        self._refusal: HistoryError | None = None
        self.seq = -1  # of the last event given
        try:
            self.seq = ring.seq_of(after)
        except HistoryError as error:
            self._refusal = error  # raised on iteration, as through a node

    async def next(self) -> Event | None:
        status = self._status
        while not self._closed:
            if self._refusal is not None:
                raise self._refusal
            event = self._ring.after(self.seq)
            if event is not None:
                self.seq += 1
                return event
            if status.stopped is not None and status.closing:
                break
            status.check()
            await self._wait(self.seq)
        return None

    async def _wait(self, seq: int) -> None:
        awaited = self._ring.awaited
        awaited[seq] += 1
        try:
            await self._status.progress.wait()
        finally:
            awaited[seq] -= 1
            if not awaited[seq]:
                del awaited[seq]

    def close(self) -> None:
        self._closed = True
        self._status.progress.fire()

    def abandon(self) -> None:
        """A feed holds nothing in the ring."""
