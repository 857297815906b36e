"""Runs maps on many blocks at once, so that their waits overlap, and gives the blocks back in order."""

import asyncio
import copy
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sized
from contextlib import aclosing
from typing import Any, NamedTuple

from shardstore._model.clock import Clock
from shardstore._omissions import OF_THIS_BLOCK
from shardstore._pipeline.calling import call
from shardstore._pipeline.graph import CHAIN, Step
from shardstore._pipeline.profile import Profile, Timed
from shardstore._pipeline.sources import NOTHING_AHEAD, Ahead, Drawn
from shardstore._system.owner import outlast
from shardstore._system.wakeup import Wakeup

BLOCKS_AHEAD_MAX = 1024
EVENTS_AHEAD_MAX = 32_768


class _Started(NamedTuple):
    drawn: Drawn
    event_count: int
    ahead: "asyncio.Task[Ahead] | None"


class Overlap:
    """The source's first blocks, up to `head`, are likely to be skipped, so they are left to their turn."""

    def __init__(
        self, steps: list[Step], chain_at: Callable[[Clock], object], head: int, profile: Profile
    ) -> None:
        self._profile = profile
        self._names = frozenset(step.module.name for step in steps)
        self._needs = {name for step in steps for name in step.inputs}
        self._head = head
        self._steps = steps
        self._chain_at = chain_at
        self._started: deque[_Started] = deque()
        self._event_count = 0
        self._changed = Wakeup()

    async def over(self, blocks: AsyncGenerator[Drawn]) -> AsyncGenerator[Drawn]:
        """Each block with its `chain`. The maps' results or error are in its `ahead`."""
        producer = asyncio.create_task(self._produce(blocks), name="shardstore overlap")
        producer.add_done_callback(lambda _: self._changed.fire())
        try:
            while self._started or not producer.done():
                if not self._started:
                    await self._changed.wait()
                    continue
                drawn, event_count, ahead = self._started[0]
                if ahead is not None:
                    if not ahead.done():
                        await asyncio.wait([ahead])
                    drawn = drawn._replace(ahead=ahead.result())
                yield drawn
                self._started.popleft()
                self._event_count -= event_count
                self._changed.fire()
            producer.result()  # the source's error comes in its turn, after the blocks before it
        finally:
            tasks: list[asyncio.Task[Any]] = [producer, *(one.ahead for one in self._started if one.ahead)]
            for task in tasks:
                task.cancel()
            for task in tasks:
                await outlast(task)
                if not task.cancelled():
                    task.exception()  # of work that is dropped

    async def _produce(self, blocks: AsyncGenerator[Drawn]) -> None:
        async with aclosing(blocks):
            async for drawn in blocks:
                self._start(drawn)
                if drawn.blocking:  # drawing the next block would hold up the loop, and so this block
                    while self._started:
                        await self._changed.wait()
                elif self._share_used() >= 1:
                    while self._share_used() > 0.5:  # blocks that start together share requests
                        await self._changed.wait()

    def _share_used(self) -> float:
        return max(len(self._started) / BLOCKS_AHEAD_MAX, self._event_count / EVENTS_AHEAD_MAX)

    def _start(self, drawn: Drawn) -> None:
        ahead = drawn.ahead
        if ahead is NOTHING_AHEAD:
            events = _detached(drawn.events)
        else:
            ahead = ahead._replace(results=ahead.inputs(self._needs))
            events = ahead.results.get("events")
        drawn = Drawn(drawn.clock, events, drawn.blocking, ahead, self._chain_at(drawn.clock))
        event_count = len(events) if isinstance(events, Sized) else 1
        task = None
        if drawn.clock.number > self._head:
            self._head = -1
            task = asyncio.create_task(self._run_maps(drawn), name="shardstore map")
        self._started.append(_Started(drawn, event_count, task))
        self._event_count += event_count
        self._changed.fire()

    async def _run_maps(self, drawn: Drawn) -> Ahead:
        done, given, parcels, omissions, _ = drawn.ahead
        results, noted = dict(given), list(omissions)
        inputs = {"clock": drawn.clock, "events": drawn.events, CHAIN: drawn.chain, **given}
        OF_THIS_BLOCK.set(noted)
        try:
            for step in self._steps:
                if (name := step.module.name) not in done:
                    inputs[name] = results[name] = await Timed(
                        call(step, drawn.clock, inputs), self._profile, name
                    )
        except Exception as error:
            return Ahead(done, {}, {}, noted, error)
        return Ahead(done | self._names if done else self._names, results, parcels, noted)


def _detached(events: Any) -> Any:
    """The source may reuse its objects for the next block, while this one waits for its turn."""
    if type(events) is list and all(isinstance(event, tuple) for event in events):
        return events.copy()
    try:
        return copy.deepcopy(events)
    except Exception:  # it holds a lock, a socket or the like
        return copy.copy(events) if isinstance(events, list | dict) else events
