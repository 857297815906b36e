"""What a node does with its database besides serving it: run its pipeline, and feed its sinks."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from contextlib import AsyncExitStack, aclosing
from itertools import islice
from typing import Any

import anyio

from shardstore._api.database import Database, engine_of
from shardstore._node.backoff import Backoff
from shardstore._node.config import Config, SourceSection
from shardstore._node.outputs import SinkPlan, feeding, follow
from shardstore._node.plans import SourcePlan
from shardstore._pipeline.loading import load_pipeline
from shardstore._pipeline.runner import Run
from shardstore._pipeline.sources import resumed_on
from shardstore._system.disk import DiskThread
from shardstore._system.log import logger
from shardstore.errors import InputError, UnavailableError

_BLOCKS_PER_PULL = 16

log = logger(__name__)


class Indexer:
    def __init__(self, config: Config) -> None:
        document = config.document
        self.pipeline = None if document.pipeline is None else load_pipeline(document.pipeline)
        if (self.pipeline is None) != (document.source is None):
            raise config.mistake(
                "pipeline", "a pipeline and a [source] need each other. Give both, or neither."
            )
        if (self.pipeline is None) == (not document.stores):
            given = "both are" if document.stores else "neither is"
            raise config.mistake(
                "stores", f"declare stores as [stores.NAME], or name a pipeline; {given} here."
            )
        if document.workers and self.pipeline is None:
            raise config.mistake(
                "workers", "workers run a pipeline's handlers. Name a pipeline, or remove this."
            )
        self.stores = config.stores() if self.pipeline is None else self.pipeline.stores
        self._source = None if document.source is None else _source_plan(config, document.source)
        self._sinks = [
            SinkPlan(_from_folder(config.url(f"sinks[{at}]", sink), config.folder), sink.keep_closed)
            for at, sink in enumerate(document.sinks)
        ]
        self._workers = document.workers

    async def keep_up(self, db: Database, stopping: asyncio.Event) -> None:
        """Until `stopping` is set. A source or sink that is unavailable is tried again."""
        backoff = Backoff()
        while not stopping.is_set() and engine_of(db).status.stopped is None:
            try:
                await (self._follow if self.pipeline is None else self._index)(db, stopping)
                return
            except UnavailableError as error:
                if engine_of(db).status.stopped is None:
                    log.error("indexing paused", reason=str(error), retry_seconds=backoff.next_seconds())
                    await backoff.wait(stopping)

    async def _index(self, db: Database, stopping: asyncio.Event) -> None:
        assert self.pipeline is not None
        assert self._source is not None
        async with AsyncExitStack() as stack:
            on_event = await stack.enter_async_context(feeding([plan.open(db) for plan in self._sinks]))
            run = self.pipeline._prepare(db, self._workers, on_event)
            stack.callback(asyncio.create_task(_stop_when(stopping, run)).cancel)
            source = resumed_on(db, self._source.open(db))
            if not isinstance(source, AsyncIterable) and not self._workers:
                source = _in_thread(source)
            if isinstance(source, AsyncGenerator):
                await stack.enter_async_context(aclosing(source))
            log.info("indexing", head=db.head and db.head.number)
            result = await run.over(source)
            log.info("indexing ended", head=db.head and db.head.number, **vars(result))

    async def _follow(self, db: Database, stopping: asyncio.Event) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                for plan in self._sinks:
                    tasks.start_soon(follow, plan, db, stopping)
        except ExceptionGroup as group:
            raise group.exceptions[0] from None


async def _stop_when(stopping: asyncio.Event, run: Run) -> None:
    await stopping.wait()
    run.stop()


async def _in_thread(source: Iterable[Any]) -> AsyncGenerator[Any]:
    """Reading files must not keep the node from answering."""
    thread, blocks = DiskThread(), iter(source)
    pulled: list[Any] = []
    try:
        while True:
            pull = thread.run(pulled.extend, islice(blocks, _BLOCKS_PER_PULL))
            await asyncio.wait([pull])
            for block in pulled:  # those before an error too
                yield block
            pull.result()
            if not pulled:
                return
            pulled.clear()
    finally:
        await thread.close(getattr(blocks, "close", lambda: None))


def _source_plan(config: Config, section: SourceSection) -> SourcePlan:
    if bool(section.files) == bool(section.url or section.url_env):
        raise config.mistake("source", "give files, or one of url and url_env.")
    plan = SourcePlan(
        section.files or [config.url("source", section)],
        [section.address] if isinstance(section.address, str) else section.address or (),
        section.topics and [topic or None for topic in section.topics],  # TOML has no null
        section.first_block,
        section.last_block,
        section.confirmations,
    )
    try:
        plan.open(None)
    except InputError as error:
        raise config.mistake("source", error) from None
    return plan


def _from_folder(url: str, folder: str) -> str:
    path = url.removeprefix("sqlite:///")
    return url if path == url else "sqlite:///" + os.path.join(folder, path)
