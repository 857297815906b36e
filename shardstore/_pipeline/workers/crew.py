"""A run's workers: it starts and replaces them, hands them tasks, and answers their questions."""

import asyncio
import pickle
from collections import deque
from collections.abc import Callable, Collection, Coroutine
from contextlib import aclosing
from functools import partial
from typing import Any

from shardstore._actors.engine import Engine
from shardstore._core.schema import Schema
from shardstore._core.shards.group import PUBLISHED
from shardstore._model.values.appended import value_size
from shardstore._model.values.codec import pack
from shardstore._pipeline.graph import CHAIN, Step, first_taking_chain, split_early
from shardstore._pipeline.workers import shipping
from shardstore._pipeline.workers.likeness import Likeness, unique_types_of
from shardstore._pipeline.workers.messages import (
    Answer,
    AskKeys,
    AskPage,
    Load,
    Loaded,
    Question,
    Task,
    framed,
)
from shardstore._pipeline.workers.obstacles import Obstacles, homes_of
from shardstore._pipeline.workers.parcels import Wrapper
from shardstore._pipeline.workers.pools import Pool, Send
from shardstore._system.log import logger
from shardstore._system.owner import outlast
from shardstore._system.wakeup import Wakeup
from shardstore.errors import UnavailableError

TRIES = 3
_PAGE_BYTES = 1 << 20

OnReply = Callable[[Any], None]


class Lost:
    """The reply to a task whose worker is gone. `was_begun` if that may have been the task's doing."""

    def __init__(self, was_begun: bool) -> None:
        self.was_begun = was_begun


def fatal_blocks(which: str) -> UnavailableError:
    return UnavailableError(
        f"{which} ended each worker that they were given to. Look for a crash or a lack of memory "
        "in a handler, by running with workers=0."
    )


class Member:
    def __init__(self) -> None:
        self.is_loaded = self.is_lost = False
        self.unanswered: deque[OnReply] = deque()
        self.send: Send = lambda frame: None

    def give(self, task: Task, on_reply: OnReply = lambda reply: None) -> None:
        if self.is_lost:
            asyncio.get_running_loop().call_soon(on_reply, Lost(False))
        else:
            self.unanswered.append(on_reply)
            self.send(framed(task))

    def lose(self) -> None:
        self.is_lost = True
        for at in range(len(self.unanswered)):
            self.unanswered.popleft()(Lost(at == 0))


