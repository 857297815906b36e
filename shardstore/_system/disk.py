"""A thread for the blocking work on one folder or set of files."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from shardstore._system.wakeup import Wakeup

T = TypeVar("T")

_FIRST_LOAN_SECONDS = 0.001
_LOAN_SECONDS = 0.0001
_SECONDS_BETWEEN_LOANS = 0.001
_SECONDS_BETWEEN_LOANS_MAX = 0.016


class DiskThread:
    """Calls run in order, so clean-up cannot overtake a write whose caller was cancelled."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="shardstore-disk")

    def run(self, function: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._executor, function, *arguments)

    async def run_promptly(self, is_awaited: bool, function: Callable[..., T], *arguments: Any) -> T:
        """`run`, for a call that a busy event loop must not starve.

        A loop that turns quickly drops the GIL and takes it back before this thread can wake, so Python
        never forces a switch. So the loop lends the GIL, by blocking for a moment now and then. If
        someone is waiting already, the first loan is long enough for a whole sync on a fast disk.
        """
        loop, woken, ended = asyncio.get_running_loop(), Wakeup(), threading.Lock()
        ended.acquire()
        call = self._executor.submit(function, *arguments)
        call.add_done_callback(lambda _: ended.release())
        if not ended.acquire(timeout=_FIRST_LOAN_SECONDS if is_awaited else _LOAN_SECONDS):
            call.add_done_callback(lambda _: loop.call_soon_threadsafe(woken.fire))
            pause = _SECONDS_BETWEEN_LOANS
            while not call.done():
                timer, worked = loop.call_later(pause, woken.fire), time.thread_time()
                try:
                    await woken.wait()
                finally:
                    timer.cancel()
                if time.thread_time() - worked < pause / 4:  # an idle loop starves nobody, and should rest
                    pause = min(pause * 4, _SECONDS_BETWEEN_LOANS_MAX)
                else:
                    pause = _SECONDS_BETWEEN_LOANS
                    ended.acquire(timeout=_LOAN_SECONDS)
        return call.result()

    async def iterate(self, items: Iterator[T]) -> AsyncGenerator[T]:
        while (item := await self.run(next, items, None)) is not None:
            yield item

    async def close(self, clean_up: Callable[[], object] = bool) -> None:
        cleaned = self._executor.submit(clean_up)
        try:
            await asyncio.shield(asyncio.wrap_future(cleaned))
        finally:
            self._executor.shutdown()
