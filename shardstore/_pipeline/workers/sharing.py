"""Decides, again and again as a run goes on, which modules workers run.

The parent does all the work, and measures it whenever the `Lookout` sees a chance. If some division would
pay, it starts the workers and goes on alone until they are ready. Blocks then pass through a `Line`, until
that ends: at the head of a live chain, at any trouble, or when the measures are out of date.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, Callable

from shardstore._core.schema import Schema
from shardstore._model.sources import FileSource
from shardstore._pipeline.graph import CHAIN, Step, first_taking_chain
from shardstore._pipeline.sources import Drawn
from shardstore._pipeline.workers.division import Graph, Group, divided
from shardstore._pipeline.workers.line import Line
from shardstore._pipeline.workers.lookout import Lookout
from shardstore._pipeline.workers.measuring import Measures, Stopwatch
from shardstore._pipeline.workers.payoff import Account, Payoff
from shardstore._pipeline.workers.pieces import PieceReader
from shardstore._pipeline.workers.workplace import Workplace
from shardstore._system.log import logger
from shardstore._system.owner import outlast

MEASURED_SECONDS = 0.1
_MEASURED_SECONDS_MAX = 2
_MEASURED_SHARE = 0.005  # of the run so far
PAUSE_SECONDS = 0.5  # after workers did not pay. It grows each time
_PAUSE_SECONDS_MAX = 16
_ALL = 1 << 20
_DASK_WORKERS_ASSUMED = 4


class Sharing:
    """`stop` is called when `close` has an error to raise."""

    def __init__(
        self,
        place: Workplace,
        steps: list[Step],
        schemas: dict[str, Schema],
        lookout: Lookout,
        stop: Callable[[], None],
    ) -> None:
        self.obstacles = place.obstacles
        self._place, self._crew = place, place.crew
        self._steps, self._schemas, self._lookout, self._stop = steps, schemas, lookout, stop
        self._account = Account()
        self._pause = PAUSE_SECONDS
        self._measures_at = self._rested_at = 0.0
        self._stopwatch: Stopwatch | None = None
        self._mustering: asyncio.Task[None] | None = None
        self._mustered = 0
        self._measures: Measures | None = None  # that wait for the workers to be ready
        self._line: Line | None = None
        self._division: tuple[object, list[Group]] = (None, [])  # the last, with what it was made from

    def blocks_of(self, source: FileSource) -> AsyncGenerator[Drawn]:
        return PieceReader(
            self._place, self._steps, lambda: self._is_worth_a_crew() and self._has_crew(_ALL)
        ).blocks_of(source)

    def start_measuring(self) -> None:
        takers = Counter({"events": 0})
        takers.update(name for step in self._steps for name in step.inputs)
        for name in ["clock", "out", *[CHAIN] * (first_taking_chain(self._steps) is not None)]:
            del takers[name]
        seconds = min(max(MEASURED_SECONDS, _MEASURED_SHARE * self._account.age()), _MEASURED_SECONDS_MAX)
        self._stopwatch = Stopwatch(self._place, self._schemas, takers, seconds)

    async def take(self, drawn: Drawn) -> None:
        if self._line is not None:
            if await self._line.put(drawn):
                return
            self._end(self._line)
        await self._place.apply(drawn, None)
        if self._mustering is not None and not self._mustering.done():
            await self._rest(self._mustering)
        if self._stopwatch is not None:
            if self._stopwatch.is_due():
                self._measures, self._stopwatch = self._stopwatch.stop(), None
                self._decide(self._measures)
        elif self._measures is not None:
            if self._has_crew(0):
                self._decide(self._measures)
        elif self._lookout.sees_a_chance() and time.monotonic() >= self._measures_at:
            self.start_measuring()

    async def catch_up(self) -> None:
        if self._line is not None:
            await self._line.catch_up()
            if self._line.task.done():
                self._end(self._line)

    async def close(self) -> None:
        self._place.profile.watcher = None
        tasks = [task for task in (self._line and self._line.task, self._mustering) if task]
        for task in tasks:
            task.cancel()
        try:
            for task in tasks:
                await outlast(task)
        finally:
            await self._crew.close()
        for task in tasks:
            if not task.cancelled():
                task.result()

    async def _rest(self, mustering: "asyncio.Task[None]") -> None:
        seconds = self._crew.pool.resting_seconds
        if seconds and time.monotonic() - self._rested_at >= seconds:
            await asyncio.wait([mustering], timeout=seconds)
            self._rested_at = time.monotonic()

    def _end(self, line: Line) -> None:
        """Raises the error of a block that failed in its turn."""
        self._line = None
        line.task.result()
        self._measure_later(has_paid=line.payoff.gain_seconds > MEASURED_SECONDS)

    def _measure_later(self, has_paid: bool) -> None:
        self._measures = None
        self._lookout.start_over()
        if has_paid:
            self._pause = PAUSE_SECONDS
        else:
            self._measures_at = time.monotonic() + self._pause
            self._pause = min(4 * self._pause, _PAUSE_SECONDS_MAX)

    def _decide(self, measures: Measures) -> None:
        groups = (
            self._groups(measures) if self._is_worth_a_crew() and self._account.can_afford_a_line() else []
        )
        if groups:
            self._crew.load()  # which takes longer, and may find modules that must stay
            groups = self._groups(measures)
        if not groups:
            self._measure_later(has_paid=False)
        elif self._has_crew(_ALL if self._crew.pool.size is None or groups[0].is_spread else len(groups)):
            logger("shardstore").debug("workers take over", stages=[group.modules for group in groups])
            self._line = Line(
                self._place, self._steps, groups, measures, Payoff(self._account, measures, self.obstacles)
            )
            self._line.task.add_done_callback(self._on_end)

    def _groups(self, measures: Measures) -> list[Group]:
        count = self._crew.pool.size or len(self._crew.members) or _DASK_WORKERS_ASSUMED
        graph = Graph(self._steps, measures.done, self.obstacles)
        grounds = measures, count, graph.must_stay, len(graph.unsendable)
        if grounds != self._division[0]:
            self._division = grounds, divided(graph, measures, count, self._crew.pool.cores)
        return self._division[1]

    def _is_worth_a_crew(self) -> bool:
        return self._mustered > 0 or self._lookout.horizon.is_far()

    def _has_crew(self, count: int) -> bool:
        """Starts that many workers, unless that is under way or done."""
        if self._mustering is not None and not self._mustering.done():
            return False
        if count > self._mustered:
            self._mustered = count
            self._mustering = asyncio.create_task(self._crew.muster(count), name="shardstore muster")
            self._mustering.add_done_callback(self._on_end)
            return False
        return bool(self._crew.members)

    def _on_end(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled() and task.exception() is not None:
            self._stop()
