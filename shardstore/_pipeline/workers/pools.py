"""Where workers live: in child processes, or on a Dask cluster."""

import asyncio
import itertools
import math
import os
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

import anyio

from shardstore._actors.remote.dask_shards import until_lost, worker_addresses
from shardstore._pipeline.workers.worker import DaskWorker
from shardstore._system.child import ChildConnection, child_process
from shardstore.errors import InputError, UnavailableError

Send = Callable[[bytes], None]

_TAKING_SECONDS = 1.0


class Pool(Protocol):
    cores: float  # that the workers share with their parent
    run_seconds: float  # how long a stage should take over a run of blocks, to be worth the round trip
    resting_seconds: float  # while workers start, the parent rests and works for this long in turn

    @property
    def size(self) -> int | None:
        """The number of workers, if that is known before they start."""

    async def places(self) -> list[str]:
        """One for each worker that it can have now."""

    async def keep(self, place: str, on_start: Callable[[Send], None], on_frame: Send) -> None:
        """Starts a worker, and returns once that is lost. Cancelling it ends the worker."""


def pool_of(workers: object) -> Pool:
    return _Processes(workers) if isinstance(workers, int) else _Dask(workers)


class _Processes:
    run_seconds = 0.025
    resting_seconds = 0.0

    def __init__(self, count: int) -> None:
        self.cores: float = (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        )
        self.size = count

    async def places(self) -> list[str]:
        return [str(number) for number in range(self.size)]

    async def keep(self, place: str, on_start: Callable[[Send], None], on_frame: Send) -> None:
        ended = asyncio.Event()
        connection = ChildConnection(on_frame, ended.set)
        try:
            async with child_process("shardstore._pipeline.workers.worker_main", connection):
                on_start(connection.send_frame)
                await ended.wait()
        except OSError as error:
            raise UnavailableError(f"a worker process cannot start: {error}. Use fewer workers.") from error


class _Dask:
    size = None
    cores = math.inf
    run_seconds = 0.15
    resting_seconds = 0.02  # the client needs hundreds of turns of the loop, and a local scheduler the GIL

    def __init__(self, client: Any) -> None:
        self._client = client

    async def places(self) -> list[str]:
        return list(await worker_addresses(self._client))

    async def keep(self, place: str, on_start: Callable[[Send], None], on_frame: Send) -> None:
        client, unsent = self._client, asyncio.Queue[bytes]()
        future = client.submit(DaskWorker, actor=True, pure=False, workers=[place], allow_other_workers=True)

        async def give(actor: Any) -> None:
            for call in itertools.count():
                frames = [await unsent.get()]
                await actor.give(call, frames + [unsent.get_nowait() for _ in range(unsent.qsize())])

        async def take(actor: Any) -> None:
            for call in itertools.count():
                for frame in await actor.take(call, _TAKING_SECONDS):
                    on_frame(bytes(frame))

        try:
            with client.as_current():  # an actor binds itself to the current client, not its future's
                actor = await future
                on_start(unsent.put_nowait)
                await _until_one_ends(give(actor), take(actor), until_lost(future))
        except ImportError as error:
            raise InputError(
                f"a Dask worker lacks shardstore ({error}). Install it on every worker."
            ) from None
        except Exception:
            return  # Dask has many ways to say that a worker is gone
        finally:
            if client.status == "running":  # releasing is not enough while a traceback still holds an actor
                with anyio.CancelScope(shield=True):
                    await client.cancel([future], force=True)


async def _until_one_ends(*works: Coroutine[Any, Any, None]) -> None:
    async def end_with(work: Coroutine[Any, Any, None]) -> None:
        await work
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        for work in works:
            tasks.start_soon(end_with, work)
