"""Hands a run's events to `on_event`, in order, while the run goes on."""

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable

from shardstore._actors.engine import Engine
from shardstore._api.events import Commit, Undo, public_event
from shardstore._core.blocks.jobs import Job
from shardstore._core.blocks.queue import QUEUED_BLOCKS_MAX
from shardstore._system.wakeup import Wakeup

OnEvent = Callable[[Commit | Undo], Awaitable[object]]


class Courier:
    def __init__(self, engine: Engine, on_event: OnEvent, on_end: Callable[[], None]) -> None:
        self.error: Exception | None = None
        self._engine = engine
        self._jobs: deque[Job] = deque()
        self._changed = Wakeup()
        self._finishing = False
        # No further ahead than events are kept, so a consumer that crashes can resume by position.
        self._lead = max(1, min(QUEUED_BLOCKS_MAX, engine.queue.undo_blocks))
        self.task = asyncio.create_task(self._deliver(on_event, on_end), name="shardstore on_event")

    def expect(self, job: Job) -> None:
        self._jobs.append(job)
        self._changed.fire()

    async def room(self) -> None:
        while len(self._jobs) >= self._lead and not self.task.done():
            self._engine.backend.hurry(self._jobs[0])
            await self._changed.wait()

    def finish(self) -> None:
        self._finishing = True
        self._changed.fire()

    async def _deliver(self, on_event: OnEvent, on_end: Callable[[], None]) -> None:
        try:
            while self._jobs or not self._finishing:
                if not self._jobs:
                    await self._changed.wait()
                    continue
                try:
                    event = await self._engine.outcome(self._jobs[0])
                except Exception:
                    return  # the run's own drain reports it
                if inspect.isawaitable(handled := on_event(public_event(self._engine, event))):
                    await handled
                self._jobs.popleft()
                self._changed.fire()
        except Exception as error:
            self.error = error
        finally:
            on_end()
            self._changed.fire()
