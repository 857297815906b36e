"""Bounded waits for a condition. A sleep anywhere else in the tests is part of what is tested."""

import asyncio
import inspect
import time

SECONDS_MAX = 60


def _pauses(condition):
    """Short at first, since most conditions soon hold."""
    deadline, pause = time.monotonic() + SECONDS_MAX, 0.001
    while time.monotonic() < deadline:
        yield pause
        pause = min(0.01, pause * 1.5)
    raise AssertionError(f"{condition.__qualname__} did not hold within {SECONDS_MAX} s")


def wait_until(condition):
    """The condition's first true result. It blocks, and so stops an event loop too."""
    pauses = _pauses(condition)
    while not (result := condition()):
        time.sleep(next(pauses))
    return result


async def until(condition):
    """The condition's first true result, which is awaited if it can be."""
    pauses = _pauses(condition)
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        await asyncio.sleep(next(pauses))


async def turn():
    """One turn of the event loop, in which each new task runs up to its first wait."""
    await asyncio.sleep(0)
