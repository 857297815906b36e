"""Watches a database and whatever fills it, and says how they are."""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import NamedTuple, get_args

from shardstore._actors.engine import Engine
from shardstore._actors.remote.remote_shards import RemoteShards
from shardstore._actors.startup import Running
from shardstore._actors.status import closed
from shardstore._api.database import Database, engine_of
from shardstore._core.blocks.jobs import BlockJob
from shardstore._model.sources import FileSource, ResumingSource
from shardstore._node.health.activity import Activity
from shardstore._node.health.progress import Figures, Progress
from shardstore._node.health.reasons import Reason, State, error_text
from shardstore._node.health.sinks import SinkReport
from shardstore._node.health.source import STALL_SECONDS, OwnSource, Patience, Pursuit, provider_faults
from shardstore._node.threaded import in_thread
from shardstore._pipeline.graph import Step
from shardstore._pipeline.runner import Run
from shardstore._pipeline.sources import Source
from shardstore._system.log import logger
from shardstore._system.source_report import SourceReport

_TICK_SECONDS = 0.5


class Health(NamedTuple):
    state: State
    reasons: list[Reason]
    figures: Figures

    @property
    def is_ready(self) -> bool:
        return not self.reasons


@dataclass
class _Attempt:
    """One run over the source."""

    run: Run
    progress: Progress
    pursuit: Pursuit
    own: OwnSource | None
    started_at: float
    is_running: bool = True


