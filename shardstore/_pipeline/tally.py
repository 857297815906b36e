"""Counts what a run's decoders leave out, here and in workers, and says so once."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from shardstore._omissions import OF_THIS_BLOCK, Omission
from shardstore._system.log import logger

# A run may never end, so the warning does not wait for that.
WARNING_DELAY_SECONDS = 5.0
UPDATE_DELAY_SECONDS = 600.0


class Tally:
    def __init__(self) -> None:
        self.noted: list[Omission] = []
        self._firsts: dict[str, tuple[int, Omission]] = {}
        self._counts: Counter[str] = Counter()
        self._reported: Counter[str] = Counter()
        self._timer: asyncio.TimerHandle | None = None

    def count(self, block: int) -> None:
        """Takes what was noted in a block. Several handlers may have met the same item."""
        for omission in {(one.subject, one.item): one for one in self.noted}.values():
            self._counts[omission.subject] += 1
            if omission.subject not in self._firsts:
                self._firsts[omission.subject] = block, omission
                self._report_within(WARNING_DELAY_SECONDS)
        self.noted.clear()
        self._report_within(UPDATE_DELAY_SECONDS)

    def _report_within(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if self._timer is None or self._timer.when() > loop.time() + seconds:
            self._cancel_timer()
            self._timer = loop.call_later(seconds, self.report)

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def report(self) -> None:
        self._cancel_timer()
        for subject, count in self._counts.items():
            block, first = self._firsts[subject]
            if subject not in self._reported:
                facts = {"first_block": block, "cause": first.cause, "remedy": first.remedy}
                logger("shardstore").warning(f"left out {subject}", count=count, **facts)
            elif count > self._reported[subject]:
                logger("shardstore").info(f"left out more {subject}", count=count)
        self._reported = self._counts.copy()


@contextmanager
def tallying() -> Iterator[Tally]:
    tally, outer = Tally(), OF_THIS_BLOCK.get()
    OF_THIS_BLOCK.set(tally.noted)
    try:
        yield tally
    finally:
        OF_THIS_BLOCK.set(outer)
        tally.report()
