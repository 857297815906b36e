"""How the coordinator reaches a shard, and the placement that keeps shards in this process."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio

from shardstore._core.schema import Schema
from shardstore._core.shard import Shard
from shardstore.errors import UnavailableError

Message = tuple[Any, ...]
OnReply = Callable[[int, Any], None]  # with the shard's number
OnLost = Callable[[UnavailableError], None]


class Mailbox(ABC):
    """Delivers messages in order, and calls back with each reply in order.

    Sending never waits. A mailbox is bounded because its senders are: blocks by the sequencer's queue,
    reads and pins by `ShardReads`.
    """

    shard: Shard | None = None  # if it is in this process

    def __init__(self, number: int, on_lost: OnLost) -> None:
        self.number = number
        self._on_lost = on_lost
        self._repliers: deque[OnReply | None] = deque()

    @property
    def depth(self) -> int:
        return len(self._repliers)

    @abstractmethod
    def send(self, message: Message, on_reply: OnReply | None = None) -> None: ...

    def _deliver(self, reply: object) -> None:
        on_reply = self._repliers.popleft()
        if on_reply is not None:
            on_reply(self.number, reply)

    def _lose(self, reason: str, cause: BaseException | None = None) -> None:
        error = UnavailableError(
            f"shard {self.number} {reason}, so the database stopped. Open it again to recover from disk."
        )
        error.__cause__ = cause
        self._on_lost(error)


class QueueMailbox(Mailbox):
    """Messages wait for a task. A bare future wakes it: anyio's streams cost as much as a small block."""

    def __init__(self, number: int, on_lost: OnLost) -> None:
        super().__init__(number, on_lost)
        self._messages: deque[Message] = deque()
        self._loop = asyncio.get_running_loop()
        self._arrival: asyncio.Future[None] = self._loop.create_future()

    def send(self, message: Message, on_reply: OnReply | None = None) -> None:
        self._repliers.append(on_reply)
        self._messages.append(message)
        if not self._arrival.done():
            self._arrival.set_result(None)

    async def run(self) -> None:
        try:
            await self._serve()
        except Exception as error:
            self._lose(f"failed ({error!r})", error)
        finally:
            self._lose("was cancelled")

    @abstractmethod
    async def _serve(self) -> None: ...


class TaskMailbox(QueueMailbox):
    def __init__(self, shard: Shard, on_lost: OnLost) -> None:
        super().__init__(shard.number, on_lost)
        self.shard = shard
        self._handle = shard.handle

    async def _serve(self) -> None:
        messages = self._messages
        while True:
            await self._arrival
            while messages:
                self._deliver(self._handle(messages.popleft()))
            self._arrival = self._loop.create_future()


@asynccontextmanager
async def task_shards(schemas: list[Schema], count: int, on_lost: OnLost) -> AsyncIterator[list[Mailbox]]:
    mailboxes = [TaskMailbox(Shard(schemas, number, count), on_lost) for number in range(count)]
    async with anyio.create_task_group() as tasks:
        for mailbox in mailboxes:
            tasks.start_soon(mailbox.run, name=f"shardstore shard {mailbox.number}")
        yield list(mailboxes)
        tasks.cancel_scope.cancel()
