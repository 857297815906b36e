"""A scan that can leap over a branch of keys, however many it has."""

from contextlib import aclosing
from typing import Any

from shardstore._api.arguments import key_range
from shardstore._api.table import Table
from shardstore._core.shards.ranges import KeyRange, prefix_end
from shardstore._node.http.paging import Bounds

_FIRST_READ_KEYS = 2
_READ_KEYS_MAX = 256


class Walk:
    """It reads further ahead while what it reads is used, and less after a leap."""

    def __init__(self, table: Table[Any], bounds: Bounds, reverse: bool, closed: bool) -> None:
        self._table = table
        self._closed = closed
        self._reverse = reverse
        self._unread: KeyRange | None = key_range(*bounds, reverse, None)
        self._ahead: list[tuple[str, Any]] = []  # the next one is last
        self._used = 0

    async def peek(self) -> tuple[str, Any] | None:
        """The next key and its value."""
        if not self._ahead and (unread := self._unread) is not None:
            count = min(max(2 * self._used, _FIRST_READ_KEYS), _READ_KEYS_MAX)
            scan = self._table.scan(
                start=unread.start, stop=unread.stop, reverse=self._reverse, limit=count, closed=self._closed
            )
            async with aclosing(scan):
                found = [entry async for entry in scan]
            self._unread = unread.past(found[-1][0]) if len(found) == count else None
            self._ahead, self._used = found[::-1], 0
        return self._ahead[-1] if self._ahead else None

    def step(self) -> None:
        """Past the key that `peek` gave."""
        self._ahead.pop()
        self._used += 1

    def leap(self, branch: str) -> None:
        """Past every key with this prefix, which ends in a colon. The key that `peek` gave has it."""
        self._used += 1
        while self._ahead and self._ahead[-1][0].startswith(branch):
            self._ahead.pop()
        if not self._ahead and self._unread is not None:
            beyond = KeyRange(stop=branch) if self._reverse else KeyRange(prefix_end(branch) or "")
            self._unread = self._unread.within(beyond)
