"""Hands a run's events to `on_event`, in order, while the run goes on."""

import asyncio
import inspect
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from shardstore._actors.engine import Engine
from shardstore._api.events import Commit, Undo, public_event
from shardstore._core.blocks.jobs import Job
from shardstore._core.blocks.queue import QUEUED_WRITES_MAX
from shardstore._system.wakeup import Wakeup

OnEvent = Callable[[Commit | Undo], Awaitable[object]]

_LEAD_MAX = 1024
# With so many events waiting, the run is catching up. They then wait for more, while more keep coming.
_CATCHING_UP_EVENTS = 8
_QUIET_SECONDS = 0.05
_GATHERING_SECONDS_MAX = 1


class Courier:
    def __init__(self, engine: Engine, on_event: OnEvent, on_end: Callable[[], None]) -> None:
        self.error: Exception | None = None
        self.is_full = False  # as of the last job, so `room` may not have to wait
        self._engine = engine
        self._jobs: deque[Job] = deque()
        self._changed = Wakeup()
        self._filled = Wakeup()
        self._finishing = False
        # No further ahead than events are kept, so a consumer that crashes can resume by position.
        self._lead = max(1, min(_LEAD_MAX, engine.queue.undo_blocks))
        self.task = asyncio.create_task(self._deliver(on_event, on_end), name="shardstore on_event")

    def expect(self, job: Job) -> None:
        self._jobs.append(job)
        self.is_full = len(self._jobs) >= self._lead
        if self.is_full:
            self._filled.fire()
        self._changed.fire()

    async def room(self) -> None:
        while len(self._jobs) >= self._lead and not self.task.done():
            self._engine.backend.hurry(self._jobs[0])
            await self._changed.wait()

    def finish(self) -> None:
        self._finishing = True
        self._filled.fire()
        self._changed.fire()

    async def _gather(self) -> None:
        """A sink takes all that is committed in one transaction, and a large one costs far less a row."""
        jobs = self._jobs
        if len(jobs) < _CATCHING_UP_EVENTS:
            return
        deadline, seen = time.monotonic() + _GATHERING_SECONDS_MAX, 0
        while seen < len(jobs) < self._lead and not self._finishing and time.monotonic() < deadline:
            if sum(job.writes for job in jobs) >= QUEUED_WRITES_MAX:
                break
            seen = len(jobs)
            timer = asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._filled.fire)
            await self._filled.wait()
            timer.cancel()
        self._engine.backend.hurry(jobs[-1])
        with suppress(Exception):  # the events before a failed job are still delivered
            await self._engine.outcome(jobs[-1])

    async def _deliver(self, on_event: OnEvent, on_end: Callable[[], None]) -> None:
        try:
            while self._jobs or not self._finishing:
                if not self._jobs:
                    await self._changed.wait()
                    continue
                try:
                    await self._engine.outcome(self._jobs[0])
                except Exception:
                    return  # the run's own drain reports it
                await self._gather()
                for event in [job.event for job in self._jobs if job.event is not None]:
                    handled = on_event(public_event(self._engine, event))
                    if inspect.isawaitable(handled):
                        await handled
                    self._jobs.popleft()
                    self._changed.fire()
        except Exception as error:
            self.error = error
        finally:
            on_end()
            self._changed.fire()
