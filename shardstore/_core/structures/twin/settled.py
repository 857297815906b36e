"""The keys of one store that final steps changed, and that the base has yet to get."""

from bisect import bisect_left

from shardstore._core.structures.twin.changes import Changes


class Settled:
    """A store has one at a time that is not closed."""

    def __init__(self) -> None:
        self.keys: set[str] = set()
        self._sorted: list[str] = []

    def __len__(self) -> int:
        """At least the number of its keys."""
        return len(self.keys)

    def add(self, changes: Changes) -> None:
        """Takes each final step in turn. It may leave out a key that they created and deleted again."""
        self.keys.update(changes.columns()[1])

    def close(self) -> None:
        """It takes no more keys."""

    def sort(self) -> None:
        """Once it is closed. This may run on another thread."""
        self._sorted = sorted(self.keys)

    def keys_from(self, start: str, count: int) -> list[str]:
        """Once it is sorted: the first `count` keys from `start` on."""
        first = bisect_left(self._sorted, start)
        return self._sorted[first : first + count]
