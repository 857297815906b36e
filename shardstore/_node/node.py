"""A node: opens the database, serves it, and opens it again if it stops."""

import asyncio
import resource
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress

from shardstore._actors.startup import Running, running
from shardstore._api.database import Database
from shardstore._api.opening import checked_options
from shardstore._node.access import Access
from shardstore._node.backoff import Backoff
from shardstore._node.config import Config
from shardstore._node.health.monitor import Monitor
from shardstore._node.hub import Hub
from shardstore._node.indexer import Indexer
from shardstore._node.listening import bound
from shardstore._node.old_state import OldState
from shardstore._node.session import HELLO_SECONDS, Session
from shardstore._pipeline.change.rebuilding import Rebuild, holds_state
from shardstore._system.log import logger
from shardstore._system.owner import owned
from shardstore.errors import UnavailableError

log = logger(__name__)


class Node:
    def __init__(self, config: Config, *, rebuilds: bool = False, accepts_changes: bool = False) -> None:
        self._config = config
        self._rebuilds = rebuilds
        self._accepts_changes = accepts_changes
        self._old_state: OldState | None = None
        document = config.document
        self._monitor = Monitor(document.stall_seconds)
        self._hub = Hub(Access(config), document.limits, self._monitor)
        self._addresses = {"listen": config.address("listen", document.listen)}
        if document.http is not None:
            self._addresses["http.listen"] = config.address("http.listen", document.http.listen)
        for key, address in self._addresses.items():
            self._hub.access.check_exposure(key, address)
        self._indexer = Indexer(config, self._monitor)
        if self._indexer.pipeline is not None:
            self._hub.writer = "its own pipeline"
        self._observe_commit: Callable[[float], None] | None = None

    async def serve(self, stopping: asyncio.Event) -> None:
        """Until `stopping` is set; queued blocks are committed and answered first."""
        _allow_many_sockets()
        document, backoff = self._config.document, Backoff()
        options = checked_options(
            self._indexer.stores,
            document.path,
            document.shards,
            document.placement,
            document.undo_blocks,
            document.memory_bytes,
        )
        async with AsyncExitStack() as stack:
            listen = await stack.enter_async_context(self._listeners())
            stack.enter_context(self._monitor.report.collecting())
            if document.http is not None:
                stack.enter_context(self._monitor.ticking())
            if self._rebuilds and options.folder is not None and holds_state(options.folder):
                self._old_state = stack.enter_context(closing(OldState(options.folder)))
                rebuild = self._indexer.rebuild(options.folder, document.memory_bytes)
                with self._monitor.rebuilding():
                    await self._rebuild(rebuild, self._old_state, listen, stopping)
            while not stopping.is_set():
                try:
                    async with owned(running(options, self._observe_commit)) as database:
                        await self._serve_database(database, listen, stopping)
                except UnavailableError as error:
                    if document.path is None or not listen.started:
                        raise  # there is nothing to recover from, or it never worked
                    self._hub.recoveries += 1
                    self._monitor.lost(error)
                    log.error("recovering from disk", reason=str(error), retry_seconds=backoff.next_seconds())
                    await backoff.wait(stopping)
            await self._hub.dismiss(_stopping_error())
            await self._hub.see_off()
        log.info("stopped")

    async def _rebuild(
        self, rebuild: Rebuild, old: OldState, listen: "_Listening", stopping: asyncio.Event
    ) -> None:
        """The old state is served from now until the new one has opened."""
        backoff = Backoff()
        if any(rebuild.work_for(old.engine)):
            await self._start_serving(await old.served(), listen)
        while not stopping.is_set():
            try:
                await rebuild.carry_out_unless(stopping)
                return
            except UnavailableError as error:
                if not listen.started:
                    raise
                self._monitor.paused(error)
                log.error("rebuilding paused", reason=str(error), retry_seconds=backoff.next_seconds())
                await backoff.wait(stopping)

    async def _start_serving(self, database: Running, listen: "_Listening") -> None:
        event = "serving" if not listen.started else "switched" if self._hub.database else "recovered"
        self._hub.switch_to(database)
        await listen.start()
        head, shards = database.engine.published.head, database.engine.layout.shards
        log.info(event, head=head and head.number, shards=shards, **listen.addresses)

    async def _serve_database(self, database: Running, listen: "_Listening", stopping: asyncio.Event) -> None:
        engine, hub, db = database.engine, self._hub, Database(database.engine)
        if self._indexer.source is not None:
            await self._indexer.source.settle_changes(db, self._accepts_changes)
        await self._start_serving(database, listen)
        if self._old_state is not None:
            self._old_state.close_soon()
        leaving = asyncio.Event()
        indexing = asyncio.create_task(self._indexer.keep_up(db, leaving))
        ends = [asyncio.create_task(hub.push_heads(engine)), asyncio.create_task(stopping.wait())]
        try:
            await asyncio.wait([indexing, *ends], return_when=asyncio.FIRST_COMPLETED)
            if indexing.done() and indexing.exception() is None:  # its source is finite
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await hub.dismiss(engine.status.stopped or _stopping_error())
            leaving.set()  # after the clients' last blocks, which the sinks are owed
            for task in ends:
                task.cancel()
            await indexing
        engine.status.check()

    @asynccontextmanager
    async def _listeners(self) -> AsyncIterator["_Listening"]:
        """Bound at once, so that a taken port is reported before a long recovery."""
        async with AsyncExitStack() as stack:
            sockets = {
                key: stack.enter_context(bound(self._config, key, address))
                for key, address in self._addresses.items()
            }
            http = None
            if "http.listen" in sockets:
                try:
                    from shardstore._node.http.server import HttpServer
                except ImportError as error:
                    raise self._config.mistake(
                        "http",
                        f"{error.name} is missing. Run `pip install starlette uvicorn prometheus-client`.",
                    ) from None
                http = HttpServer(self._hub)
                self._observe_commit = http.metrics.observe_commit

            async def start() -> None:
                tls = self._hub.access.tls
                server = await asyncio.get_running_loop().create_server(
                    lambda: Session(self._hub),
                    sock=sockets["listen"][0],
                    backlog=1024,
                    ssl=tls,
                    ssl_handshake_timeout=HELLO_SECONDS if tls else None,
                )
                stack.callback(server.close)
                if http is not None:
                    await stack.enter_async_context(http.serving(sockets["http.listen"][0]))

            yield _Listening(start, {key.partition(".")[0]: str(found[1]) for key, found in sockets.items()})


class _Listening:
    """Connections are taken only once the database has opened, and from then on."""

    def __init__(self, start: Callable[[], Awaitable[None]], addresses: dict[str, str]) -> None:
        self.addresses = addresses
        self.started = False
        self._start = start

    async def start(self) -> None:
        if not self.started:
            self.started = True
            await self._start()


def _stopping_error() -> UnavailableError:
    return UnavailableError("the node is stopping. Connect again later.")


def _allow_many_sockets() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < 8192:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (8192 if hard < 0 else min(8192, hard), hard))
