"""Bounded waits for a condition. A sleep anywhere else in the tests is part of what is tested."""

import asyncio
import inspect
import time

SECONDS_MAX = 30


def _pauses(condition, seconds):
    """Short at first, since most conditions soon hold."""
    deadline, pause = time.monotonic() + seconds, 0.001
    while time.monotonic() < deadline:
        yield pause
        pause = min(0.01, pause * 1.5)
    raise AssertionError(f"{condition.__qualname__} did not hold within {seconds} s")


def wait_until(condition, seconds=SECONDS_MAX):
    """The condition's first true result. It blocks, and so stops an event loop too."""
    pauses = _pauses(condition, seconds)
    while not (result := condition()):
        time.sleep(next(pauses))
    return result


async def until(condition, seconds=SECONDS_MAX):
    """The condition's first true result, which is awaited if it can be."""
    pauses = _pauses(condition, seconds)
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        await asyncio.sleep(next(pauses))


async def turn():
    """One turn of the event loop, in which each new task runs up to its first wait."""
    await asyncio.sleep(0)


async def until_idle():
    """Until no task can go on without a socket, a thread or a timer. It needs asyncio's own loop."""
    async with asyncio.timeout(SECONDS_MAX):
        await turn()
        while asyncio.get_running_loop()._ready:
            await turn()
