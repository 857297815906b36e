"""One run of a pipeline over a source."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass

import anyio

from shardstore._actors.open_block import OpenBlock
from shardstore._actors.startup import is_dask_client
from shardstore._api.database import Database, engine_of
from shardstore._core.blocks.jobs import BlockJob, Job
from shardstore._core.wire.batches import batch_from_wire
from shardstore._model.checks import shown, whole_number
from shardstore._model.clock import Clock
from shardstore._model.entities.declaration import ENTITIES_NOTE, Entity
from shardstore._model.entities.recording import entities_note
from shardstore._model.values.codec import unpack
from shardstore._pipeline.calling import Inputs
from shardstore._pipeline.courier import Courier, OnEvent
from shardstore._pipeline.graph import Step, split_early
from shardstore._pipeline.plan import planned
from shardstore._pipeline.sources import Ahead, Drawn, Source, blocks_of, check_source, tallied
from shardstore._system.owner import outlast
from shardstore.errors import DuplicateBlockError, ForkError, InputError

WORKERS_MAX = 1024
_SKIPS_BETWEEN_YIELDS = 64


@dataclass(frozen=True)
class RunResult:
    """How many blocks a run applied, skipped as duplicates, and undid."""

    applied: int
    skipped: int
    undid: int


class Run:
    def __init__(self, steps: list[Step], db: Database, workers: object, on_event: OnEvent | None) -> None:
        if not isinstance(db, Database):
            raise InputError(f"run needs an open database, not {shown(db)}. Use `async with ... as db`.")
        self.applied = self.skipped = self.undid = 0
        self.last_skipped: int | None = None
        self.entities: tuple[Entity, ...] | None = None  # to record in the folder
        self.cut: Callable[[AsyncGenerator[Drawn]], AsyncGenerator[Drawn]] = lambda blocks: blocks
        self._engine = engine_of(db)
        self._early, self._late = split_early(steps)
        self._schemas = {
            step.module.name: self._engine.schema(step.module.store)
            for step in steps
            if step.module.store is not None
        }
        # In the same order as with workers, so that the same module fails first.
        self._whole_plan = planned(self._early + self._late, self._schemas)
        self._late_plan = planned(self._late, self._schemas)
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
            blocks = await stack.enter_async_context(aclosing(tallied(self.cut(self._blocks(source)))))
            with self._feeding:
                async for drawn in blocks:
                    if self._feeding.cancel_called:
                        break
                    await self._apply(drawn)
                    if drawn.blocking:
                        await self._engine.drain()

    def _blocks(self, source: Source) -> AsyncGenerator[Drawn]:
        if self._workers == 0:
            return blocks_of(source)
        from shardstore._pipeline.look_ahead import draw_ahead
        from shardstore._pipeline.worker import Assignment

        history = self._engine.published.chain.links
        assignment = Assignment(
            steps=self._early,
            indexes={name: schema.index for name, schema in self._schemas.items()},
            exports={name for step in self._late for name in step.inputs},
            skip_below=history[0].number if history else 0,
        )
        return draw_ahead(source, assignment, self._workers)

    async def _apply(self, drawn: Drawn) -> None:
        engine = self._engine
        try:
            job = await self._begin(drawn.clock)
        except DuplicateBlockError:
            self.skipped += 1
            self.last_skipped = drawn.clock.number
            if self.skipped % _SKIPS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
            return
        except ForkError as fork:
            job = await self._begin_branch(drawn.clock, fork)
        if job is None:
            return
        block = OpenBlock(engine, job)
        try:
            inputs = {"clock": drawn.clock, "events": drawn.events}
            if drawn.ahead is None:
                await self._whole_plan(block, inputs)
            else:
                self._adopt(block, inputs, drawn.ahead)
                await self._late_plan(block, inputs)
        except BaseException:
            block.abandon()
            raise
        block.submit(left_by=self._task)
        self.applied += 1
        self._expect(job)
        if engine.should_yield(job):
            await asyncio.sleep(0)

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

    def _adopt(self, block: OpenBlock, inputs: Inputs, ahead: Ahead) -> None:
        """Takes what a worker made of the block."""
        if ahead.error is not None:
            raise ahead.error
        inputs.update(ahead.results)
        for store, packed in ahead.batches.items():
            block.adopt(
                store, batch_from_wire(unpack(packed), self._engine.layout.schemas[store], block.number)
            )
