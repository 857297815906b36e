"""The assembly line: it gathers blocks into runs for the workers, and then gives each block its turn.

The run's own task puts blocks in, and the line's task takes them out. So a source that makes the run wait
holds up no block that it has given.
"""

import asyncio
import time
from collections import Counter, deque
from functools import partial

from shardstore._actors.bundling import Bundler
from shardstore._core.blocks.forecast import Turn
from shardstore._pipeline.graph import Step
from shardstore._pipeline.sources import Ahead, Drawn, Foreseen
from shardstore._pipeline.workers.backlog import Backlog
from shardstore._pipeline.workers.conveyor import BlockRun, Conveyor, run_bytes
from shardstore._pipeline.workers.crew import TRIES, fatal_blocks
from shardstore._pipeline.workers.division import Group
from shardstore._pipeline.workers.measuring import Measures
from shardstore._pipeline.workers.messages import Halt, StageSpec
from shardstore._pipeline.workers.parcels import Unsendable, opened
from shardstore._pipeline.workers.payoff import Payoff
from shardstore._pipeline.workers.workplace import Workplace
from shardstore._system.wakeup import Wakeup

# The head of a live chain shows as a short backlog at an idle line: after a pause, or time after time.
_PAUSE_SECONDS = 0.05
_LONE_RUNS_MAX = 2
_SECONDS_BETWEEN_YIELDS = 0.002
_TIMES_LONGER_IF_NETTED = 12  # as the same keys are then written more often in a run


