"""The command line's event loop and signals."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def run_async(main: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


class Interruption:
    """The first Ctrl-C or SIGTERM asks to stop. A second ends the process at once, which state survives."""

    def __init__(self) -> None:
        self.signal = 0
        self.stopping = asyncio.Event()
        self._callbacks: list[Callable[[], object]] = [self.stopping.set]
        self._loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(
                number, self._on_signal
            )  # not the loop's, which a stuck handler would keep from running

    def then(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)
        if self.signal:
            callback()

    def _on_signal(self, number: int, frame: object) -> None:
        if self.signal or self._loop.is_closed():
            os._exit(128 + number)
        self.signal = number
        for callback in self._callbacks:
            self._loop.call_soon_threadsafe(callback)
