"""Finds the closed periods of a store's windows without looking at the keys of open ones."""

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from shardstore._core.structures import Overlay, ShardMaps

_ID_DIGITS_MAX = 19  # no timestamp reaches a longer id
EVERY_PERIOD = 10**_ID_DIGITS_MAX - 1


class Drop(NamedTuple):
    """An order to remove a window's periods up to and including the id `closed`."""

    segment: str
    closed: int


def period_id(key: str, segment: str) -> int | None:
    own, _, rest = key.partition(":")
    text = rest.partition(":")[0]
    is_id = own == segment and len(text) <= _ID_DIGITS_MAX and text.isascii() and text.isdigit()
    return int(text) if is_id and (text == "0" or not text.startswith("0")) else None


def is_dropped(key: str, drops: Sequence[Drop]) -> bool:
    segment = key.partition(":")[0]
    return any(
        segment == own and (number := period_id(key, own)) is not None and number <= closed
        for own, closed in drops
    )


class OpenPeriods:
    """The ids that keys were created under and that have not been dropped, by segment.

    A segment is watched from its first drop on, so a shard needs no declarations, and windows may change.
    """

    def __init__(self, maps: ShardMaps) -> None:
        self._maps = maps
        self._heaps: dict[str, list[int]] = {}
        self._known: set[str] = set()
        self._last_drops: Sequence[Drop] = ()

    def take_closed(self, drops: Sequence[Drop]) -> tuple[str, ...]:
        """Each as `segment:id`, in the order of their deltas."""
        opened = self._maps.opened
        if not opened and drops is self._last_drops:
            return ()
        self._last_drops = drops
        while opened:
            self._note(opened.pop())
        periods = []
        for segment, closed in drops:
            heap = self._heaps[segment] if segment in self._heaps else self._watch(segment)
            while heap and heap[0] <= closed:
                periods.append(f"{segment}:{heappop(heap)}")
        self._known.difference_update(periods)
        return tuple(periods)

    def _note(self, key: str) -> None:
        segment = key.partition(":")[0]
        number = period_id(key, segment)
        if number is not None and (period := f"{segment}:{number}") not in self._known:
            self._known.add(period)
            heappush(self._heaps[segment], number)

    def _watch(self, segment: str) -> list[int]:
        """Looks at one key of each period that is there."""
        heap = self._heaps[segment] = []
        self._maps.watch(segment)
        live, start = Overlay(self._maps), f"{segment}:0"
        while keys := live.page(start, f"{segment}::", False, 1)[0]:  # a colon comes just after 9
            self._note(keys[0])
            period, colon, _ = keys[0][len(segment) + 1 :].partition(":")
            start = f"{segment}:{period};" if colon else keys[0] + "\0"  # and a semicolon after a colon
        return heap
