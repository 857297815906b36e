"""Carries an exception from a worker to its parent."""

import pickle
from typing import Any, NamedTuple

from shardstore._pipeline.tracebacks import users_line, users_traceback


class WorkerTraceback(Exception):
    """The cause of an exception from a worker: its traceback there."""

    line = ""


class Failure(NamedTuple):
    """An exception on its way from a worker."""

    pickled: bytes
    text: str
    line: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        text, line = users_traceback(error), users_line(error)
        stand_in = RuntimeError(f"{type(error).__name__}: {error}")
        stand_in.__notes__ = getattr(error, "__notes__", [])
        for form in (error, _ByParts(error)):
            try:
                pickled = pickle.dumps(form)
                if str(pickle.loads(pickled)) == str(error):
                    return cls(pickled, text, line)
            except Exception:
                continue
        return cls(pickle.dumps(stand_in), text, line)

    def exception(self) -> BaseException:
        error: BaseException = pickle.loads(self.pickled)
        error.__cause__ = cause = WorkerTraceback(f"in a worker:\n{self.text}")
        cause.line = self.line
        return error


class _ByParts:
    """For an exception whose constructor does not take its `args`, which plain pickling assumes."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_parts, (type(self._error), self._error.args), vars(self._error)


def _from_parts(kind: type[BaseException], arguments: tuple[object, ...]) -> BaseException:
    error = kind.__new__(kind)
    error.args = arguments
    return error
