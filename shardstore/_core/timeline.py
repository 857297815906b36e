"""A sealed store's values at any ordinal of the block."""

from typing import Final

from shardstore._core.merge import Rows

UNTOUCHED: Final = object()
BEFORE_BLOCK: Final = -1


class Timeline:
    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._places: dict[str, list[int]] = {}
        for at in range(len(rows.keys)):
            self._places.setdefault(rows.keys[at], []).append(at)

    def value_at(self, ordinal: int, key: str) -> object:
        """The value once all writes up to `ordinal` are applied, or `UNTOUCHED` if the key has no delta."""
        places = self._places.get(key)
        if places is None:
            return UNTOUCHED
        rows = self._rows
        low, high = 0, len(places)
        while low < high:
            middle = (low + high) >> 1
            if rows.ordinals[places[middle]] <= ordinal:
                low = middle + 1
            else:
                high = middle
        return rows.news[places[low - 1]] if low else rows.olds[places[0]]
