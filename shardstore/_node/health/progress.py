"""How far a database is toward its target, and how fast it gets there."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from shardstore._actors.engine import Engine
from shardstore._api.database import Database
from shardstore._model.sources import FileSource, ResumingSource
from shardstore._pipeline.runner import Run
from shardstore._system.log import logger
from shardstore._system.source_report import SourceReport

_LOG_SECONDS = 10
_WINDOW_SECONDS = 30
_SAMPLE_SECONDS = 0.2


@dataclass(frozen=True)
class Figures:
    """`None` for what is not known. `position` is the last block that is dealt with, logs or not."""

    position: int | None = None
    first_block: int | None = None
    chain_head: int | None = None
    target_block: int | None = None
    lag_blocks: int | None = None
    lag_seconds: float | None = None
    share_done: float | None = None
    seconds_left: float | None = None
    blocks_per_second: float | None = None


class _Sample(NamedTuple):
    at: float
    position: int
    lag: int | None
    share: float | None


class Progress:
    """Speeds are over the last half minute of calls of `figures`, which any one thread may make."""

    def __init__(
        self, engine: Engine, report: SourceReport, source: object = None, last_block: int | None = None
    ) -> None:
        self.files = source if isinstance(source, FileSource) else None
        self._engine = engine
        self._report = report
        self._is_wrapped = not isinstance(source, ResumingSource)
        self._last_block = last_block
        self._samples: deque[_Sample] = deque()

    def figures(self, is_finished: bool = False) -> Figures:
        position, chain_head = self._position(), self._report.head
        first, target = self._span()
        if is_finished:
            target = position
        lag = None if target is None or first is None else max(0, target - _or(position, first - 1))
        share = 1.0 if is_finished else self._share(position, first, target, lag)
        speed, seconds_left = (None, None) if position is None else self._pace(position, lag, share)
        return Figures(
            position,
            first,
            chain_head.number if chain_head else None,
            target,
            lag,
            0.0 if is_finished and chain_head else self._lag_seconds(lag),
            share,
            0.0 if share == 1 else seconds_left,
            speed,
        )

    def _position(self) -> int | None:
        head, reach, queue = self._engine.published.head, self._report.reach, self._engine.queue
        number = head.number if head else None
        if reach is None:
            return number
        # A source that wraps ours may leave blocks out, so that the last one given never becomes the head.
        is_through = self._is_wrapped and not queue.pending and queue.open is None
        if is_through or _or(number, -1) >= _or(reach.given, -1):
            return max(_or(number, -1), reach.scanned)
        return number

    def _span(self) -> tuple[int | None, int | None]:
        chain, reach = self._engine.published.chain, self._report.reach
        first = chain.first_number if chain.head else reach.first if reach else None
        if self.files is None:
            return first, self._report.target if self._report.head else self._last_block
        blocks = self.files.span()
        return (_or(first, blocks[0]), blocks[-1]) if blocks else (first, None)

    def _share(
        self, position: int | None, first: int | None, target: int | None, lag: int | None
    ) -> float | None:
        if self.files is not None:
            return self.files.share_done(position)
        if first is None or target is None or lag is None:
            return None
        return 1 - lag / max(1, lag, target - first + 1)

    def _pace(self, position: int, lag: int | None, share: float | None) -> tuple[float | None, float | None]:
        """Blocks a second, and the seconds left. The target of a chain moves too."""
        now, samples = _Sample(time.monotonic(), position, lag, share), self._samples
        if samples and samples[0].lag is None and lag is not None:
            samples.clear()  # the source has only now said where it starts
        if not samples or now.at - samples[-1].at >= _SAMPLE_SECONDS:
            samples.append(now)
        while len(samples) > 2 and now.at - samples[0].at > _WINDOW_SECONDS:
            samples.popleft()
        then = samples[0]
        if (seconds := now.at - then.at) < _SAMPLE_SECONDS:
            return None, None
        if self.files is not None:
            left, gained = 1 - (share or 0), (share or 0) - (then.share or 0)
        else:
            left, gained = lag or 0, (then.lag or 0) - (lag or 0)
        return max(0, position - then.position) / seconds, left * seconds / gained if gained > 0 else None

    def _lag_seconds(self, lag: int | None) -> float | None:
        """The chain's time in the missing blocks, and the time since its head was seen to move."""
        report, ours = self._report, self._engine.published.head
        if (theirs := report.head) is None or lag is None:
            return None
        seconds = 0.0
        if lag:
            if ours is None or ours.timestamp is None or theirs.timestamp is None:
                return None
            seconds = max(0, theirs.timestamp - ours.timestamp) * lag / max(lag, theirs.number - ours.number)
        return seconds if report.target == report.last_block else seconds + time.monotonic() - theirs.moved_at


@contextmanager
def logging_progress(db: Database, run: Run, progress: Progress) -> Iterator[None]:
    async def log_now_and_then() -> None:
        while True:
            for _ in range(_LOG_SECONDS):
                await asyncio.sleep(1)
                figures = progress.figures()
            facts = {
                name: round(value, 4 if name == "share_done" else 1)
                for name, value in vars(figures).items()
                if value is not None and name not in ("position", "first_block")
            }
            logger(__name__).info("indexing", head=db.head and db.head.number, applied=run.applied, **facts)

    task = asyncio.create_task(log_now_and_then(), name="shardstore progress")
    try:
        yield
    finally:
        task.cancel()


def _or(number: int | None, otherwise: int) -> int:
    return otherwise if number is None else number
