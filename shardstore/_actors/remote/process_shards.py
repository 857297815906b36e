"""The placement that gives each shard a process."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from shardstore._actors.interfaces import Shards
from shardstore._actors.remote.mailbox import Mailbox
from shardstore._actors.remote.shard_host import ShardHost
from shardstore._actors.remote.starting import remote_shards
from shardstore._actors.status import Status
from shardstore._core.schema import Schema
from shardstore._system.child import ChildConnection, child_process

if TYPE_CHECKING:
    from shardstore._actors.durable.backing import Backing


class ProcessMailbox(Mailbox):
    def __init__(self, number: int, status: Status) -> None:
        super().__init__(number, status)
        self.connection = ChildConnection(self._deliver, self._on_end)

    def _transmit(self, message: bytes) -> None:
        self.connection.send_frame(message)

    def _on_end(self) -> None:
        self._lose(f"(process {self.connection.pid}) {self.connection.fate}")


@asynccontextmanager
async def process_shards(
    schemas: list[Schema], count: int, status: Status, backing: "Backing | None"
) -> AsyncIterator[Shards]:
    mailboxes = [ProcessMailbox(number, status) for number in range(count)]
    async with AsyncExitStack() as stack:
        for mailbox in mailboxes:
            await stack.enter_async_context(child_process(ShardHost.__module__, mailbox.connection))
        yield await stack.enter_async_context(remote_shards(schemas, list(mailboxes), status, backing, True))
