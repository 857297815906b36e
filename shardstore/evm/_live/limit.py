"""Finds how much a provider takes at once: blocks in a range, calls in a batch, addresses in a list."""

_PATIENCE_FIRST = 2
_PATIENCE_AT_STATED_LIMIT = 16
_PATIENCE_MAX = 128


class Limit:
    """`size` halves after a refusal, and doubles with use. A size that the provider suggests is not trusted.

    A failure that names no limit may be an outage, so the first success after it brings the old size back.
    A size that was refused is tried again, ever more rarely, as limits on results bind only here and there.
    """

    def __init__(self, size: int, most: int) -> None:
        self.size = size
        self._most = most
        self._refused: int | None = None
        self._served = 0
        self._size_to_restore = 0
        self._successes = 0
        self._patience = _PATIENCE_FIRST

    def may_take(self, count: int) -> bool:
        return self._refused is None or count <= self.size

    def refused(self, count: int, is_stated: bool) -> None:
        if is_stated:
            self._size_to_restore = 0
            self._patience = max(self._patience, _PATIENCE_AT_STATED_LIMIT)
        elif not self._size_to_restore and count <= self.size:
            is_beside_the_point = self._refused is None and 2 * count <= self.size
            self._size_to_restore = self.size if is_beside_the_point else min(self._served, self.size)
        self._refused = min(count, self._refused or count)
        self.size = max(1, min(self.size, count // 2))
        self._successes = self._served = 0

    def served(self, count: int, may_grow: bool = True) -> None:
        self._served = max(self._served, count)
        self.size, self._size_to_restore = max(self.size, self._size_to_restore), 0
        if self._refused is not None and count >= self._refused:
            self._refused, self._patience = None, _PATIENCE_FIRST
        if not may_grow or 2 * count <= self.size:
            return
        if self._refused is not None and 2 * count >= self._refused:
            self._successes += 1
            if self._successes < self._patience:
                return
            self._successes, self._patience = 0, min(2 * self._patience, _PATIENCE_MAX)
        self.size = min(2 * count, self._most)

    def prefer(self, count: int) -> None:
        """Less would do, though nothing was refused."""
        self.size = max(1, min(self.size, count))