class Line:
    """Once it has closed, it takes no more blocks, and its task ends when those that it has are done."""

    def __init__(
        self, place: Workplace, steps: list[Step], groups: list[Group], measures: Measures, payoff: Payoff
    ) -> None:
        self.payoff = payoff
        self._place, self._groups, self._done_before = place, groups, measures.done
        self._modules = modules = {name for group in groups for name in group.modules}
        self._done = measures.done | modules
        stores = {step.module.name for step in steps if step.module.store is not None}
        here = [step for step in steps if step.module.name not in self._done]
        self._taken_here = {name for step in here for name in step.inputs} - stores
        catalog = place.engine.layout.catalog
        self._netted = {name: catalog.index(name) for group in groups for name in group.netted}
        given = {name for group in groups for name in group.needs} - modules - {"events"}
        self._run_bytes = run_bytes(place, groups)
        self._backlog = Backlog(place.crew.wrapper, given, self._run_bytes)
        self._backlog.fit_runs(place.crew.pool.run_seconds * len(groups) / max(measures.seconds, 1e-9))
        self._conveyor: Conveyor | None = None
        self._is_closed = self._is_given_up = self._is_putting = False
        self._yielded_at = self._idle_since = time.perf_counter()
        self._lone_runs = self._deaths = 0
        self._suspect_blocks = 0  # that go one at a time, to find which of them ends its worker
        self._halted: tuple[Drawn, Halt, StageSpec] | None = None
        self._changed, self._moved = Wakeup(), Wakeup()  # for the line's task, and for the run's
        self.task = asyncio.create_task(self._work(), name="shardstore line")

    # For the run's task.

    async def put(self, drawn: Drawn) -> bool:
        """False if the line's task has ended instead."""
        if not self._takes(drawn):
            self._is_closed = True
            self._changed.fire()
            await asyncio.wait([self.task])
            return False
        self._changed.fire()
        self._is_putting = True
        try:
            while self._backlog.is_full() and not self.task.done():
                await self._moved.wait()
            if (now := time.perf_counter()) - self._yielded_at >= _SECONDS_BETWEEN_YIELDS:
                self._yielded_at = now
                await asyncio.sleep(0)
        finally:
            self._is_putting = False
            self._changed.fire()
        return True

    async def catch_up(self) -> None:
        while (self._backlog.blocks or self._runs()) and not self.task.done():
            await self._moved.wait()

    def _takes(self, drawn: Drawn) -> bool:
        if self._is_closed or drawn.ahead.done != self._done_before or drawn.ahead.error is not None:
            return False
        try:
            self._backlog.add(drawn)
        except Unsendable as error:
            self._place.obstacles.refuse(error.name, str(error))
            return False
        return True

    def _runs(self) -> deque[BlockRun]:
        return self._conveyor.runs if self._conveyor else deque()

    # The line's task.

    async def _work(self) -> None:
        try:
            while self._backlog.blocks or self._runs() or not self._is_closed:
                if self._runs():
                    self._launch()
                    await self._see_to(self._runs()[0])
                elif self._backlog.blocks and not self._is_filling():
                    await self._start_again()
                else:
                    await self._changed.wait()
        finally:
            self._is_closed = True
            self._take_back()

    def _is_filling(self) -> bool:
        """Whether the source has only paused for this task's sake, and may have more at once."""
        return self._is_putting and self._backlog.is_short() and not self._has_paused()

    def _has_paused(self) -> bool:
        return time.perf_counter() - self._idle_since > _PAUSE_SECONDS

    async def _start_again(self) -> None:
        """The parent does a block that does not simply follow the last, and all once it has given up."""
        self._lone_runs = self._lone_runs + 1 if self._backlog.is_short() else 0
        if self._lone_runs > (0 if self._has_paused() else _LONE_RUNS_MAX) and not (
            self._deaths or self._suspect_blocks
        ):
            self._give_up()
        if not self._is_given_up:
            await self._ready_conveyor()
            self.payoff.resume()
            if self._place.crew.may_run(self._modules):
                self._launch()
            else:
                self._give_up()
        if not self._runs():
            await self._apply_here()

    async def _ready_conveyor(self) -> None:
        engine = self._place.engine
        if self._conveyor is None or self._conveyor.forecast.seq != engine.queue.next_seq():
            self._take_back()
            await self._place.crew.muster()
            while engine.queue.pending:
                engine.backend.hurry(last := engine.queue.pending[-1])
                await engine.outcome(last)
            self._conveyor = Conveyor(self._place, self._groups, self._changed.fire)

    def _launch(self) -> None:
        """A run that is not full goes only if the source has no more, and a worker would be idle."""
        conveyor, waiting = self._conveyor, self._backlog.blocks
        while conveyor is not None and waiting and len(runs := conveyor.runs) <= 2 * conveyor.width:
            if runs and not self._backlog.is_full() and (self._is_putting or len(runs) > conveyor.width):
                return
            if runs and self._suspect_blocks:
                return
            blocks, turns = list[Drawn](), list[Turn]()
            while waiting and len(blocks) < (1 if self._suspect_blocks else self._backlog.run_blocks):
                if (turn := conveyor.forecast.turn_of(waiting[0].clock)) is None:
                    break
                blocks.append(self._take_waiting())
                turns.append(turn)
            if not blocks:
                return
            conveyor.add(BlockRun(blocks, turns))

    def _take_waiting(self) -> Drawn:
        self._moved.fire()
        return self._backlog.take()

    def _fit_runs_to(self, run: BlockRun) -> None:
        wanted = self._place.crew.pool.run_seconds * (_TIMES_LONGER_IF_NETTED if self._netted else 1)
        seconds = max(done.seconds for done in run.finished.values())
        size = sum(len(parcel) for parcels in run.parcels for parcel in parcels.values())
        size += sum(net.size() for done in run.finished.values() for net in done.nets.values())
        self._backlog.fit_runs(len(run.blocks) / max(seconds / wanted, size / self._run_bytes, 1e-9))

    async def _see_to(self, run: BlockRun) -> None:
        assert self._conveyor is not None
        if run.halts:
            halt, stage = min(run.halts, key=lambda pair: pair[0].at)
            self._halted = run.blocks[halt.at], halt, stage
            self._give_up()
        elif run.is_lost:
            self._deaths += 1
            if self._suspect_blocks:
                raise fatal_blocks(f"blocks from {run.blocks[0].clock.number} on")
            if self._deaths == TRIES - 1:
                self._suspect_blocks = sum(len(one.blocks) for one in self._runs())
            self._take_back()
        elif not self._conveyor.is_finished(run):
            await self._changed.wait()
        elif self._place.crew.may_run(self._modules):
            self._fit_runs_to(run)
            await self._apply_run(run, self._conveyor)
        else:
            self._give_up()

    async def _apply_run(self, run: BlockRun, conveyor: Conveyor) -> None:
        bundler, writes, waits = self._place.bundler, None, Counter[str]()
        nets = {store: net for done in run.finished.values() for store, net in done.nets.items()}
        if bundler is None or not nets:
            writes = await self._apply_blocks(run, None)
        else:
            await bundler.open(nets, len(run.blocks))
            try:
                writes = await self._apply_blocks(run, bundler)
            finally:
                bundler.close(is_complete=writes is not None)
        if writes is None:
            self._take_back()
            return
        costs = {name: cost for done in run.finished.values() for name, cost in done.costs.items()}
        self._place.profile.add_from_worker(costs, len(run.blocks))
        for done in run.finished.values():
            waits.update(done.waits)
        self._runs().popleft()
        self._deaths, self._idle_since = 0, time.perf_counter()
        self._suspect_blocks = max(0, self._suspect_blocks - 1)
        if not self.payoff.goes_on(len(run.blocks), writes, waits, costs, conveyor.done_ahead()):
            self._is_closed = True
        self._moved.fire()

    async def _apply_blocks(self, run: BlockRun, bundler: Bundler | None) -> int | None:
        """Returns their writes, or `None` if what workers made cannot serve for the blocks that are left."""
        writes = 0
        for at, (drawn, turn, parcels) in enumerate(zip(run.blocks, run.turns, run.parcels, strict=True)):
            try:
                given = (self._taken_here & parcels.keys()) - drawn.ahead.results.keys()
                results = {**drawn.ahead.results, **{name: opened(name, parcels[name]) for name in given}}
            except Unsendable as error:
                self._place.obstacles.refuse(error.name, str(error))
                self._is_closed = self._is_given_up = True
                del run.blocks[:at]
                return None
            adopt = None
            if bundler is not None:
                netted = {store: parcels.pop(name) for name, store in self._netted.items() if name in parcels}
                adopt = partial(bundler.adopt, at, netted)
            omissions = [*drawn.ahead.omissions, *run.omissions.get(at, ())]
            ahead = Ahead(self._done, results, parcels, omissions)
            job = await self._place.apply(drawn, Foreseen(turn.seq, ahead, adopt))
            if job is None or job.seq != turn.seq:  # it was orphaned, or someone else has written
                del run.blocks[: at + 1]
                return None
            writes += job.writes
        return writes

    def _give_up(self) -> None:
        self._is_closed = self._is_given_up = True
        self._take_back()

    def _take_back(self) -> None:
        """Drops the conveyor, with all that the workers have made of its blocks."""
        if self._conveyor is not None:
            blocks, self._conveyor = self._conveyor.dismantle(), None
            self._backlog.put_back(blocks)
        self._moved.fire()

    async def _apply_here(self) -> None:
        drawn = self._backlog.blocks[0]
        try:
            events = opened("events", drawn.ahead.parcels["events"])
        except Unsendable:
            events = drawn.events
        ahead = drawn.ahead._replace(results={**drawn.ahead.results, "events": events})
        job = await self._place.apply(drawn._replace(ahead=ahead), None)
        self._take_waiting()
        if self._halted is not None and self._halted[0] is drawn and job is not None:
            self._place.engine.backend.hurry(job)
            await self._place.engine.outcome(job)  # it may yet fail here too, as on an overflow
            self._place.obstacles.learn(*self._halted[1:])
        self._idle_since = time.perf_counter()
