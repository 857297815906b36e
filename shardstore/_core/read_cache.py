"""A bounded cache of one store's values from remote shards, which deltas keep true."""

from typing import Final

from shardstore._core.merge import Applied
from shardstore._core.values import value_size

UNKNOWN: Final = object()
_BYTES_MAX: Final = 16 << 20
_ENTRY_BYTES: Final = 128
_UNREAD_BLOCKS_MAX: Final = 16


class ReadCache:
    """Deltas are folded in at the next read. A cache that nobody reads empties itself."""

    def __init__(self) -> None:
        self._values: dict[str, object] = {}
        self._size = 0
        self._unread: list[Applied] = []

    def clear(self) -> None:
        self._values = {}
        self._size = 0
        self._unread = []

    def follow(self, applied: Applied) -> None:
        if self._values:
            self._unread.append(applied)
            if len(self._unread) > _UNREAD_BLOCKS_MAX:
                self.clear()

    def get(self, key: str) -> object:
        """The value, `None` for a key known to be absent, or `UNKNOWN`."""
        if key not in self._values:
            return UNKNOWN
        if self._unread:
            self._fold()
        return self._values.get(key, UNKNOWN)

    def put(self, key: str, value: object) -> None:
        """`value` is the current one, so deltas that wait to be folded can only lead to it again."""
        self._size += _ENTRY_BYTES + len(key) + _size_of(value)
        if self._size > _BYTES_MAX:
            self.clear()
        else:
            self._values[key] = value

    def _fold(self) -> None:
        values = self._values
        for applied in self._unread:
            rows = applied.rows(None)
            for at in range(len(rows.keys)):
                key = rows.keys[at]
                if key in values:
                    self._size += _size_of(rows.news[at]) - _size_of(values[key])
                    values[key] = rows.news[at]
        self._unread = []
        if self._size > _BYTES_MAX:
            self.clear()


def _size_of(value: object) -> int:
    return 0 if value is None else value_size(value)
