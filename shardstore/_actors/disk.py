"""A thread for the blocking work on one folder or set of files."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class DiskThread:
    """Calls run in order, so clean-up cannot overtake a write whose caller was cancelled."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="shardstore-disk")

    def run(self, function: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._executor, function, *arguments)

    async def iterate(self, items: Iterator[T]) -> AsyncGenerator[T]:
        while (item := await self.run(next, items, None)) is not None:
            yield item

    async def close(self, clean_up: Callable[[], None]) -> None:
        cleaned = self._executor.submit(clean_up)
        try:
            await asyncio.shield(asyncio.wrap_future(cleaned))
        finally:
            self._executor.shutdown()
