"""Tells whether enough of a backfill is left to pay for starting workers."""

import time
from collections import deque

from shardstore._core.blocks.queue import BlockQueue
from shardstore._model.clock import Clock
from shardstore._model.sources import ResumingSource
from shardstore._system.source_report import current_report

SECONDS_LEFT_MIN = 3.0  # starting workers and filling a line cost the parent about a quarter of this
_MARKS = 8


class Horizon:
    """It reckons with the pace since its last few marks. An end that it cannot see is taken to be far."""

    def __init__(self, queue: BlockQueue) -> None:
        self.source: object = None
        self._queue = queue
        self._marks: deque[tuple[int, float]] = deque(maxlen=_MARKS)

    def mark(self) -> None:
        if (number := self._queue.last_number()) is not None:
            self._marks.append((number, time.perf_counter()))

    def is_far(self) -> bool:
        number, last = self._queue.last_number(), self._last_number()
        if number is None or last is None or not self._marks or not self._marks[0][0] < number <= last:
            return True
        marked, marked_at = self._marks[0]
        return (last - number) * (time.perf_counter() - marked_at) / (number - marked) >= SECONDS_LEFT_MIN

    def _last_number(self) -> int | None:
        match self.source:
            case ResumingSource() as source:
                return source.last_number()
            case [*_, [Clock() as last, _]]:
                return last.number
        report = current_report()  # a source that wraps ours may go on past its target, but not past the head
        return report.head.number if report and report.head else None
