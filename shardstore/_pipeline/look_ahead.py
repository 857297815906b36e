"""Keeps workers busy with the blocks that come next, and gives their results back in order."""

import asyncio
import pickle
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from dataclasses import replace
from typing import NamedTuple

from shardstore._model.clock import Clock
from shardstore._model.sources import FileSource
from shardstore._pipeline.pools import Pool, WorkerLost, pool_of
from shardstore._pipeline.sources import Ahead, Drawn, Source, blocks_of
from shardstore._pipeline.tally import NOTING
from shardstore._pipeline.worker import Assignment, Finished
from shardstore._system.disk import DiskThread
from shardstore._system.owner import Owner, outlast
from shardstore._system.wakeup import Wakeup
from shardstore.errors import InputError, UnavailableError

RUNS_AHEAD_PER_WORKER = 3
RUN_BLOCKS_MAX = 1024


class _Run(NamedTuple):
    """The events in `drawn` are pickled. It is `None` for a piece that the worker reads itself."""

    drawn: list[Drawn] | None
    finished: "asyncio.Task[bytes]"


def draw_ahead(source: Source, assignment: Assignment, workers: object) -> AsyncGenerator[Drawn]:
    if assignment.steps:
        exports = {*assignment.exports, NOTING.module.name}
        assignment = replace(assignment, steps=[NOTING, *assignment.steps], exports=exports)
    return _worked_on(source, assignment, workers)


async def _worked_on(source: Source, assignment: Assignment, workers: object) -> AsyncGenerator[Drawn]:
    pickled = assignment.pickled()
    pieces = source.pieces() if isinstance(source, FileSource) else None
    if pieces is None and not assignment.steps:
        async with aclosing(blocks_of(source)) as blocks:
            async for drawn in blocks:
                yield drawn
        return
    owner = Owner(pool_of(workers))
    ahead = _LookAhead(await owner.start(), pickled, "events" in assignment.exports)
    producer = asyncio.create_task(ahead.produce(source, pieces), name="shardstore look-ahead")
    try:
        while (run := await ahead.next_run()) is not None:
            for drawn in await ahead.results(run, owner):
                yield drawn
            ahead.run_applied()
    finally:
        tasks = [producer, *(run.finished for run in ahead.runs)]
        for task in tasks:
            task.cancel()
        try:
            await owner.stop()
        finally:
            for task in tasks:
                await outlast(task)
                if not task.cancelled():
                    task.exception()  # of work that is dropped


class _LookAhead:
    def __init__(self, pool: Pool, assignment: bytes, keeps_events: bool) -> None:
        self.runs: deque[_Run] = deque()
        self._pool = pool
        self._assignment = assignment
        self._keeps_events = keeps_events
        self._waiting: list[Drawn] = []
        self._run_blocks = 1
        self._changed = Wakeup()
        self._ended = False
        self._error: BaseException | None = None

    async def produce(self, source: Source, pieces: Iterable[object] | None) -> None:
        try:
            if pieces is None:
                await self._produce_blocks(source)
            else:
                await self._produce_pieces(iter(pieces))
        except Exception as error:
            self._error = error  # raised in its turn, after the blocks before it
        finally:
            self._ended = True
            self._changed.fire()

    async def _produce_pieces(self, pieces: Iterator[object]) -> None:
        disk = DiskThread()
        try:
            async with aclosing(disk.iterate(pieces)) as stream:
                async for piece in stream:
                    self._dispatch(None, pickle.dumps(piece, pickle.HIGHEST_PROTOCOL))
                    await self._until_runs_below(RUNS_AHEAD_PER_WORKER * self._pool.size)
        finally:
            await disk.close(getattr(pieces, "close", lambda: None))

    async def _produce_blocks(self, source: Source) -> None:
        async with aclosing(blocks_of(source)) as blocks:
            async for drawn in blocks:
                self._waiting.append(_pickled(drawn))
                if drawn.blocking or len(self._waiting) >= self._run_blocks:
                    self._dispatch_waiting()
                    await asyncio.sleep(0)
                    await self._until_runs_below(
                        1 if drawn.blocking else RUNS_AHEAD_PER_WORKER * self._pool.size
                    )
                elif len(self._waiting) == 1:
                    self._changed.fire()  # takes effect only if the source now makes us wait

    async def _until_runs_below(self, count: int) -> None:
        while len(self.runs) >= count:
            await self._changed.wait()

    def _dispatch_waiting(self) -> None:
        drawn, self._waiting = self._waiting, []
        self._dispatch(drawn, pickle.dumps([(one.clock, one.events) for one in drawn]))

    def _dispatch(self, drawn: list[Drawn] | None, blocks: bytes) -> None:
        task = asyncio.create_task(self._pool.work((self._assignment, blocks, drawn is not None)))
        self.runs.append(_Run(drawn, task))
        self._changed.fire()

    async def next_run(self) -> _Run | None:
        while True:
            if self._waiting and len(self.runs) < self._pool.size:
                self._dispatch_waiting()  # a worker is free, so a live block does not wait for a full run
            if self.runs:
                return self.runs[0]
            if self._ended:
                if self._error is not None:
                    raise self._error
                return None
            await self._changed.wait()

    async def results(self, run: _Run, owner: Owner[Pool]) -> Iterable[Drawn]:
        await asyncio.wait([run.finished, owner.task], return_when=asyncio.FIRST_COMPLETED)
        if not run.finished.done():
            await owner.stop()  # raises why the pool ended
        try:
            finished: Finished = pickle.loads(run.finished.result())
        except WorkerLost:
            which = f"blocks from {run.drawn[0].clock.number} on" if run.drawn else "the next blocks"
            raise UnavailableError(
                f"{which} ended each worker that they were given to. Look for a crash or a lack of memory "
                "in a handler, by running with workers=0."
            ) from None
        if finished.blocks and finished.seconds > 0:
            fitting = int(self._pool.run_seconds * len(finished.blocks) / finished.seconds)
            self._run_blocks = max(1, min(fitting, RUN_BLOCKS_MAX))
        return _drawn_from(finished, run.drawn, self._keeps_events)

    def run_applied(self) -> None:
        self.runs.popleft()
        self._changed.fire()


def _drawn_from(finished: Finished, given: list[Drawn] | None, keeps_events: bool) -> Iterable[Drawn]:
    for at, (clock, results, batches, failure) in enumerate(finished.blocks):
        drawn = Drawn(Clock(*clock), None) if given is None else given[at]
        if given is not None and (keeps_events or batches is None):
            drawn = drawn._replace(events=pickle.loads(drawn.events))
        if batches is not None:
            ahead = Ahead(
                {} if results is None else pickle.loads(results),
                batches,
                None if failure is None else failure.exception(),
            )
            drawn = drawn._replace(ahead=ahead)
        yield drawn
    if finished.failure is not None:
        raise finished.failure.exception()


def _pickled(drawn: Drawn) -> Drawn:
    """At once, since the source may reuse its objects for the next block."""
    try:
        return drawn._replace(events=pickle.dumps(drawn.events, pickle.HIGHEST_PROTOCOL))
    except Exception as error:
        raise InputError(
            f"block {drawn.clock.number}: its events cannot be pickled for a worker: {error}. "
            "Have the source give plain data or top-level classes, or use workers=0."
        ) from None
