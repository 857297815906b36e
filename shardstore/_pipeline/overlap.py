"""Runs maps on many blocks at once, so that their waits overlap, and gives the blocks back in order."""

import asyncio
import copy
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sized
from contextlib import aclosing
from typing import Any, NamedTuple

from shardstore._model.clock import Clock
from shardstore._omissions import OF_THIS_BLOCK
from shardstore._pipeline.calling import call, call_async
from shardstore._pipeline.graph import CHAIN, Step
from shardstore._pipeline.sources import Ahead, Drawn
from shardstore._pipeline.tally import NOTING
from shardstore._system.owner import outlast
from shardstore._system.wakeup import Wakeup

BLOCKS_AHEAD_MAX = 1024
EVENTS_AHEAD_MAX = 32_768


class _Started(NamedTuple):
    drawn: Drawn
    chain: object
    event_count: int
    ahead: "asyncio.Task[Ahead] | None"


class Overlap:
    """The source's first blocks, up to `head`, are likely to be skipped, so they are left to their turn."""

    def __init__(self, steps: list[Step], chain_at: Callable[[Clock], object], head: int) -> None:
        self._head = head
        self._steps = steps
        self._chain_at = chain_at
        self._started: deque[_Started] = deque()
        self._event_count = 0
        self._changed = Wakeup()

    async def over(self, blocks: AsyncGenerator[Drawn]) -> AsyncGenerator[tuple[Drawn, object]]:
        """Each block with its `chain`. The maps' results or error are in its `ahead`."""
        producer = asyncio.create_task(self._produce(blocks), name="shardstore overlap")
        producer.add_done_callback(lambda _: self._changed.fire())
        try:
            while self._started or not producer.done():
                if not self._started:
                    await self._changed.wait()
                    continue
                drawn, chain, event_count, ahead = self._started[0]
                if ahead is not None:
                    if not ahead.done():
                        await asyncio.wait([ahead])
                    drawn = drawn._replace(ahead=ahead.result())
                yield drawn, chain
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
                self._start(drawn if drawn.ahead else drawn._replace(events=_detached(drawn.events)))
                if drawn.blocking:  # drawing the next block would hold up the loop, and so this block
                    while self._started:
                        await self._changed.wait()
                elif self._share_used() >= 1:
                    while self._share_used() > 0.5:  # blocks that start together share requests
                        await self._changed.wait()

    def _share_used(self) -> float:
        return max(len(self._started) / BLOCKS_AHEAD_MAX, self._event_count / EVENTS_AHEAD_MAX)

    def _start(self, drawn: Drawn) -> None:
        chain = self._chain_at(drawn.clock)
        event_count = len(drawn.events) if isinstance(drawn.events, Sized) else 1
        task = None
        if drawn.clock.number > self._head:
            self._head = -1
            task = asyncio.create_task(self._run_maps(drawn, chain), name="shardstore map")
        self._started.append(_Started(drawn, chain, event_count, task))
        self._event_count += event_count
        self._changed.fire()

    async def _run_maps(self, drawn: Drawn, chain: object) -> Ahead:
        ahead = drawn.ahead or Ahead({}, {}, None)
        if ahead.error is not None:
            return ahead
        inputs = {"clock": drawn.clock, "events": drawn.events, CHAIN: chain, **ahead.results}
        OF_THIS_BLOCK.set(inputs.setdefault(NOTING.module.name, []))
        try:
            for step in self._steps:
                inputs[step.module.name] = (
                    await call_async(step, drawn.clock, inputs)
                    if step.is_async
                    else call(step, drawn.clock, inputs)
                )
        except Exception as error:
            return Ahead(inputs, {}, error)
        return Ahead(inputs, ahead.batches, None)


def _detached(events: Any) -> Any:
    """The source may reuse its objects for the next block, while this one waits for its turn."""
    if type(events) is list and all(isinstance(event, tuple) for event in events):
        return events.copy()
    try:
        return copy.deepcopy(events)
    except Exception:  # it holds a lock, a socket or the like
        return copy.copy(events) if isinstance(events, list | dict) else events
