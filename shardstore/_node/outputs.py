"""Feeds several outputs from one database, so that one that fails costs the others nothing."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from shardstore import Commit, Database, Entity, ShardstoreError, UnavailableError, Undo, sinks
from shardstore._node.backoff import Backoff
from shardstore._pipeline.courier import OnEvent
from shardstore._system.log import logger
from shardstore.sinks._names import checked_prefix
from shardstore.sinks._sink import Sink

_LAST_STEP_SECONDS = 10

log = logger(__name__)


@dataclass(frozen=True, repr=False)  # its URL may hold a password
class SinkPlan:
    url: str
    keep_closed: bool
    entities: Sequence[Entity]
    prefix: str

    def __post_init__(self) -> None:
        checked_prefix(self.prefix)

    def open(self, db: Database) -> AbstractAsyncContextManager[Sink]:
        return sinks.open(
            self.url, db, keep_closed=self.keep_closed, entities=self.entities, prefix=self.prefix
        )


@asynccontextmanager
async def feeding(outputs: Sequence[AbstractAsyncContextManager[Sink]]) -> AsyncIterator[OnEvent | None]:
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
