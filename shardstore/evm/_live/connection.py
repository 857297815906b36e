"""What a source and its handlers' `chain` share: the nodes, their rate limits, the cache and lookups."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import anyio
import httpx

from shardstore import Clock
from shardstore.evm._live.block_audit import Doubts
from shardstore.evm._live.cache import Cache
from shardstore.evm._live.endpoint import Endpoint
from shardstore.evm._live.http_client import HttpClient
from shardstore.evm._live.node import Node
from shardstore.evm._live.pool import NODE_FAILURES, Pool
from shardstore.evm._live.rpc import Manners
from shardstore.evm._live.transactions import Transactions

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Access:
    endpoints: Sequence[Endpoint]
    manners: Manners
    cache: Path | None


class Connection:
    def __init__(self, access: Access, client: httpx.AsyncClient) -> None:
        self.doubts = Doubts()
        self.pool = Pool(access.endpoints, client, access.manners, self.doubts)
        self.cache = Cache(access.cache)
        self.transactions = Transactions(self.cache)

    async def advance_cache(self, node: Node, head: Clock | None = None) -> None:
        """Looks for a new final block if that is due."""
        if self.cache.is_due(node, head.number if head else None):
            identity = await self.pool.identity(node)
            await self.cache.advance(node, identity, head or (await node.headers.latest()).clock)

    async def with_any_node(self, step: Callable[[Node], Awaitable[T]]) -> T:
        failures = 0
        while True:
            node = await self.pool.ready()
            try:
                await self.pool.admit(node)
                return await step(node)
            except NODE_FAILURES as caught:
                failure = caught
            failures += 1
            await self.pool.outlast(node, failure, failures)


class SharedConnection:
    """A connection that is open while anyone uses it."""

    def __init__(self, access: Access) -> None:
        self.access = access
        self._users = 0
        self._open: tuple[Connection, AsyncExitStack] | None = None

    @asynccontextmanager
    async def use(self) -> AsyncIterator[Connection]:
        connection, stack = self._open = self._open or self._connect()
        self._users += 1
        try:
            yield connection
        finally:
            self._users -= 1
            if not self._users:
                self._open = None
                # An anyio scope that is cancelled would also cancel every await of the cleanup.
                with anyio.CancelScope(shield=True):
                    await stack.aclose()

    def _connect(self) -> tuple[Connection, AsyncExitStack]:
        is_secure = any(endpoint.is_secure for endpoint in self.access.endpoints)
        client = HttpClient(is_secure, self.access.manners.concurrency * len(self.access.endpoints))
        connection, stack = Connection(self.access, client), AsyncExitStack()
        for part in (client, connection.cache, connection.pool):
            stack.push_async_callback(part.aclose)
        return connection, stack
