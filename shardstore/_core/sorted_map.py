"""One shard's share of one store: a dict beside an ordered index that only creates and deletes touch."""

from shardstore._core.key_index import KeyIndex, prefix_end
from shardstore._core.schema import Schema
from shardstore._core.values import utf8_size, value_size
from shardstore._core.windows import OpenIds


class Sweep:
    """Keys that one `delete_prefix` or window drop removed, in delta order, with their values."""

    def __init__(self, keys: list[str], olds: list[object]) -> None:
        self.keys = keys
        self.olds = olds


class SortedMap:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.values: dict[str, object] = {}
        self.index = KeyIndex()
        self.size = 0
        self._windows: list[OpenIds] = []

    def replace(self, key: str, old: object, new: object) -> None:
        """Make `key`, which now holds `old`, hold `new`. `None` is absence."""
        if new is None:
            if old is not None:
                del self.values[key]
                self.index.remove(key)
                self.size -= utf8_size(key) + value_size(old)
            return
        self.values[key] = new
        if old is None:
            self.index.add(key)
            self._count_new(key, new)
        else:
            self.size += value_size(new) - value_size(old)

    def load(self, keys: list[str], values: list[object]) -> None:
        """Add absent keys that are in order."""
        self.index.add_sorted(keys)
        for at in range(len(keys)):
            self.values[keys[at]] = values[at]
            self._count_new(keys[at], values[at])

    def remove_prefix(self, prefix: str) -> Sweep | None:
        return self._take(self.index.remove_prefix(prefix))

    def drop_window(self, segment: str, closed: int) -> Sweep | None:
        keys: list[str] = []
        for number in self._open_ids(segment).take_closed(closed):
            bare = f"{segment}:{number}"
            if bare in self.values:
                self.index.remove(bare)
                keys.append(bare)
            keys.extend(self.index.remove_prefix(bare + ":"))
        return self._take(keys)

    def _count_new(self, key: str, value: object) -> None:
        self.size += utf8_size(key) + value_size(value)
        for window in self._windows:
            if key.startswith(window.prefix):
                window.note(key)

    def _take(self, keys: list[str]) -> Sweep | None:
        if not keys:
            return None
        olds: list[object] = []
        take = self.values.pop
        for key in keys:
            old = take(key)
            olds.append(old)
            self.size -= utf8_size(key) + value_size(old)
        return Sweep(keys, olds)

    def _open_ids(self, segment: str) -> OpenIds:
        """Built at a window's first drop, so that a shard needs no declarations and windows may change."""
        prefix = segment + ":"
        for window in self._windows:
            if window.prefix == prefix:
                return window
        window = OpenIds(segment)
        for key in self.index.ascending(prefix, prefix_end(prefix), len(self.values)):
            window.note(key)
        self._windows.append(window)
        return window
