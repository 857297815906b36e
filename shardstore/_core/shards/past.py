"""One store as it was at an earlier step. It serves views, scans and flushes."""

from collections import deque

from shardstore._core.shards.ranges import KeyRange, Page
from shardstore._core.structures import Changes, Overlay, ShardMaps

_UNFOLDED_MAX = 64
_CHANGES_FOLDED_FOR_A_PAGE = 32_768


class Past:
    """Later changes are folded into an overlay when it is read, so a short view costs the writer nothing.

    They are also folded once too many wait, so an idle view holds no more than one value a key.
    """

    def __init__(self, live: ShardMaps, backlog: list[Changes]) -> None:
        self.overlay = Overlay(live)
        self._unfolded = deque(backlog)
        self._backlog = len(backlog)

    def follow(self, changes: Changes) -> None:
        self._unfolded.append(changes)
        if len(self._unfolded) > self._backlog + _UNFOLDED_MAX:
            self._fold_one()

    def get(self, key: object) -> object:
        while self._unfolded:
            self._fold_one()
        return self.overlay.get(key)

    def has_caught_up(self) -> bool:
        """Folds a ration of the backlog. Later changes are not rationed, so a writer cannot starve a scan."""
        folded = 0
        while self._unfolded:
            if self._backlog and folded >= _CHANGES_FOLDED_FOR_A_PAGE:
                return False
            folded += self._fold_one()
        return True

    def page(self, wanted: KeyRange, count: int) -> Page:
        if not self.has_caught_up():
            return Page([], [], wanted)
        keys, values, last = self.overlay.page(wanted.start, wanted.stop, wanted.reverse, count)
        return Page(keys, values, None if last is None else wanted.past(last))

    def _fold_one(self) -> int:
        changes = self._unfolded.popleft()
        self._backlog = max(self._backlog - 1, 0)
        self.overlay.follow(changes)
        return len(changes)
