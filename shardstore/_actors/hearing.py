"""Who has heard that queued blocks were lost. Only they may write past the gap."""

import asyncio
from contextvars import ContextVar
from typing import Any

from shardstore._core.blocks.queue import Loss

Losses = ContextVar[tuple[Loss, ...]]

# A task inherits these from the one that starts it, so a supervisor can drain and then start a new writer.
_drained: Losses = ContextVar("losses that a drain raised here", default=())
_refused: Losses = ContextVar("losses that a block raised here", default=())
_LOSSES_REMEMBERED = 8  # one for each database that a task writes
_WAY_OUT = "Another task has drained this error. To go on, await db.drain() in the task that writes."


def has_heard(loss: Loss) -> bool:
    return loss in _drained.get()


def may_write(loss: Loss, number: int) -> bool:
    """Whether this task may enter that block. If not, it counts as a writer that must still drain."""
    if has_heard(loss) or (loss.is_drained and number <= loss.number):
        return True
    if loss.is_drained and _WAY_OUT not in getattr(loss.error, "__notes__", ()):
        loss.error.add_note(_WAY_OUT)
    loss.was_refused = True
    loss.writers.add(asyncio.current_task())
    _remember(_refused, loss)
    return False


def is_over_by_writing(loss: Loss) -> bool:
    """This task goes on, as it may. The loss stays for any other writer that is still running."""
    _remember(_drained, loss)
    loss.writers = {writer for writer in _running_writers(loss) if writer is not asyncio.current_task()}
    return not loss.writers


def is_over_by_draining(loss: Loss) -> bool:
    """It is if this task is the writer, or stands in for one that has had the error from a block."""
    loss.is_drained = True
    _remember(_drained, loss)
    task, writers = asyncio.current_task(), _running_writers(loss)
    if loss in _refused.get() or (loss.was_refused and not writers):
        return True
    return any(writer is task or _is_timing(writer, task) for writer in writers)


def _running_writers(loss: Loss) -> list[Any]:
    return [writer for writer in loss.writers if isinstance(writer, asyncio.Future) and not writer.done()]


def _remember(losses: Losses, loss: Loss) -> None:
    if loss not in losses.get():
        losses.set((loss, *losses.get()[: _LOSSES_REMEMBERED - 1]))


def _is_timing(writer: Any, task: object) -> bool:
    """Before Python 3.12, `asyncio.wait_for(db.drain())` runs the drain in a task of its own."""
    awaited = writer.get_coro()
    while (frame := getattr(awaited, "cr_frame", None)) is not None:
        if frame.f_code is asyncio.wait_for.__code__ and frame.f_locals.get("fut") is task:
            return True
        awaited = awaited.cr_await
    return False
