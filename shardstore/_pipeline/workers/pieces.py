"""Has workers parse the pieces of log files, and run the modules that need nothing but the events."""

import asyncio
import pickle
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing
from typing import Any, NamedTuple

from shardstore._model.clock import Clock
from shardstore._model.sources import FileSource
from shardstore._pipeline.graph import Step, split_early
from shardstore._pipeline.sources import Ahead, Drawn
from shardstore._pipeline.workers.crew import TRIES, Lost, fatal_blocks
from shardstore._pipeline.workers.messages import Done, Halt, PieceTask, StageSpec
from shardstore._pipeline.workers.workplace import Workplace
from shardstore._system.disk import DiskThread

PIECES_AHEAD_PER_WORKER = 3
READING_SECONDS_MIN = 0.1  # files that are read sooner are not worth starting workers for

Piece = Iterable[tuple[Clock, Any]]


class _Given(NamedTuple):
    """A piece that the parent is to read has no `stage`."""

    piece: Piece
    stage: StageSpec | None = None
    reply: "asyncio.Future[Done | Lost] | None" = None


class PieceReader:
    """`has_crew` starts the workers, and tells whether they are ready."""

    def __init__(self, place: Workplace, steps: list[Step], has_crew: Callable[[], bool]) -> None:
        self._engine, self._crew, self._obstacles, self._profile, *_ = place
        self._new_spec, self._steps = place.new_stage, steps
        self._has_crew = has_crew
        self._stage: StageSpec | None = None
        self._is_given_up = False
        self._halted: tuple[int, Halt, StageSpec] | None = None
        links = self._engine.published.chain.links
        self._skip_below = links[0].number if links else 0

    async def blocks_of(self, source: FileSource) -> AsyncGenerator[Drawn]:
        async with aclosing(self._given_ahead(source.pieces())) as pieces:
            async for given in pieces:
                self._learn()
                done = await self._outcome(given)
                if given.stage is not None and done is not None and done.halt is None:
                    for drawn in self._made_by_worker(given.stage, done):
                        yield drawn
                    continue
                last = -1
                for clock, events in given.piece:  # so any error comes in its turn
                    last = clock.number
                    yield Drawn(clock, events)
                if given.stage is not None and done is not None and done.halt is not None:
                    self._halted = self._halted or (last, done.halt, given.stage)

    def _learn(self) -> None:
        """From a worker's halt, once the parent has passed that piece's blocks without trouble."""
        head = self._engine.published.head
        if self._halted is not None and head is not None and head.number >= self._halted[0]:
            (_, halt, stage), self._halted = self._halted, None
            self._obstacles.learn(halt, stage)
            self._stage, self._is_given_up = None, halt.name in (None, "events")

    async def _given_ahead(self, pieces: Iterator[Piece]) -> AsyncGenerator[_Given]:
        disk, ahead, started = DiskThread(), deque[_Given](), None
        try:
            try:
                async with aclosing(disk.iterate(pieces)) as stream:
                    async for piece in stream:
                        started = started or time.monotonic()
                        is_long = time.monotonic() - started >= READING_SECONDS_MIN
                        ahead.append(self._give(piece) if is_long and self._has_crew() else _Given(piece))
                        while ahead and (
                            ahead[0].stage is None
                            or len(ahead) >= PIECES_AHEAD_PER_WORKER * len(self._crew.members)
                        ):
                            yield ahead.popleft()
            except Exception:
                while ahead:  # the error comes after the blocks before it
                    yield ahead.popleft()
                raise
            while ahead:
                yield ahead.popleft()
        finally:
            await disk.close(getattr(pieces, "close", lambda: None))

    def _give(self, piece: Piece) -> _Given:
        if self._is_given_up:
            return _Given(piece)
        if self._stage is None or not self._crew.may_run(self._stage.modules):
            self._stage = self._new_stage()
        reply: asyncio.Future[Done | Lost] = asyncio.get_running_loop().create_future()
        task = PieceTask(self._stage, pickle.dumps(piece, pickle.HIGHEST_PROTOCOL), self._skip_below)
        self._crew.least_busy().give(task, lambda done: None if reply.done() else reply.set_result(done))
        return _Given(piece, self._stage, reply)

    async def _outcome(self, given: _Given) -> Done | None:
        reply, deaths = given.reply, 0
        while reply is not None:
            if isinstance(done := await reply, Done):
                return done if given.stage is self._stage else None
            deaths += done.was_begun
            if deaths >= TRIES:
                raise fatal_blocks("the next blocks")
            await self._crew.muster()
            reply = self._give(given.piece).reply
        return None

    def _new_stage(self) -> StageSpec:
        """A store with `keep_closed` refuses writes by the blocks before, which a piece does not know."""
        obstacles = self._obstacles
        left = {*obstacles.staying, *obstacles.unsendable}
        modules = []
        for step in split_early(self._steps)[0]:
            store, name = step.module.store, step.module.name
            if name in left or not left.isdisjoint(step.inputs) or (store is not None and store.keep_closed):
                left.add(name)
            else:
                modules.append(name)
        later = [step for step in self._steps if step.module.name not in modules]
        stores = {step.module.name for step in self._steps if step.module.store is not None}
        exports = {name for step in later for name in step.inputs} & ({"events", *modules} - stores)
        return self._new_spec(tuple(modules), frozenset(exports))

    def _made_by_worker(self, stage: StageSpec, done: Done) -> Iterator[Drawn]:
        modules = frozenset(stage.modules)
        self._profile.add_from_worker(done.costs, sum(one.parcels is not None for one in done.blocks))
        self._profile.parsing_seconds += done.seconds - sum(cost.seconds for cost in done.costs.values())
        for parcels, omissions, clock in done.blocks:
            if parcels is None:
                yield Drawn(Clock(*clock), None)
            else:
                yield Drawn(Clock(*clock), None, False, Ahead(modules, {}, parcels, omissions))
