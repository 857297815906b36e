"""What all of a node's connections share."""

import asyncio
from typing import Protocol

from shardstore._actors.engine import Engine
from shardstore._actors.startup import Running
from shardstore._node.access import Access
from shardstore._node.config import Limits
from shardstore._node.health.monitor import Monitor
from shardstore._system.wakeup import Wakeup
from shardstore.errors import ShardstoreError, UnavailableError

_HEAD_PUSH_SECONDS = 0.02


class Peer(Protocol):
    def push_head(self) -> None: ...

    def end(self, error: ShardstoreError) -> None: ...

    async def finish_writes(self) -> None: ...


class Hub:
    def __init__(self, access: Access, limits: Limits, monitor: Monitor) -> None:
        self.access = access
        self.limits = limits
        self.monitor = monitor
        self.database: Running | None = None
        self.peers: set[Peer] = set()
        self.strangers: dict[Peer, None] = {}  # that have not said hello, oldest first
        self.departing: set[Peer] = set()  # that were told why they must go, and have not yet closed
        self.departed = Wakeup()
        self.tasks: set[asyncio.Task[None]] = set()
        self.writer: str | None = None  # in words
        self.writer_is_leaving = False
        self.writer_left = Wakeup()
        self.recoveries = 0

    def serving(self) -> Running:
        if self.database is None or self.database.engine.status.stopped is not None:
            raise UnavailableError("the node is starting, recovering or stopping. Try again shortly.")
        return self.database

    async def push_heads(self, engine: Engine) -> None:
        """Keeps `db.head` fresh on idle clients. Returns when the database stops."""
        pushed = engine.published.seq
        while engine.status.stopped is None:
            if pushed == engine.published.seq:
                await engine.status.progress.wait()
                continue
            pushed = engine.published.seq
            for peer in self.peers:
                peer.push_head()
            await asyncio.sleep(_HEAD_PUSH_SECONDS)

    def switch_to(self, database: Running) -> None:
        """With no moment between the two. Clients of the one before know its stores, so they must go."""
        self.database = database
        self.monitor.opened(database)
        for peer in list(self.peers):
            peer.end(UnavailableError("the node has rebuilt its state. Connect again."))

    async def dismiss(self, error: ShardstoreError) -> None:
        """Answer the writes that were received, then end every connection."""
        self.database = None
        for peer in list(self.peers):
            await peer.finish_writes()
        for peer in [*self.peers, *self.strangers]:
            peer.end(error)
        if self.tasks:
            await asyncio.wait(self.tasks)

    async def see_off(self) -> None:
        """Before the process ends, which would reset the connections and lose their last answers."""
        for peer in list(self.departing):
            while peer in self.departing:
                await self.departed.wait()
