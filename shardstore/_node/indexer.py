"""What a node does with its database besides serving it: run its pipeline, and feed its sinks."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import anyio

from shardstore._api.database import Database, engine_of
from shardstore._model.entities.declaration import Entity
from shardstore._node.backoff import Backoff
from shardstore._node.config import Config, SourceSection
from shardstore._node.health.monitor import Monitor
from shardstore._node.health.progress import Progress, logging_progress
from shardstore._node.outputs import SinkPlan, archiving, feeding, follow
from shardstore._pipeline.change.rebuilding import Rebuild
from shardstore._pipeline.loading import load_pipeline
from shardstore._pipeline.pipeline import Pipeline
from shardstore._pipeline.runner import Run
from shardstore._pipeline.source_plan import SourcePlan, needs_locations
from shardstore._pipeline.sources import Source
from shardstore._system.log import logger
from shardstore.errors import InputError, UnavailableError

log = logger(__name__)


class Indexer:
    def __init__(self, config: Config, monitor: Monitor) -> None:
        document = config.document
        self.pipeline = None if document.pipeline is None else load_pipeline(document.pipeline)
        lacks_source = self.pipeline and needs_locations(self.pipeline) and document.source is None
        if lacks_source or (self.pipeline is None and document.source is not None):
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
        self.source = None if self.pipeline is None else _source_plan(config, self.pipeline)
        entities = () if self.pipeline is None else self.pipeline.entities
        self._sinks = [_sink_plan(config, at, entities, monitor) for at in range(len(document.sinks))]
        self._workers = document.workers
        self._monitor = monitor
        if self.pipeline is not None:
            monitor.steps = self.pipeline._steps()
            monitor.last_block = document.source.last_block if document.source else None

    async def keep_up(self, db: Database, stopping: asyncio.Event) -> None:
        """Until `stopping` is set. A source or sink that is unavailable is tried again."""
        backoff = Backoff()
        while not stopping.is_set() and engine_of(db).status.stopped is None:
            try:
                await (self._follow if self.pipeline is None else self._index)(db, stopping)
                return
            except UnavailableError as error:
                if engine_of(db).status.stopped is None:
                    self._monitor.paused(error)
                    log.error("indexing paused", reason=str(error), retry_seconds=backoff.next_seconds())
                    await backoff.wait(stopping)
            except Exception as error:
                self._monitor.crashed(error)
                raise

    async def _index(self, db: Database, stopping: asyncio.Event) -> None:
        assert self.source is not None
        async with AsyncExitStack() as stack:
            on_event = await stack.enter_async_context(feeding([plan.open(db) for plan in self._sinks]))
            run = self.source.prepare(db, self._workers, on_event)
            stack.callback(asyncio.create_task(_stop_when(stopping, run)).cancel)
            source = await stack.enter_async_context(self.source.open(db))
            source = await stack.enter_async_context(self._attending(db, run, source))
            log.info("indexing", head=db.head and db.head.number)
            result = await run.over(source)
            self._monitor.is_finished = not stopping.is_set()
            log.info("indexing ended", head=db.head and db.head.number, **vars(result))

    def rebuild(self, path: Path, memory_bytes: int | None) -> Rebuild:
        assert self.source is not None
        return Rebuild(
            self.source, path, self._workers, memory_bytes, self._attending, partial(archiving, self._sinks)
        )

    @asynccontextmanager
    async def _attending(self, db: Database, run: Run, source: Source) -> AsyncIterator[Source]:
        monitor = self._monitor
        async with monitor.attending(db, run, source, has_workers=bool(self._workers)) as attended:
            with logging_progress(
                db, run, Progress(engine_of(db), monitor.report, source, monitor.last_block)
            ):
                yield attended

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


def _source_plan(config: Config, pipeline: Pipeline) -> SourcePlan:
    section = config.document.source or SourceSection()
    urls = config.urls("source", "url", section.url, section.url_env)
    if (section.files and urls) or (needs_locations(pipeline) and not (section.files or urls)):
        raise config.mistake("source", "give files, or one of url and url_env.")
    rpc = config.urls("source", "rpc", section.rpc, section.rpc_env)
    options = section.model_dump(exclude={"files", "url", "url_env", "rpc", "rpc_env"})
    options["address"] = section.address or None
    options["topics"] = [topic or None for topic in section.topics or ()] or None  # TOML has no null
    try:
        return SourcePlan(pipeline, section.files or urls, rpc, options)
    except InputError as error:
        raise config.mistake("source", error) from None


def _sink_plan(config: Config, at: int, entities: Sequence[Entity], monitor: Monitor) -> SinkPlan:
    section, url = config.document.sinks[at], _from_folder(config.sink_url(at), config.folder)
    try:
        plan = SinkPlan(url, section.keep_closed, entities, section.prefix)
    except InputError as error:
        raise config.mistake(f"sinks[{at}].prefix", error) from None
    try:
        return plan.watched_by(monitor)
    except InputError as error:
        raise config.mistake(f"sinks[{at}]", error) from None


def _from_folder(url: str, folder: str) -> str:
    path = url.removeprefix("sqlite:///")
    return url if path == url else "sqlite:///" + os.path.join(folder, path)
