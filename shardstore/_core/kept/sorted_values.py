"""Values that no longer change, to be looked up by key or paged through in order."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from heapq import merge
from itertools import islice
from operator import itemgetter

from shardstore._core.shards.ranges import KeyRange, Page


class SortedValues:
    def __init__(self, by_key: Mapping[str, object]) -> None:
        self.by_key = by_key

    @cached_property
    def _keys(self) -> list[str]:
        return sorted(self.by_key)

    def within(self, wanted: KeyRange) -> Iterator[tuple[str, object]]:
        keys = self._keys
        end = len(keys) if wanted.stop is None else bisect_left(keys, wanted.stop)
        places = range(bisect_left(keys, wanted.start), end)
        return ((keys[at], self.by_key[keys[at]]) for at in (places[::-1] if wanted.reverse else places))


def page_of(several: Iterable[SortedValues], wanted: KeyRange, count: int) -> Page:
    """No key may be in two of them."""
    entries = merge(*[one.within(wanted) for one in several], key=itemgetter(0), reverse=wanted.reverse)
    found = dict(islice(entries, count))
    keys = list(found)
    has_more = next(entries, None) is not None
    return Page(keys, list(found.values()), wanted.past(keys[-1]) if has_more else None)
