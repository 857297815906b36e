"""A bounded cache of one store's values from remote shards, which changes keep true."""

from shardstore._core.blocks.jobs import Applied
from shardstore._core.structures import ELSEWHERE
from shardstore._model.values.appended import value_size

_BYTES_MAX = 16 << 20
_ENTRY_BYTES = 128
_UNREAD_BLOCKS_MAX = 16


class ReadCache:
    """Changes are folded in at the next read. A cache that nobody reads empties itself."""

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

    def get(self, key: object) -> object:
        """The value, `None` for a key known to be absent, or `ELSEWHERE`."""
        if type(key) is not str or key not in self._values:
            return ELSEWHERE
        if self._unread:
            self._fold()
        return self._values.get(key, ELSEWHERE)

    def put(self, key: str, value: object) -> None:
        """`value` is the current one, so changes that wait to be folded can only lead to it again."""
        self._size += _ENTRY_BYTES + len(key) + _size_of(value)
        if self._size > _BYTES_MAX:
            self.clear()
        else:
            self._values[key] = value

    def _fold(self) -> None:
        values = self._values
        for applied in self._unread:
            _, keys, _, news = applied.merged().columns()
            latest = dict(zip(keys, news, strict=True))
            for key in latest.keys() & values.keys():
                self._size += _size_of(latest[key]) - _size_of(values[key])
                values[key] = latest[key]
        self._unread = []
        if self._size > _BYTES_MAX:
            self.clear()


def _size_of(value: object) -> int:
    return 0 if value is None else value_size(value)
