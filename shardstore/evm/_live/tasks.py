"""Concurrent requests, none of which outlives its caller."""

import asyncio
from collections.abc import Collection, Coroutine, Iterable
from typing import Any, TypeVar

import anyio

T = TypeVar("T")


async def together(steps: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """The results in order. The first failure ends the other steps, and is raised bare."""
    steps = list(steps)
    if len(steps) < 2:
        return [await step for step in steps]
    tasks = [asyncio.create_task(step) for step in steps]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await end(tasks)


async def end(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancels the tasks and waits for them, even if the caller is cancelled meanwhile."""
    interruption = None
    with anyio.CancelScope(shield=True):
        # A cancellation that meets one of httpx's own, as it connects, can be lost. So it is repeated.
        while running := [task for task in tasks if task.cancel()]:
            try:
                await asyncio.wait(running, timeout=0.1)
            except asyncio.CancelledError as error:
                interruption = error
    for task in tasks:
        if not task.cancelled():
            task.exception()
    if interruption:
        raise interruption
