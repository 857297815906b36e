"""One run of a pipeline over a source."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from typing import TYPE_CHECKING

import anyio

from shardstore._actors.open_block import OpenBlock
from shardstore._actors.startup import is_dask_client
from shardstore._api.database import Database, engine_of
from shardstore._core.blocks.jobs import BlockJob, Job
from shardstore._core.structures import Batch
from shardstore._core.wire.batches import RECEIVED
from shardstore._model.checks import shown, whole_number
from shardstore._model.clock import Clock
from shardstore._model.entities.declaration import ENTITIES_NOTE, Entity
from shardstore._model.entities.recording import entities_note
from shardstore._pipeline.calling import Inputs
from shardstore._pipeline.courier import Courier, OnEvent
from shardstore._pipeline.graph import CHAIN, Step, split_early
from shardstore._pipeline.plan import Plan, planned
from shardstore._pipeline.profile import SAMPLED_ONE_IN, Profile
from shardstore._pipeline.sources import (
    NOTHING_AHEAD,
    Ahead,
    Drawn,
    Foreseen,
    Source,
    blocks_of,
    check_source,
)
from shardstore._pipeline.tally import Tally, tallying
from shardstore._system.owner import outlast
from shardstore.errors import DuplicateBlockError, ForkError, InputError

if TYPE_CHECKING:
    from shardstore._pipeline.workers.standby import Standby

WORKERS_MAX = 1024
_SKIPS_BETWEEN_YIELDS = 64


@dataclass(frozen=True)
class RunResult:
    """How many blocks a run applied, skipped as duplicates, and undid."""

    applied: int
    skipped: int
    undid: int


class Run:
    _tally: Tally  # while it is fed

    def __init__(self, steps: list[Step], db: Database, workers: object, on_event: OnEvent | None) -> None:
        if not isinstance(db, Database):
            raise InputError(f"run needs an open database, not {shown(db)}. Use `async with ... as db`.")
        self.applied = self.skipped = self.undid = 0
        self.last_skipped: int | None = None
        self.entities: tuple[Entity, ...] | None = None  # to record in the folder
        self.cut: Callable[[AsyncGenerator[Drawn]], AsyncGenerator[Drawn]] = lambda blocks: blocks
        self._engine = engine_of(db)
        early, late = split_early(steps)
        self.steps = early + late  # in the order that they run
        self.profile = Profile(step.module.name for step in steps)
        self.standby: Standby | None = None
        self._schemas = {
            step.module.name: self._engine.schema(step.module.store)
            for step in steps
            if step.module.store is not None
        }
        self._last_steps: list[Step] = []
        self._plans: dict[tuple[frozenset[str], bool, bool], Plan] = {}
        self._last_job: Job | None = None
        self._trouble: Exception | None = None
        self._workers = (
            workers if is_dask_client(workers) else whole_number("workers", workers, 0, WORKERS_MAX)
        )
        self._on_event = on_event
        self._courier: Courier | None = None
        self._feeding = anyio.CancelScope()

    def stop(self) -> None:
        """Take no more blocks. Those that are queued are committed and delivered, and `over` returns."""
        self._feeding.cancel()

    async def over(self, source: Source) -> RunResult:
        check_source(source)
        await self._record_entities()
        self._task = asyncio.current_task()
        if self._on_event is not None:
            self._courier = Courier(self._engine, self._on_event, self.stop)
        watcher = asyncio.create_task(self._stop_on_trouble(), name="shardstore run")
        try:
            try:
                await self._feed(source)
            except Exception as error:
                await self._finish(error)
                raise
            await self._finish(None)
        finally:
            watcher.cancel()
            if self._courier is not None:
                self._courier.task.cancel()
                await outlast(self._courier.task)
            await outlast(watcher)
        return RunResult(self.applied, self.skipped, self.undid)

    async def _record_entities(self) -> None:
        engine = self._engine
        if self.entities is not None and (self.entities or ENTITIES_NOTE in engine.notes):
            note = entities_note(
                engine.notes, self.entities, set(self._schemas), engine.layout.catalog.stores
            )
            await engine.keep_note(ENTITIES_NOTE, note)

    async def _stop_on_trouble(self) -> None:
        """Or a quiet source would hide a queued block's failure."""
        self._trouble = await self._engine.until_trouble()
        self.stop()

    async def _finish(self, error: Exception | None) -> None:
        """Raises the failure that came first in block order, if that is not `error`."""
        earlier: Exception | None = None
        try:
            await self._engine.drain()
        except Exception as failure:
            earlier = failure
        # Another task may have drained and written since, and a run that was cut short must still say why.
        earlier = earlier or (self._last_job and self._last_job.error) or self._trouble
        if self._courier is not None:
            self._courier.finish()
            await asyncio.wait([self._courier.task])
            earlier = self._courier.error or earlier
        if earlier is not None and earlier is not error:
            raise earlier

    async def _feed(self, source: Source) -> None:
        async with AsyncExitStack() as stack:
            self._tally = stack.enter_context(tallying())
            if self._workers != 0:
                from shardstore._pipeline.workers.standby import Standby

                self.standby = Standby(
                    self.steps,
                    self._schemas,
                    self._engine,
                    self._workers,
                    self.profile,
                    self._apply,
                    self.stop,
                    may_bundle=self._on_event is None,
                )
                stack.push_async_callback(self.standby.close)
            blocks = self.cut(self._blocks(source))
            if self.profile.is_exact:
                blocks = self.profile.timing_source(blocks)
            await stack.enter_async_context(aclosing(blocks))
            with self._feeding:
                try:
                    await self._take_all(blocks)
                except Exception:
                    await self._catch_up()  # the source's error comes in its turn
                    raise
                await self._catch_up()

    async def _take_all(self, blocks: AsyncGenerator[Drawn]) -> None:
        take = self._apply if self.standby is None else self.standby.take
        async for drawn in blocks:
            if self._feeding.cancel_called:
                break
            await take(drawn)
            if drawn.blocking:
                await self._catch_up()
                await self._engine.drain()

    async def _catch_up(self) -> None:
        if self.standby is not None:
            await self.standby.catch_up()

    def _blocks(self, source: Source) -> AsyncGenerator[Drawn]:
        return blocks_of(source) if self.standby is None else self.standby.blocks_of(source)

    async def _apply(self, drawn: Drawn, foreseen: Foreseen | None = None) -> BlockJob | None:
        """A block's turn. Returns its job, unless it was left out."""
        profile, tally = self.profile, self._tally
        started = time.perf_counter() if profile.is_exact else 0.0
        ahead = drawn.ahead
        try:
            try:
                job = await self._begin(drawn.clock)
            except DuplicateBlockError:
                await self._skip(drawn.clock)
                return None
            except ForkError as fork:
                job = await self._begin_branch(drawn.clock, fork)
            if job is None:
                return None
            block = OpenBlock(self._engine, job)
            try:
                if foreseen is not None and foreseen.seq == job.seq:
                    ahead = foreseen.ahead
                    if foreseen.adopt is not None:
                        foreseen.adopt(block)
                inputs = {"clock": drawn.clock, "events": drawn.events, CHAIN: drawn.chain}
                profile.blocks_until_timed -= 1
                is_timed = profile.blocks_until_timed < 0 or profile.is_exact or profile.watcher is not None
                plan = self._plan_for(ahead.done, is_timed)
                if ahead is not NOTHING_AHEAD:
                    self._adopt(ahead, plan, block, inputs)
                await (self._run_timed(plan, block, inputs, ahead) if is_timed else plan.run(block, inputs))
            except BaseException:
                block.abandon()
                raise
            block.submit(left_by=self._task)
            self.applied += 1
            self._expect(job)
        finally:
            if tally.noted or ahead.omissions:
                tally.noted += ahead.omissions
                tally.count(drawn.clock.number)
            if started:
                profile.turn_seconds += time.perf_counter() - started
        if self._engine.should_yield(job):
            await asyncio.sleep(0)
        return job

    async def _skip(self, clock: Clock) -> None:
        self.skipped += 1
        self.last_skipped = clock.number
        if self.skipped % _SKIPS_BETWEEN_YIELDS == 0:
            await asyncio.sleep(0)

    async def _run_timed(self, plan: Plan, block: OpenBlock, inputs: Inputs, ahead: Ahead) -> None:
        self.profile.blocks_until_timed = SAMPLED_ONE_IN - 1
        self.profile.timed_turns += 1
        if (watcher := self.profile.watcher) is not None:
            inputs = watcher.begin(ahead, inputs)
        await plan.run(block, inputs)
        if watcher is not None:
            watcher.end(inputs)

    def _plan_for(self, done: frozenset[str], is_timed: bool) -> Plan:
        """Of the modules that are still to run."""
        kind = done, is_timed, self.profile.watcher is not None
        plan = self._plans.get(kind)
        if plan is None:
            costs = self.profile.costs if is_timed else {}
            steps = self.steps + self._last_steps
            plan = self._plans[kind] = planned(steps, self._schemas, done, costs, costs, kind[2])
        return plan

    def _adopt(self, ahead: Ahead, plan: Plan, block: OpenBlock, inputs: Inputs) -> None:
        """Puts what the modules that are done have made into the block and the inputs."""
        if ahead.error is not None:
            raise ahead.error
        inputs.update(ahead.inputs(plan.given))
        for name, parcel in ahead.parcels.items():
            if (schema := self._schemas.get(name)) is not None:
                block.buffers[schema.index] = Batch.unpacked(schema, block.number, parcel, RECEIVED)

    async def _begin(self, clock: Clock) -> BlockJob | None:
        """`None` if `on_event` has failed: one more event could push out the one that it must resume from."""
        if self._courier is not None:
            if self._courier.is_full:
                await self._courier.room()
            if self._courier.error is not None:
                return None
        if self._last_job is not None:
            self._last_job.check()
        return await self._engine.begin(clock, None)

    async def _begin_branch(self, clock: Clock, fork: ForkError) -> BlockJob | None:
        if fork.ancestor is None:
            raise fork
        job = await self._engine.submit_undo(fork.ancestor)
        if job.undone:
            self.undid += len(job.undone)
            self._expect(job)
        return await self._begin(clock)

    def _expect(self, job: Job) -> None:
        self._last_job = job
        if self._courier is not None:
            self._courier.expect(job)
