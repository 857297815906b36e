"""Where runs of blocks are worked on: in child processes, or on a Dask cluster."""

import asyncio
import pickle
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Protocol

import anyio
from anyio.abc import TaskGroup

from shardstore._actors.remote.dask_shards import worker_addresses
from shardstore._pipeline.worker import work
from shardstore._system.child import ChildConnection, child_process
from shardstore._system.log import logger
from shardstore.errors import InputError, UnavailableError

_TRIES = 3

# The arguments of `work`.
Task = tuple[bytes, bytes, bool]


class WorkerLost(Exception):
    """A run ended each worker that it was given to."""


class Pool(Protocol):
    size: int
    run_seconds: float  # how long a run should take, to be worth its round trip

    async def work(self, task: Task) -> bytes: ...


class _Child:
    def __init__(self) -> None:
        self.replies: deque[asyncio.Future[bytes | bool]] = deque()
        self.started = asyncio.Event()
        self.ended = asyncio.Event()
        self.connection = ChildConnection(self._on_frame, self.end)

    async def keep(self) -> None:
        try:
            async with child_process("shardstore._pipeline.worker_main", self.connection):
                self.started.set()
                await self.ended.wait()
        except OSError as error:
            raise UnavailableError(f"a worker process cannot start: {error}. Use fewer workers.") from error

    def end(self) -> None:
        """Each run gets whether it was the one being worked on."""
        self.ended.set()
        for at, reply in enumerate(self.replies):
            if not reply.done():
                reply.set_result(at == 0)

    def _on_frame(self, frame: bytes) -> None:
        if not (reply := self.replies.popleft()).done():
            reply.set_result(frame)


class _ProcessPool:
    run_seconds = 0.04

    def __init__(self, tasks: TaskGroup, size: int) -> None:
        self.size = size
        self._tasks = tasks
        self.children = [self._start() for _ in range(size)]

    def _start(self) -> _Child:
        child = _Child()
        self._tasks.start_soon(child.keep)
        return child

    async def work(self, task: Task) -> bytes:
        deaths = 0
        while deaths < _TRIES:
            self.children = [self._start() if child.ended.is_set() else child for child in self.children]
            for child in self.children:
                await child.started.wait()
            child = min(self.children, key=lambda child: len(child.replies))
            if child.ended.is_set() or not child.started.is_set():
                continue
            reply: asyncio.Future[bytes | bool] = asyncio.get_running_loop().create_future()
            child.replies.append(reply)
            child.connection.send_frame(pickle.dumps(task))
            if isinstance(answer := await reply, bytes):
                return answer
            if answer:
                deaths += 1
                logger(__name__).warning("a worker died; its blocks are redone", pid=child.connection.pid)
        raise WorkerLost


class _DaskPool:
    run_seconds = 0.25

    def __init__(self, client: Any, size: int) -> None:
        self.size = size
        self._client = client

    async def work(self, task: Task) -> bytes:
        from distributed import KilledWorker

        future = self._client.submit(work, *task, pure=False)
        try:
            return bytes(await future)  # Dask itself redoes the task of a lost worker
        except KilledWorker:
            raise WorkerLost from None
        except ImportError as error:
            raise InputError(
                f"a Dask worker lacks shardstore ({error}). Install it on every worker."
            ) from None
        except Exception as error:
            raise UnavailableError(f"the Dask cluster failed: {error!r}. Check it, and run again.") from error
        finally:
            future.release()


@asynccontextmanager
async def pool_of(workers: Any) -> AsyncIterator[Pool]:
    if not isinstance(workers, int):
        yield _DaskPool(workers, sum((await worker_addresses(workers)).values()))
        return
    async with anyio.create_task_group() as tasks:
        yield _ProcessPool(tasks, workers)
        tasks.cancel_scope.cancel()
