"""A sorted map as it was at an earlier step. It serves views, scans and snapshots."""

from typing import Final

from shardstore._core.changes import Changes
from shardstore._core.key_index import KeyIndex
from shardstore._core.sorted_map import SortedMap
from shardstore._core.values import value_size

_UNFOLDED_MAX: Final = 64
_FOLD_BUDGET_WRITES: Final = 16_384
_PAGE_BYTES_MAX: Final = 1 << 20

# Keys, their values, and the start (or in reverse the stop) of the next page, if there is one.
Page = tuple[list[str], list[object], str | None]


class Past:
    """Overlays the live map with the old values of all later changes.

    Changes are folded in when read, so a short-lived view costs the writer nothing, and once too many
    wait, so an idle one holds no more than one value a key.
    """

    def __init__(self, live: SortedMap, backlog: list[Changes]) -> None:
        self._live = live
        self._unfolded = backlog
        self._backlog = len(backlog)
        self._olds: dict[str, object] = {}
        self._removed: KeyIndex | None = None
        self._removed_keys: set[str] = set()

    def follow(self, changes: Changes) -> None:
        self._unfolded.append(changes)
        if len(self._unfolded) > self._backlog + _UNFOLDED_MAX:
            self._fold(1)

    def get(self, key: str) -> object:
        if self._unfolded:
            self._fold(len(self._unfolded))
        return self._olds[key] if key in self._olds else self._live.values.get(key)

    def page(self, start: str, stop: str | None, reverse: bool, count: int) -> Page:
        """Does a bounded amount of work, so a page may be short or empty and still not be the last."""
        if not self._fold_some():
            return [], [], (stop if stop is not None else _ABOVE_EVERY_KEY) if reverse else start
        keys = _keys_of(self._live.index, start, stop, reverse, count)
        more = len(keys) == count
        if self._removed is not None:
            removed = _keys_of(self._removed, start, stop, reverse, count)
            if removed:
                keys = sorted(set(keys + removed), reverse=reverse)[:count]
                more = len(keys) == count
        found: list[str] = []
        values: list[object] = []
        size = 0
        olds, live = self._olds, self._live.values
        overlaid = len(olds) > 0
        for key in keys:
            value = olds[key] if overlaid and key in olds else live.get(key)
            if value is not None:
                found.append(key)
                values.append(value)
                size += len(key) + value_size(value)
                if size > _PAGE_BYTES_MAX:
                    return found, values, _after(key, reverse)
        return found, values, _after(keys[-1], reverse) if more else None

    def _fold_some(self) -> bool:
        """Whether all is folded now. Only the backlog is rationed, so a writer cannot starve a scan."""
        count = weight = 0
        while count < self._backlog and weight < _FOLD_BUDGET_WRITES:
            weight += self._unfolded[count].weight()
            count += 1
        self._fold(count if count < self._backlog else len(self._unfolded))
        return not self._unfolded

    def _fold(self, count: int) -> None:
        removed: list[str] = []
        for at in range(count):
            self._unfolded[at].note_first_olds(self._olds, removed)
        del self._unfolded[:count]
        self._backlog = max(self._backlog - count, 0)
        for key in removed:
            if key not in self._removed_keys:
                if self._removed is None:
                    self._removed = KeyIndex()
                self._removed_keys.add(key)
                self._removed.add(key)


_ABOVE_EVERY_KEY: Final = "\U0010ffff" * 8193  # longer than a key may be


def _keys_of(index: KeyIndex, start: str, stop: str | None, reverse: bool, count: int) -> list[str]:
    return index.descending(start, stop, count) if reverse else index.ascending(start, stop, count)


def _after(key: str, reverse: bool) -> str:
    return key if reverse else key + "\0"
