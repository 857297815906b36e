"""Tracebacks of the user's code, without our frames or the event loop's."""

import asyncio
import contextlib
import os
import traceback

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MACHINERY = (_OURS, os.path.dirname(asyncio.__file__) + os.sep, contextlib.__file__, "<frozen ", "uvloop")
_CALLERS = {"run_modules", "call", "_imported"}  # our functions that call the user's


def _users_frames(stack: traceback.StackSummary) -> list[traceback.FrameSummary]:
    """What lies below our last call into the user's code, less what that in turn called of ours."""
    frames: list[traceback.FrameSummary] = []
    for frame in stack:
        if frame.filename.startswith(_OURS) and frame.name in _CALLERS:
            frames.clear()
        elif not frame.filename.startswith(_MACHINERY):
            frames.append(frame)
    return frames


def is_from_users_code(error: BaseException) -> bool:
    stack = traceback.extract_tb(error.__traceback__)
    was_called = any(frame.filename.startswith(_OURS) and frame.name in _CALLERS for frame in stack)
    is_import = any(frame.name == "_imported" for frame in stack)  # a syntax error has no frame of its own
    return was_called and (is_import or bool(_users_frames(stack)))


def users_line(error: BaseException) -> str:
    """Where the user's code made the call that failed, if it did."""
    frames = _users_frames(traceback.extract_tb(error.__traceback__)) if is_from_users_code(error) else []
    return f"At {frames[-1].filename}:{frames[-1].lineno}: {frames[-1].line}" if frames else ""


def users_traceback(error: BaseException) -> str:
    summary = traceback.TracebackException.from_exception(error)
    pending = [summary]
    while pending:
        one = pending.pop()
        one.stack = traceback.StackSummary.from_list(_users_frames(one.stack))
        pending += [linked for linked in (one.__cause__, one.__context__, *(one.exceptions or ())) if linked]
    return "".join(summary.format())
