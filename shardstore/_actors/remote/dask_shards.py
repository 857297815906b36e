"""The placement that spreads shards over a Dask cluster, as actors."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import anyio

from shardstore._actors.interfaces import Shards
from shardstore._actors.remote.mailbox import Mailbox
from shardstore._actors.remote.shard_host import ShardHost
from shardstore._actors.remote.starting import remote_shards
from shardstore._actors.status import Status
from shardstore._core.schema import Schema
from shardstore.errors import UnavailableError

if TYPE_CHECKING:
    from shardstore._actors.durable.backing import Backing

_WORKER_WAIT_SECONDS = 30
_WATCH_SECONDS = 0.1


class DaskMailbox(Mailbox):
    """An actor call takes milliseconds, so each carries all the messages that wait."""

    def __init__(self, number: int, status: Status, client: Any, worker: str) -> None:
        super().__init__(number, status)
        self._client = client
        self._worker = worker
        self._messages: list[bytes] = []
        self._arrival = asyncio.Event()
        self.future = client.submit(ShardHost, actor=True, pure=False, workers=[worker])

    def _transmit(self, message: bytes) -> None:
        self._messages.append(message)
        self._arrival.set()

    async def serve(self) -> None:
        try:
            with self._client.as_current():  # an actor binds itself to the current client, not its future's
                actor = await self.future
                for call in itertools.count():
                    await self._arrival.wait()
                    self._arrival.clear()
                    messages, self._messages = self._messages, []
                    for reply in await actor.answer_all(call, messages):
                        self._deliver(bytes(reply))
        except Exception as error:
            self._lose(f"failed ({error!r})", error)
        finally:
            self._lose("was cancelled")

    async def watch_worker(self) -> None:
        await until_lost(self.future)
        self._lose(f"was lost with its Dask worker {self._worker}")


async def until_lost(actors_future: Any) -> None:
    """A call to a dead worker can hang until a time-out."""
    was_running = False
    while actors_future.status == "finished" or (actors_future.status == "pending" and not was_running):
        was_running = actors_future.status == "finished"
        await asyncio.sleep(_WATCH_SECONDS)


async def worker_addresses(client: Any) -> dict[str, int]:
    """Each worker's address, with its number of threads."""
    try:
        await client.wait_for_workers(1, timeout=_WORKER_WAIT_SECONDS)
        return dict(sorted((await client.nthreads()).items()))
    except (OSError, RuntimeError, AttributeError) as error:  # the last from a client that is closed
        raise UnavailableError(f"the Dask cluster has no worker to use ({error}). Start one.") from error


@asynccontextmanager
async def dask_shards(
    client: Any, schemas: list[Schema], count: int, status: Status, backing: "Backing | None"
) -> AsyncIterator[Shards]:
    workers = list(await worker_addresses(client))
    mailboxes = [
        DaskMailbox(number, status, client, workers[number % len(workers)]) for number in range(count)
    ]
    try:
        async with anyio.create_task_group() as tasks:
            for mailbox in mailboxes:
                tasks.start_soon(mailbox.serve)
                tasks.start_soon(mailbox.watch_worker)
            async with remote_shards(schemas, list(mailboxes), status, backing, False) as shards:
                yield shards
            tasks.cancel_scope.cancel()
    finally:
        if client.status == "running":  # releasing is not enough while a traceback still holds an actor
            await client.cancel([mailbox.future for mailbox in mailboxes], force=True)