class Crew:
    """A module that takes `chain` stays in the parent. Those after it may go, if it runs ahead."""

    def __init__(
        self, pool: Pool, steps: list[Step], schemas: dict[str, Schema], engine: Engine, obstacles: Obstacles
    ) -> None:
        if first_taking_chain(steps) is not None:
            steps = [step for step in steps if CHAIN not in step.inputs]
        self.pool = pool
        self.members: list[Member] = []  # as of the last muster
        self._steps, self._schemas, self._engine, self._obstacles = steps, schemas, engine, obstacles
        self._by_place: dict[str, Member] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._changed = Wakeup()
        self._mustering = asyncio.Lock()
        self._wanted = 0
        self._error: Exception | None = None
        self._load: Load | None = None
        self._likenesses = {step.module.name: Likeness(step.module.function) for step in steps}
        self.wrapper = Wrapper(unique_types_of(self._likenesses.values()))

    def may_run(self, modules: Collection[str]) -> bool:
        """Whether workers still give what these would give here."""
        for name in modules:
            if self._likenesses[name].has_changed():
                self._obstacles.keep_for_change(name)
        return self._obstacles.staying.keys().isdisjoint(modules)

    def load(self) -> Load:
        """Notes the modules that cannot be sent."""
        if self._load is None:
            modules, homes = {}, set[str]()
            # A plain function of the events may name a library's decoder. Others use such objects for state.
            late = {step.module.name for step in split_early(self._steps)[1]}
            for step in self._steps:
                schema = self._schemas.get(name := step.module.name)
                is_loose = schema is not None and self._engine.layout.schemas[schema.index].shape is None
                if name in late and (unseen := self._likenesses[name].unseen_types):
                    reason = (
                        f"it names a {min(kind.__name__ for kind in unseen)}, of which a worker has its own"
                    )
                    self._obstacles.keep(name, reason, "A handler must depend only on its parameters.")
                elif (pickled := self._obstacles.pickled(step, schema, is_loose)) is not None:
                    modules[name] = pickled
                    homes |= homes_of(step, schema)
            self._load = Load(shipping.source_files(homes), modules)
        return self._load

    def least_busy(self) -> Member:
        return min(self.members, key=lambda member: len(member.unanswered))

    async def muster(self, count: int = 0) -> None:
        """Returns once that many workers are ready, or all that the pool has; and no fewer than before."""
        self._wanted = max(self._wanted, count)
        async with self._mustering:
            for _ in range(TRIES):
                places = await self.pool.places()
                self._by_place = {place: one for place, one in self._by_place.items() if not one.is_lost}
                for place in places:
                    if place not in self._by_place and len(self._by_place) < self._wanted:
                        self._by_place[place] = member = Member()
                        self._start(self._keep(place, member))
                members = list(self._by_place.values())
                while not all(member.is_loaded or member.is_lost for member in members):
                    await self._changed.wait()
                if self._error is not None:
                    raise self._error
                if not any(member.is_lost for member in members):
                    self.members = members
                    return
        raise UnavailableError(
            "workers keep ending as they start. Check that they can import the pipeline's file, and have the "
            "memory for that; or run with workers=0."
        )

    async def close(self) -> None:
        tasks = list(self._tasks)
        for task in tasks:
            task.cancel()
        for task in tasks:
            await outlast(task)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work, name="shardstore worker")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _keep(self, place: str, member: Member) -> None:
        def on_start(send: Send) -> None:
            member.send = send
            member.give(self.load(), partial(self._on_loaded, member))

        try:
            await self.pool.keep(place, on_start, partial(self._on_frame, member))
            logger("shardstore").warning("a worker died; its blocks are redone", worker=place)
        except Exception as error:
            self._error = error
        finally:
            member.lose()
            self._changed.fire()

    def _on_frame(self, member: Member, frame: bytes) -> None:
        if member.is_lost:
            return
        message = pickle.loads(frame)
        if isinstance(message, AskKeys | AskPage):
            self._start(self._answer(member, message))
        else:
            member.unanswered.popleft()(message)

    def _on_loaded(self, member: Member, reply: Loaded | Lost) -> None:
        if isinstance(reply, Lost):
            return
        for name, reason in reply.failures.items():
            remedy = "Install what its file imports on the workers."
            self._obstacles.keep(name, f"a worker cannot import it: {reason}", remedy)
        for name, digest in reply.digests.items():
            if digest != self._likenesses[name].text:
                self._obstacles.keep_for_globals(name)
        member.is_loaded = True
        self._changed.fire()

    async def _answer(self, member: Member, question: Question) -> None:
        """The tip may hold another writer's open block. A failed read is met again in the block's turn."""
        try:
            if isinstance(question, AskKeys):
                packed = pack(await self._engine.reads.read(PUBLISHED, question.store, question.keys))
            else:
                packed = pack(await self._page(question))
        except Exception:
            packed = None
        member.send(framed(Answer(packed)))

    async def _page(self, question: AskPage) -> tuple[list[str], list[object], bool]:
        """The keys, their values, and whether they are the last."""
        all_keys, all_values, size = list[str](), list[object](), 0
        wanted = question.wanted._replace(limit=question.size)
        async with aclosing(self._engine.reads.pages(PUBLISHED, question.store, wanted)) as pages:
            async for keys, values in pages:
                all_keys += keys
                all_values += values
                size += sum(map(len, keys)) + sum(map(value_size, values))
                if size > _PAGE_BYTES:
                    return all_keys, all_values, False
        return all_keys, all_values, len(all_keys) < question.size
