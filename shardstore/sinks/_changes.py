"""What a run of events does to a store's table, beyond its keys' last values. No I/O."""

from typing import Any, NamedTuple

from shardstore import Commit, Deltas, Store, Undo
from shardstore.sinks._windows import Period, current_periods, is_closed


class Closed(NamedTuple):
    """Block `block` dropped these keys, with these values."""

    block: int
    entries: list[tuple[str, Any]]


class Restored(NamedTuple):
    """An undo to block `block` brought back these keys, so whatever closed them above it is void."""

    block: int
    keys: list[str]


class Entered(NamedTuple):
    """The head moved into this period. It is open, so rows kept of it are from another run."""

    period: Period


class Changes:
    """The rows of the store's state and the rows of closed windows are apart, and change independently."""

    def __init__(self, store: Store[Any], keep_closed: bool, timestamp: int | None) -> None:
        self.items_kept: dict[str, int] = {}  # for `append`: how many of a key's rows are still right
        self.items_before: dict[str, int] = {}
        self.archive_steps: list[Closed | Restored | Entered] = []
        self._store = store
        self._keep_closed = keep_closed
        self._periods = current_periods(store.windows, timestamp)

    def add(self, event: Commit | Undo) -> None:
        if self._store.policy == "append":
            self._add_items(event.deltas(self._store.name))
        if self._keep_closed:
            deltas = event.deltas(self._store.name)
            if isinstance(event, Commit):
                self._add_closes(event, deltas)
            else:
                self._add_restores(event, deltas)
            periods = current_periods(self._store.windows, event.clock.timestamp if event.clock else None)
            self.archive_steps += map(Entered, sorted(periods - self._periods))
            self._periods = periods

    def _add_items(self, deltas: Deltas[Any]) -> None:
        """Each delta adds or removes items at the end, so those below the least length never changed."""
        for _, _, key, old, new in deltas:
            if key not in self.items_kept:
                self.items_before[key] = self.items_kept[key] = len(old or ())
            self.items_kept[key] = min(self.items_kept[key], len(new or ()))

    def _add_closes(self, commit: Commit, deltas: Deltas[Any]) -> None:
        """The drops come first and leave no closed key, so a handler's own delete ends the run of them."""
        entries = []
        for operation, ordinal, key, old, _ in deltas:
            if operation != "delete" or ordinal or not is_closed(key, self._store.windows, commit.clock):
                break
            entries.append((key, old))
        if entries:
            self.archive_steps.append(Closed(commit.clock.number, entries))

    def _add_restores(self, undo: Undo, deltas: Deltas[Any]) -> None:
        if keys := [delta.key for delta in deltas.operation("create") if delta.ordinal == 0]:
            self.archive_steps.append(Restored(undo.clock.number if undo.clock else 0, keys))
