"""A store as it was earlier: the live maps, under the first old value of each key that changed since."""

from collections.abc import Iterator
from heapq import merge
from itertools import chain, groupby, repeat
from operator import itemgetter
from typing import Any

from shardstore._core.structures.hooks import ELSEWHERE
from shardstore._core.structures.twin.changes import Changes
from shardstore._core.structures.twin.key_index import KeyIndex
from shardstore._core.structures.twin.shard_maps import ShardMaps, is_plain_text
from shardstore._model.values.appended import utf8_size, value_size

_PAGE_BYTES_MAX = 1 << 20
_PAGE_STEPS_MAX = 16_384


class Overlay:
    def __init__(self, live: ShardMaps, /) -> None:
        self._live = live
        self._olds: dict[str, Any] = {}  # `None` for a key that was absent
        self._present = KeyIndex()  # of the others, which may have left the live maps since

    def __len__(self) -> int:
        return len(self._olds)

    def follow(self, changes: Changes) -> None:
        """It must have followed every later step, in order, before it is read."""
        olds = self._olds
        _, keys, changed, news = changes.columns()
        for key, old, new in zip(keys, changed, news, strict=True):
            if key not in olds:
                olds[key] = old
                if old is not None:
                    self._present.add(key)
            elif new is None and olds[key] is None:
                del olds[key]  # it came and went, as every key of a window does

    def get(self, key: Any) -> Any:
        if not is_plain_text(key):
            return ELSEWHERE
        return self._olds[key] if key in self._olds else self._live.get(key)

    def page(
        self, start: str, stop: str | None, reverse: bool, count: int
    ) -> tuple[list[str], list[Any], str | None]:
        """Up to `count` keys with `start <= key < stop`, and their values.

        Its work is bounded, so a page may be short or empty. If it stopped before the range's end, it also
        gives the last key that it looked at.
        """
        keys: list[str] = []
        values: list[Any] = []
        size, last, olds = 0, None, self._olds
        for steps, (key, live) in enumerate(self._entries(start, stop, reverse, count + 1)):
            if steps and (len(keys) >= count or size > _PAGE_BYTES_MAX or steps == _PAGE_STEPS_MAX):
                return keys, values, last
            last = key
            value = olds[key] if olds and key in olds else live[key]
            if value is not None:
                keys.append(key)
                values.append(value)
                size += utf8_size(key) + value_size(value)
        return keys, values, None

    def _entries(self, start: str, stop: str | None, reverse: bool, count: int) -> Iterator[tuple[str, Any]]:
        """Each key in turn, with the dict that holds its value."""
        sources = [(own.index, own.values) for own in self._live.maps] + [(self._present, self._olds)]
        runs = [
            _run(index, values, start, stop, reverse, count)
            for index, values in sources
            if index.ascending(start, stop, 1)
        ]
        if len(runs) == 1:
            return runs[0]
        merged = merge(*runs, key=_key_of, reverse=reverse)
        return (next(same) for _, same in groupby(merged, _key_of)) if self._olds else merged


_key_of = itemgetter(0)


def _run(
    index: KeyIndex, values: dict[str, Any], start: str, stop: str | None, reverse: bool, count: int
) -> Iterator[tuple[str, Any]]:
    def stretches(start: str, stop: str | None, count: int) -> Iterator[list[str]]:
        while keys := (index.descending if reverse else index.ascending)(start, stop, count):
            yield keys
            start, stop = (start, keys[-1]) if reverse else (keys[-1] + "\0", stop)
            count *= 2  # so that passing over newer keys costs a small page no more than a large one

    return zip(chain.from_iterable(stretches(start, stop, count)), repeat(values))
