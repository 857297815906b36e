"""Draws a plain iterable on a thread, since waiting for it must not keep the node from answering."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from typing import Any

import anyio

from shardstore._model.sources import FileSource

_FILE_BLOCKS_AHEAD = 16
_CLOSING_SECONDS = 1.0


async def in_thread(source: Iterable[Any]) -> AsyncGenerator[Any]:
    """Closing it does not wait long for a source that is itself waiting."""
    loop = asyncio.get_running_loop()
    # Each entry is a block in a tuple, an error, or `None` at the end.
    drawn: asyncio.Queue[tuple[Any] | BaseException | None] = asyncio.Queue()
    # Any source but our files may reuse its objects for the next block.
    room = threading.Semaphore(_FILE_BLOCKS_AHEAD - 1 if isinstance(source, FileSource) else 0)
    leaving = threading.Event()

    def hand_over(entry: tuple[Any] | BaseException | None) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(drawn.put_nowait, entry)

    def draw() -> None:
        try:
            blocks = iter(source)
            for block in blocks:
                hand_over((block,))
                room.acquire()
                if leaving.is_set():
                    getattr(blocks, "close", lambda: None)()
                    break
        except BaseException as error:
            hand_over(error)
        finally:
            hand_over(None)

    threading.Thread(target=draw, name="shardstore-source", daemon=True).start()
    has_ended = False
    try:
        while (entry := await drawn.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            yield entry[0]
            room.release()
        has_ended = True
    finally:
        leaving.set()
        room.release()
        with anyio.move_on_after(_CLOSING_SECONDS, shield=True):
            while not has_ended:
                has_ended = await drawn.get() is None
