"""The placement that gives each shard a process."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from shardstore._actors.child import ChildConnection, child_process
from shardstore._actors.mailbox import Mailbox, Message, OnLost, OnReply
from shardstore._actors.shard_host import ShardHost
from shardstore._core.codec import pack, unpack
from shardstore._core.schema import Schema


class ProcessMailbox(Mailbox):
    def __init__(self, number: int, on_lost: OnLost) -> None:
        super().__init__(number, on_lost)
        self.connection = ChildConnection(self._on_frame, self._on_end)

    def send(self, message: Message, on_reply: OnReply | None = None) -> None:
        self._repliers.append(on_reply)
        self.connection.send_frame(pack(message))

    def _on_frame(self, frame: bytes) -> None:
        try:
            self._deliver(unpack(frame))
        except Exception as error:
            self._lose(f"gave a reply that could not be handled ({error!r})", error)

    def _on_end(self) -> None:
        self._lose(f"(process {self.connection.pid}) died")


@asynccontextmanager
async def process_shards(schemas: list[Schema], count: int, on_lost: OnLost) -> AsyncIterator[list[Mailbox]]:
    mailboxes = [ProcessMailbox(number, on_lost) for number in range(count)]
    async with AsyncExitStack() as stack:
        for mailbox in mailboxes:
            await stack.enter_async_context(child_process(ShardHost.__module__, mailbox.connection))
        yield list(mailboxes)
