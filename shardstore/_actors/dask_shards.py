"""The placement that spreads shards over a Dask cluster, as actors."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio

from shardstore._actors.mailbox import Mailbox, OnLost, QueueMailbox
from shardstore._actors.shard_host import ShardHost
from shardstore._core.codec import pack, unpack
from shardstore._core.schema import Schema
from shardstore.errors import UnavailableError

_WORKER_WAIT_SECONDS = 30
_WATCH_SECONDS = 0.1


class DaskMailbox(QueueMailbox):
    """An actor call takes milliseconds, so each carries all the messages that wait."""

    def __init__(self, number: int, on_lost: OnLost, client: Any, worker: str) -> None:
        super().__init__(number, on_lost)
        self._client = client
        self._worker = worker
        self.future = client.submit(ShardHost, actor=True, pure=False, workers=[worker])

    async def _serve(self) -> None:
        with self._client.as_current():  # an actor binds itself to the current client, not to its future's
            actor = await self.future
            calls = 0
            while True:
                await self._arrival
                self._arrival = self._loop.create_future()
                messages = [pack(message) for message in self._messages]
                self._messages.clear()
                for reply in await actor.answer_all(calls, messages):
                    self._deliver(unpack(bytes(reply)))
                calls += 1

    async def watch(self) -> None:
        """A call to a dead worker can hang until a time-out, and an idle shard makes none."""
        was_running = False
        while self.future.status == "finished" or (self.future.status == "pending" and not was_running):
            was_running = self.future.status == "finished"
            await asyncio.sleep(_WATCH_SECONDS)
        self._lose(f"was lost with its Dask worker {self._worker}")


async def worker_addresses(client: Any) -> dict[str, int]:
    """Each worker's address, with its number of threads."""
    try:
        await client.wait_for_workers(1, timeout=_WORKER_WAIT_SECONDS)
        return dict(sorted((await client.nthreads()).items()))
    except (OSError, RuntimeError, AttributeError) as error:  # the last from a client that is closed
        raise UnavailableError(f"the Dask cluster has no worker to use ({error}). Start one.") from error


@asynccontextmanager
async def dask_shards(
    client: Any, schemas: list[Schema], count: int, on_lost: OnLost
) -> AsyncIterator[list[Mailbox]]:
    workers = list(await worker_addresses(client))
    mailboxes = [
        DaskMailbox(number, on_lost, client, workers[number % len(workers)]) for number in range(count)
    ]
    try:
        async with anyio.create_task_group() as tasks:
            for mailbox in mailboxes:
                tasks.start_soon(mailbox.run)
                tasks.start_soon(mailbox.watch)
            yield list(mailboxes)
            tasks.cancel_scope.cancel()
    finally:
        if client.status == "running":  # releasing is not enough while a traceback still holds an actor
            await client.cancel([mailbox.future for mailbox in mailboxes], force=True)
