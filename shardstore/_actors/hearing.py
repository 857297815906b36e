"""Who has heard that queued blocks were lost. Only they may write past the gap."""

import asyncio
from contextvars import ContextVar
from typing import Any

from shardstore._core.blocks.queue import Loss

# A task inherits this from the one that starts it, so a supervisor can drain and then start a new writer.
_heard: ContextVar[tuple[Loss, ...]] = ContextVar("shardstore losses", default=())
_LOSSES_REMEMBERED = 8  # one for each database that a task writes


def has_heard(loss: Loss) -> bool:
    return loss in _heard.get()


def note_heard(loss: Loss) -> bool:
    """Returns whether the current task is the writer of the lost blocks, or stands in for it."""
    loss.is_drained = True
    _heard.set((loss, *_heard.get()[: _LOSSES_REMEMBERED - 1]))
    task = asyncio.current_task()
    return any(writer is task or _is_timing(writer, task) for writer in loss.writers)


def _is_timing(writer: Any, task: object) -> bool:
    """Before Python 3.12, `asyncio.wait_for(db.drain())` runs the drain in a task of its own."""
    awaited = writer.get_coro()
    while (frame := getattr(awaited, "cr_frame", None)) is not None:
        if frame.f_code is asyncio.wait_for.__code__ and frame.f_locals.get("fut") is task:
            return True
        awaited = awaited.cr_await
    return False
