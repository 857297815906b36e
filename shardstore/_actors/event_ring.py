"""The latest events, for subscribers. A subscriber is only a place in here, so it holds nothing back."""

from collections import Counter, deque

from shardstore._actors.jobs import Event
from shardstore._actors.sequencer import Sequencer
from shardstore._model.checks import shown
from shardstore.errors import HistoryError

_REMEDY = "Read the state anew through a view or a scan, and subscribe after its position."


class EventRing:
    def __init__(self, seq: int, position: str) -> None:
        self._events: deque[Event] = deque()
        self._floor_seq = seq  # of the event before the oldest kept
        self._floor_position = position
        self.awaited: Counter[int] = Counter()

    def append(self, event: Event, keep: int) -> None:
        """A feed that was waiting is owed all that is published before it gets to run, however much."""
        self._events.append(event)
        while len(self._events) > max(keep, 1) and self._floor_seq not in self.awaited:
            self._floor_position = self._events.popleft().position
            self._floor_seq += 1

    def seq_of(self, position: str) -> int:
        if position == self._floor_position:
            return self._floor_seq
        digits = position.rpartition("-")[2]
        if digits.isascii() and digits.isdigit() and len(digits) < 20:
            at = int(digits) - self._floor_seq - 1
            if 0 <= at < len(self._events) and self._events[at].position == position:
                return int(digits)
        raise HistoryError(f"position {shown(position)} is too old, or of another database. {_REMEDY}")

    def after(self, seq: int) -> Event | None:
        at = seq - self._floor_seq
        if at < 0:
            raise HistoryError(f"the subscriber fell behind the {len(self._events)} kept events. {_REMEDY}")
        return self._events[at] if at < len(self._events) else None


class RingFeed:
    def __init__(self, source: Sequencer, ring: EventRing, after: str) -> None:
        self._source = source
        self._ring = ring
        self._closed = False
        self._refusal: HistoryError | None = None
        self.seq = -1  # of the last event given
        try:
            self.seq = ring.seq_of(after)
        except HistoryError as error:
            self._refusal = error  # raised on iteration, as through a node

    async def next(self) -> Event | None:
        source = self._source
        while not self._closed:
            if self._refusal is not None:
                raise self._refusal
            event = self._ring.after(self.seq)
            if event is not None:
                self.seq += 1
                return event
            if source.stopped is not None and source.closing:
                break
            source.check_running()
            await self._wait(self.seq)
        return None

    async def _wait(self, seq: int) -> None:
        awaited = self._ring.awaited
        awaited[seq] += 1
        try:
            await self._source.progress.wait()
        finally:
            awaited[seq] -= 1
            if not awaited[seq]:
                del awaited[seq]

    def close(self) -> None:
        self._closed = True
        self._source.progress.fire()

    def abandon(self) -> None:
        """A feed holds nothing in the ring."""