class Monitor:
    """It outlasts pauses and recoveries. `steps` are the pipeline's, or `None` where a client writes."""

    def __init__(self, stall_seconds: float = STALL_SECONDS) -> None:
        self.steps: Sequence[Step] | None = None
        self.last_block: int | None = None
        self.sinks: list[SinkReport] = []
        self.report = SourceReport()
        self.activity = Activity()
        self.patience = Patience(stall_seconds)
        self.database: Running | None = None
        self.is_rebuilding = False
        self.is_finished = False
        self._of_database: Progress | None = None
        self._attempt: _Attempt | None = None
        self._outage: Reason | None = None
        self._pause: Reason | None = None
        self._crash: Reason | None = None

    # What happens.

    def add_sink(self, name: str) -> SinkReport:
        twins = sum(one.name.rpartition(" #")[0] == name or one.name == name for one in self.sinks)
        self.sinks.append(SinkReport(f"{name} #{twins + 1}" if twins else name))
        return self.sinks[-1]

    def opened(self, database: Running) -> None:
        self.database, self._outage = database, None
        self._of_database = Progress(database.engine, self.report)
        self.activity.follow(database)

    def lost(self, error: Exception) -> None:
        self.is_finished = False
        self._outage = Reason("failing", "the database is recovering from a failure", error_text(error))

    def paused(self, error: Exception) -> None:
        self._pause = Reason("failing", "indexing is paused by an error, and will retry", error_text(error))

    def crashed(self, error: Exception) -> None:
        self._crash = Reason("failing", "indexing has stopped on an error", error_text(error))

    @contextmanager
    def rebuilding(self) -> Iterator[None]:
        self.is_rebuilding = True
        try:
            yield
        finally:
            self.is_rebuilding, self._attempt, self._pause = False, None, None

    @asynccontextmanager
    async def attending(
        self, db: Database, run: Run, source: Source, *, has_workers: bool
    ) -> AsyncIterator[Source]:
        """Surrounds a run. It gives the source to draw from, which never keeps the loop from answering."""
        self.report.reach, self.is_finished = None, False
        own = None if isinstance(source, ResumingSource) else OwnSource(self.patience)
        progress = Progress(engine_of(db), self.report, source, self.last_block)
        pursuit = Pursuit(self.report, self.patience)
        attempt = self._attempt = _Attempt(run, progress, pursuit, own, time.monotonic())
        async with AsyncExitStack() as stack:
            stack.callback(setattr, attempt, "is_running", False)
            if not (isinstance(source, AsyncIterable) or (has_workers and isinstance(source, FileSource))):
                source = await stack.enter_async_context(aclosing(in_thread(source)))
            if own is not None and isinstance(source, AsyncIterable):
                source = await stack.enter_async_context(aclosing(own.timed(source)))
            yield source

    @contextmanager
    def ticking(self) -> Iterator[None]:
        """How long a trouble has lasted must not depend on how often anyone asks."""

        async def tick() -> None:
            was_failing = False
            while True:
                health = self.health()
                if health.state == "failing" and not (was_failing or self._is_ending):
                    was_failing = True
                    logger(__name__).warning("not ready", reasons=[one.in_full() for one in health.reasons])
                elif health.is_ready and was_failing:
                    was_failing = False
                    logger(__name__).info("ready again")
                await self.activity.sample()
                await asyncio.sleep(_TICK_SECONDS)

        task = asyncio.create_task(tick(), name="shardstore monitor")
        try:
            yield
        finally:
            task.cancel()

    # How it is.

    @property
    def run(self) -> Run | None:
        return self._attempt.run if self._attempt else None

    @property
    def _is_ending(self) -> bool:
        is_closing = self.database is not None and self.database.engine.status.closing
        return self._crash is not None or (is_closing and self._outage is None)

    def health(self) -> Health:
        progress = self._attempt.progress if self._attempt else self._of_database
        figures = progress.figures(self.is_finished) if progress else Figures()
        reasons = [*self._of_the_database(), *self._of_indexing(figures)]
        if self.database is not None and not (self.is_rebuilding or self._crash):
            reasons += self._of_sinks(self.database.engine)
        order = get_args(State)
        reasons.sort(key=lambda reason: order.index(reason.state))
        at_best: State = "serving" if self.steps is None else "finished" if self.is_finished else "live"
        return Health(reasons[0].state if reasons else at_best, reasons, figures)

    def _of_the_database(self) -> Iterator[Reason]:
        status = self.database and self.database.engine.status
        if self.is_rebuilding:
            yield Reason("rebuilding", "stores are being rebuilt")
        elif self._outage:
            yield self._outage
        elif status is None:
            yield Reason("starting", "the database is not open yet")
        elif status.stopped is not None and status.stopped.args == closed().args:
            yield Reason("failing", "shardstore is shutting down")
        elif status.stopped is not None:
            yield Reason("failing", "the database has stopped", error_text(status.stopped))
        elif self.database is not None:
            yield from self._of_the_shards(self.database)

    def _of_the_shards(self, database: Running) -> Iterator[Reason]:
        shards = getattr(database.coordinator, "shards", None)  # a folder that is only read has none
        for number, seconds in enumerate(shards.silent_seconds() if isinstance(shards, RemoteShards) else ()):
            if seconds >= self.patience.shard_seconds:
                yield Reason("failing", f"shard {number} has not answered for {seconds:.0f} s")
        job = next(iter(database.engine.queue.pending), None)
        seconds = time.perf_counter() - job.submitted_at if isinstance(job, BlockJob) else 0
        if job is not None and seconds >= self.patience.behind_seconds:
            yield Reason("failing", f"{job.name()} has waited {seconds:.0f} s for the shards or the disk")

    def _of_indexing(self, figures: Figures) -> list[Reason]:
        attempt = self._attempt
        if self._crash:
            return [self._crash]
        if self.steps is None or self.is_finished:
            self._pause = None
            return []
        reasons = list(provider_faults(self.report, self.patience))
        if attempt is None or not attempt.is_running:
            if not (self._pause or self._outage or self.is_rebuilding):
                reasons.append(Reason("starting", "indexing is not under way"))
        else:
            reasons += self._of_the_run(attempt, figures, bool(reasons))
        return [*reasons, self._pause] if self._pause else reasons

    def _of_the_run(self, attempt: _Attempt, figures: Figures, is_failing: bool) -> list[Reason]:
        has_lasted = time.monotonic() - attempt.started_at >= self.patience.silent_seconds
        if attempt.run.applied or has_lasted or (self.report.reach and figures.lag_blocks == 0):
            self._pause = None
        if attempt.progress.files is not None:
            return [Reason("catching_up", f"{figures.share_done or 0:.0%} of the files are indexed")]
        if attempt.own is not None and self.report.head is None:
            return list(attempt.own.reasons(figures))
        return list(attempt.pursuit.reasons(figures, is_failing))

    def _of_sinks(self, engine: Engine) -> Iterator[Reason]:
        for number, sink in enumerate(self.sinks, 1):
            seconds = sink.waiting_seconds(engine)
            if sink.error is not None:
                yield Reason("failing", f"sink {number} is failing", sink.error)
            elif not sink.has_opened:
                yield Reason("starting", f"sink {number} is not open yet", sink.name)
            elif seconds >= self.patience.behind_seconds:
                yield Reason("failing", f"sink {number} has taken no block for {seconds:.0f} s", sink.name)
