"""One run of a pipeline over a source."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from typing import Any

import anyio

from shardstore._actors.jobs import Job
from shardstore._actors.owner import outlast
from shardstore._actors.startup import is_dask_client
from shardstore._api.block import Block
from shardstore._api.database import Database
from shardstore._model.checks import shown, whole_number
from shardstore._model.clock import Clock
from shardstore._pipeline.calling import DeltasOnly, WriteOnly, call, call_async
from shardstore._pipeline.courier import Courier, OnEvent
from shardstore._pipeline.graph import Step, split_early
from shardstore._pipeline.sources import Drawn, Source, check_source, draw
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
        self._db = db
        self._engine = db._engine
        self._early, self._late = split_early(steps)
        self._steps = self._early + self._late  # as with workers, so that the same module fails first
        self._indexes = {
            step.module.name: self._engine.catalog.index(step.module.store)
            for step in steps
            if step.module.store is not None
        }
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
        if self._on_event is not None:
            self._courier = Courier(self._engine, self._on_event, self.stop)
        self._engine.alarms.append(self.stop)  # or a quiet source would hide a queued block's failure
        try:
            try:
                await self._feed(source)
            except Exception as error:
                await self._finish(error)
                raise
            await self._finish(None)
        finally:
            self._engine.alarms.remove(self.stop)
            if self._courier is not None:
                self._courier.task.cancel()
                await outlast(self._courier.task)
        return RunResult(self.applied, self.skipped, self.undid)

    async def _finish(self, error: Exception | None) -> None:
        """Raises the failure that came first in block order, if that is not `error`."""
        earlier: Exception | None = None
        try:
            await self._engine.drain()
        except Exception as failure:
            earlier = failure
        if self._courier is not None:
            self._courier.finish()
            await asyncio.wait([self._courier.task])
            earlier = self._courier.error or earlier
        if earlier is not None and earlier is not error:
            raise earlier

    async def _feed(self, source: Source) -> None:
        async with AsyncExitStack() as stack:
            blocks = await stack.enter_async_context(aclosing(self._blocks(source)))
            with self._feeding:
                async for drawn in blocks:
                    if self._feeding.cancel_called:
                        break
                    await self._apply(drawn)
                    if drawn.blocking:
                        await self._engine.drain()

    def _blocks(self, source: Source) -> AsyncGenerator[Drawn]:
        if self._workers == 0:
            return draw(source)
        from shardstore._pipeline.look_ahead import draw_ahead
        from shardstore._pipeline.worker import Assignment

        history = self._engine.published.links
        assignment = Assignment(
            steps=self._early,
            indexes=self._indexes,
            shards=self._engine.shards,
            exports={name for step in self._late for name in step.inputs},
            skip_below=history[0].number if history else 0,
        )
        return draw_ahead(source, assignment, self._workers)

    async def _apply(self, drawn: Drawn) -> None:
        if self._courier is not None:
            await self._courier.room()
        block = await self._enter(drawn.clock)
        if block is None:
            self.skipped += 1
            self.last_skipped = drawn.clock.number
            if self.skipped % _SKIPS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
            return
        try:
            await self._run_modules(block, drawn)
        except BaseException:
            block._submit(abandon=True)
            raise
        job = block._submit(abandon=False)
        self.applied += 1
        self._expect(job)
        if self._engine.should_yield(job):
            await asyncio.sleep(0)

    async def _enter(self, clock: Clock) -> Block | None:
        try:
            return await self._db.block(clock, wait=False).__aenter__()
        except DuplicateBlockError:
            return None
        except ForkError as fork:
            if fork.ancestor is None:
                raise
            ancestor = fork.ancestor
        job = await self._engine.submit_undo(ancestor)
        if job.undone:
            self.undid += len(job.undone)
            self._expect(job)
        if self._courier is not None:
            await self._courier.room()
        return await self._db.block(clock, wait=False).__aenter__()

    def _expect(self, job: Job) -> None:
        if self._courier is not None:
            self._courier.expect(job)

    async def _run_modules(self, block: Block, drawn: Drawn) -> None:
        clock, indexes = drawn.clock, self._indexes
        inputs: dict[str, Any] = {"clock": clock, "events": drawn.events}
        steps = self._steps
        if drawn.ahead is not None:
            if drawn.ahead.error is not None:
                raise drawn.ahead.error
            inputs.update(drawn.ahead.results)
            for index, batch in drawn.ahead.batches.items():
                block._adopt(index, batch)
            steps = self._late
        for step in steps:
            for name in step.inputs:
                if name in indexes:
                    reader = await block._seal(indexes[name])
                    inputs[name] = reader if step.is_async else DeltasOnly(reader)
            name = step.module.name
            if name in indexes:
                inputs["out"] = (
                    block[name] if step.is_async else WriteOnly(block._writing_of(indexes[name]).buffer)
                )
            inputs[name] = (
                await call_async(step, clock, inputs) if step.is_async else call(step, clock, inputs)
            )
