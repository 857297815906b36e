"""Finds the closed periods of a store's windows without looking at the keys of open ones."""

from collections.abc import Sequence
from heapq import heappop, heappush

from shardstore._core.shards.periods import Drop, is_dropped, key_of_each_period, period_id
from shardstore._core.structures import Changes, Overlay, ShardMaps


def closed_by(changes: Changes, drops: Sequence[Drop]) -> dict[str, object]:
    """The last value of each key that a block's drops removed. Those come first among its changes."""
    _, keys, olds, news = changes.columns()
    count = 0
    while count < len(keys) and news[count] is None and is_dropped(keys[count], drops):
        count += 1
    return dict(zip(keys[:count], olds, strict=False))


class OpenPeriods:
    """The ids that keys were created under and that have not been dropped, by segment.

    A segment is watched from its first drop on, so a shard needs no declarations, and windows may change.
    """

    def __init__(self, maps: ShardMaps) -> None:
        self._maps = maps
        self._heaps: dict[str, list[int]] = {}
        self._known: set[str] = set()
        self._last_drops: Sequence[Drop] = ()

    def unwatched(self, drops: Sequence[Drop]) -> list[Drop]:
        return [drop for drop in drops if drop.segment not in self._heaps]

    def due(self, drops: Sequence[Drop]) -> list[str]:
        """What `take_closed` would give for the watched segments, in any order."""
        self._note_opened()
        return [
            f"{segment}:{number}"
            for segment, closed in drops
            if (heap := self._heaps.get(segment)) and heap[0] <= closed
            for number in heap
            if number <= closed
        ]

    def take_closed(self, drops: Sequence[Drop]) -> tuple[str, ...]:
        """Each as `segment:id`, in the order of their deltas."""
        if not self._maps.opened and drops is self._last_drops:
            return ()
        self._note_opened()
        periods = []
        for segment, closed in drops:
            heap = self._heaps[segment] if segment in self._heaps else self.watch(segment, [])
            while heap and heap[0] <= closed:
                periods.append(f"{segment}:{heappop(heap)}")
        self._known.difference_update(periods)
        self._last_drops = drops
        return tuple(periods)

    def watch(self, segment: str, keys_outside: list[str]) -> list[int]:
        """Looks at one key of each period that is in memory. `keys_outside` has one of each that is not."""
        heap = self._heaps[segment] = []
        self._maps.watch(segment)
        live = Overlay(self._maps)

        def first_key(start: str, stop: str) -> str | None:
            return next(iter(live.page(start, stop, False, 1)[0]), None)

        for key in [*keys_outside, *key_of_each_period(segment, first_key)]:
            self._note(key)
        return heap

    def _note_opened(self) -> None:
        while self._maps.opened:
            self._note(self._maps.opened.pop())

    def _note(self, key: str) -> None:
        segment = key.partition(":")[0]
        number = period_id(key, segment)
        if number is not None and (period := f"{segment}:{number}") not in self._known:
            self._known.add(period)
            heappush(self._heaps[segment], number)
            self._last_drops = ()
