"""Runs the routes under uvicorn, inside the node's own loop and under its limits."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from shardstore._node.http.metrics import Metrics
from shardstore._node.http.routes import application
from shardstore._node.hub import Hub
from shardstore._node.session import HELLO_SECONDS

# A scan's prefix, start and stop may each be a key of 32 KiB, which percent-encoding triples.
_REQUEST_HEAD_BYTES_MAX = 320 << 10


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # signals are the node's


def _watched_protocol(stalled_seconds: float) -> type[H11Protocol]:
    class Watched(H11Protocol):
        """uvicorn waits for ever for a request's headers, and for a peer to read its response."""

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._watch(None)

        def connection_lost(self, exc: Exception | None) -> None:
            self._watcher.cancel()
            super().connection_lost(exc)

        def _watch(self, before: tuple[Any, ...] | None) -> None:
            answering = self.cycle is not None and not self.cycle.response_complete
            now = (self.cycle, answering, self.transport.get_write_buffer_size())
            if now == before and (not answering or self.flow.write_paused):
                self.transport.abort()
            seconds = stalled_seconds if answering else min(stalled_seconds, HELLO_SECONDS)
            self._watcher = self.loop.call_later(seconds, self._watch, now)

    return Watched


class HttpServer:
    def __init__(self, hub: Hub) -> None:
        self.metrics = Metrics(hub)
        config = uvicorn.Config(
            application(hub, self.metrics),
            http=_watched_protocol(hub.limits.idle_seconds),
            h11_max_incomplete_event_size=_REQUEST_HEAD_BYTES_MAX,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            limit_concurrency=hub.limits.connections + 1,
            timeout_graceful_shutdown=2,
        )
        config.load()
        config.ssl = hub.access.tls
        self._server = _Server(config)

    @asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        listener.listen()
        task = asyncio.create_task(self._server.serve([listener]))
        try:
            yield
        finally:
            self._server.should_exit = True
            await task
