"""Feeds several outputs from one database, so that one that fails costs the others nothing."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from shardstore import Commit, Database, Entity, ShardstoreError, Store, UnavailableError, Undo, sinks
from shardstore._api.database import engine_of
from shardstore._node.backoff import Backoff
from shardstore._node.health.monitor import Monitor
from shardstore._node.health.sinks import SinkReport
from shardstore._pipeline.courier import OnEvent
from shardstore._system.log import logger
from shardstore.sinks._names import checked_prefix
from shardstore.sinks._preparing import Wanted
from shardstore.sinks._rebuilding import StagingTables
from shardstore.sinks._sink import Sink, running
from shardstore.sinks._urls import connection_to

T = TypeVar("T")

_LAST_STEP_SECONDS = 10

log = logger(__name__)


@dataclass(frozen=True, repr=False)  # its URL may hold a password
class SinkPlan:
    url: str
    keep_closed: bool
    entities: Sequence[Entity]
    prefix: str
    report: SinkReport | None = None

    def __post_init__(self) -> None:
        checked_prefix(self.prefix)

    def open(self, db: Database) -> AbstractAsyncContextManager[Sink]:
        opening = sinks.open(
            self.url, db, keep_closed=self.keep_closed, entities=self.entities, prefix=self.prefix
        )
        return opening if self.report is None else self.report.watching(opening)

    def open_staging(self, stores: Sequence[Store[Any]], side: Database) -> AbstractAsyncContextManager[Sink]:
        named, optional = ((), stores) if self.entities else (stores, ())
        wanted = Wanted(named, optional, (), self.keep_closed, self.prefix)
        return running(StagingTables(connection_to(self.url, self.prefix), side, wanted), side)

    def watched_by(self, monitor: Monitor) -> "SinkPlan":
        place = connection_to(self.url, self.prefix).place
        return replace(self, report=monitor.add_sink(f"{place} {self.prefix}".rstrip()))


class _StoppedWaitingError(Exception):
    pass


@contextmanager
def ending_quietly_if_stopped() -> Iterator[None]:
    """Goes around a run with `waiting_out_outages`. To be stopped during an outage is no failure."""
    try:
        yield
    except _StoppedWaitingError as error:
        log.warning("a sink lacks the last blocks. With --state, the next run writes them", reason=str(error))


class _Patient:
    """Tries a sink again for as long as it is down, or until `stopping` is set."""

    sink: Sink

    def __init__(self, db: Database, stopping: asyncio.Event) -> None:
        self._status = engine_of(db).status
        self._stopping = stopping
        self._backoff = Backoff()

    async def apply(self, event: Commit | Undo) -> None:
        if not self.sink._has(event):
            await self.insist(partial(self.sink.apply, event))

    async def _catch_up(self) -> None:
        await self.sink._catch_up()

    async def insist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await attempt()
            except UnavailableError as error:
                if self._status.stopped is not None:
                    raise
                if not self._stopping.is_set():
                    log.error(
                        "indexing paused", reason=str(error), retry_seconds=self._backoff.next_seconds()
                    )
                    await self._backoff.wait(self._stopping)
                if self._stopping.is_set():
                    raise _StoppedWaitingError(str(error)) from None


@asynccontextmanager
async def waiting_out_outages(
    opening: Callable[[Database], AbstractAsyncContextManager[Sink]], db: Database, stopping: asyncio.Event
) -> AsyncIterator[_Patient]:
    """The run waits with the sink, which therefore misses nothing, even where the state is only in memory."""
    async with AsyncExitStack() as stack:
        patient = _Patient(db, stopping)
        patient.sink = await patient.insist(lambda: stack.enter_async_context(opening(db)))
        yield patient


Opener = AbstractAsyncContextManager[Sink | _Patient]


@asynccontextmanager
async def feeding(outputs: Sequence[Opener]) -> AsyncIterator[OnEvent | None]:
    """Gives a run's `on_event`. If an output fails the run, the others still get all that was committed."""
    async with AsyncExitStack() as stack:
        working = [await stack.enter_async_context(output) for output in outputs]

        async def on_event(event: Commit | Undo) -> None:
            for sink in working:
                try:
                    await sink.apply(event)
                except Exception:
                    working.remove(sink)
                    raise

        try:
            yield on_event if outputs else None
        except Exception as error:
            for sink in working if len(working) < len(outputs) else ():
                try:
                    await sink._catch_up()
                except (ShardstoreError, OSError) as another:
                    error.add_note(f"Also: {another}")
            raise


def archiving(
    plans: Sequence[SinkPlan], side: Database, stores: Sequence[Store[Any]]
) -> AbstractAsyncContextManager[OnEvent | None]:
    """Lets the sinks see the windows of a rebuild close."""
    never = asyncio.Event()  # a rebuild is stopped by cancelling it
    return feeding([waiting_out_outages(partial(plan.open_staging, stores), side, never) for plan in plans])


async def follow(plan: SinkPlan, db: Database, stopping: asyncio.Event) -> None:
    """Keeps one sink up with a client's blocks, through its outages. At `stopping` it takes a last step."""
    backoff = Backoff()
    while True:
        try:
            async with AsyncExitStack() as stack, _cut_short(stopping, _LAST_STEP_SECONDS):
                sink = await stack.enter_async_context(plan.open(db))
                with suppress(TimeoutError):
                    async with _cut_short(stopping, 0):
                        await sink.follow()
                await sink._catch_up()
            return
        except (UnavailableError, TimeoutError) as error:
            reason = str(error) or f"it took over {_LAST_STEP_SECONDS} s"
            if stopping.is_set():
                log.warning(
                    "a sink may lack the last blocks. With a `path`, it gets them when the node is back",
                    reason=reason,
                )
                return
            log.error("indexing paused", reason=reason, retry_seconds=backoff.next_seconds())
            await backoff.wait(stopping)


@asynccontextmanager
async def _cut_short(stopping: asyncio.Event, seconds: float) -> AsyncIterator[None]:
    """Raises `TimeoutError` if its body still runs that long after `stopping`."""

    async def start_the_clock() -> None:
        await stopping.wait()
        timeout.reschedule(asyncio.get_running_loop().time() + seconds)

    async with asyncio.timeout(None) as timeout:
        waiting = asyncio.create_task(start_the_clock())
        try:
            yield
        finally:
            waiting.cancel()
