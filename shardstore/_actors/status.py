"""Whether a database still runs, and the one signal that its waiters listen to."""

from collections.abc import Callable

from shardstore._system.wakeup import Wakeup
from shardstore.errors import ShardstoreError, UnavailableError


class Status:
    """`progress` fires whenever a job moves on, or the database stops.

    While `is_fetching`, a job waits for its cold keys, and the tip lacks it.
    """

    def __init__(self) -> None:
        self.stopped: ShardstoreError | None = None
        self.closing = False
        self.is_fetching = False
        self.progress = Wakeup()
        self._on_stop: list[Callable[[ShardstoreError], None]] = []

    def on_stop(self, callback: Callable[[ShardstoreError], None]) -> None:
        self._on_stop.append(callback)

    def stop(self, error: ShardstoreError | None = None) -> None:
        """Ends all work, because of `error` or else because the database is closed."""
        if self.stopped is None:
            self.stopped = error or closed()
            while self._on_stop:
                self._on_stop.pop()(self.stopped)
            self.progress.fire()

    def check(self) -> None:
        if self.stopped is not None:
            raise self.stopped.with_traceback(None)


def closed() -> UnavailableError:
    return UnavailableError("the database is closed. Use it inside its `async with`, or open it again.")


def shard_lost(what: str, cause: BaseException | None = None) -> UnavailableError:
    error = UnavailableError(f"{what}, so the database stopped. Open it again to recover from disk.")
    error.__cause__ = cause
    return error
