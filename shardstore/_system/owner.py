"""Runs an async context manager in a task of its own.

A task group that spanned the user's `async with` would wrap their exceptions in groups, turn an actor's
crash into a cancellation of their code, and could not be left from another task, as fixtures do.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Generic, TypeVar

import anyio

from shardstore.errors import ShardstoreError

T = TypeVar("T")

_GRACE_SECONDS = 10


def sole_exception(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


async def outlast(task: "asyncio.Task[object]") -> None:
    """Wait until `task` has ended. If the caller is cancelled, the task has a grace period to end first."""
    cancelled: asyncio.CancelledError | None = None
    with anyio.CancelScope(shield=True):
        while not task.done():
            try:
                await asyncio.wait([task], timeout=_GRACE_SECONDS if cancelled else None)
            except asyncio.CancelledError as error:
                cancelled = error
            else:
                task.cancel()
    if cancelled:
        raise cancelled


class Owner(Generic[T]):
    def __init__(self, manager: AbstractAsyncContextManager[T]) -> None:
        self._manager = manager
        self._leave = asyncio.Event()
        self._error: BaseException | None = None

    async def start(self) -> T:
        ready: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._own(ready), name="shardstore")
        try:
            return await ready
        except BaseException:
            if self._error is None:
                self.task.cancel()
            await outlast(self.task)
            raise

    async def stop(self) -> None:
        """Raises what leaving the context manager raised."""
        self._leave.set()
        await outlast(self.task)
        if self._error is not None:
            raise self._error

    async def _own(self, ready: "asyncio.Future[T]") -> None:
        try:
            async with self._manager as value:
                if not ready.done():
                    ready.set_result(value)
                await self._leave.wait()
        except Exception as error:
            self._error = sole_exception(error)
            if not ready.done():
                ready.set_exception(self._error)
        finally:
            ready.cancel()


@asynccontextmanager
async def owned(manager: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
    owner = Owner(manager)
    value = await owner.start()
    try:
        yield value
    except BaseException as error:
        await stop_after(owner, error)
        raise
    await owner.stop()


async def stop_after(owner: Owner[T], error: BaseException | None) -> None:
    """The caller's own exception comes out as itself, with any later one as a note."""
    try:
        await owner.stop()
    except ShardstoreError as late:
        if error is None:
            raise
        if late is not error:
            error.add_note(f"While closing the database: {late}")
