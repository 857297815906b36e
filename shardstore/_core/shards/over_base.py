"""A backed group that reads its base as it goes, for a caller that may block."""

from collections.abc import Sequence

from shardstore._core.shards.backed import WARMED_PAGE_KEYS, BackedGroup
from shardstore._core.shards.cold import Shelf, fetched
from shardstore._core.shards.ledger import Largest
from shardstore._core.shards.periods import Drop
from shardstore._core.shards.ranges import KeyRange, Page
from shardstore._core.structures import Batch, Changes


class OverBase:
    """Each method is the group's of that name. There is a shelf for each store."""

    def __init__(self, group: BackedGroup, shelves: Sequence[Shelf]) -> None:
        self._group = group
        self._shelves = shelves

    def apply(self, seq: int, store: int, batch: Batch, drops: Sequence[Drop] | None) -> Changes:
        residence = self._group.residences[store]
        if (needs := residence.needs(batch, drops)) is not None:
            residence.supply(fetched(self._shelves[store], needs))
        return self._group.apply(seq, store, batch, drops)

    def read(self, pin: int, store: int, keys: list[str]) -> list[object]:
        values, residence = self._group.read(pin, store, keys), self._group.residences[store]
        if places := residence.cold(keys, values):
            cold = [keys[at] for at in places]
            found = self._shelves[store].get_many(cold)
            if self._group.has_budget:  # or a long-lived reader would grow without bound
                residence.remember(cold, found)
            for at, value in zip(places, found, strict=True):
                values[at] = value
        return values

    def page(self, pin: int, store: int, wanted: KeyRange, count: int) -> Page:
        if not self._group.maps[store].outside_keys:
            return self._group.page(pin, store, wanted, count)
        return self._group.page_over(pin, store, wanted, count, self._shelves[store].page(wanted, count))

    def largest(self, store: int) -> Largest:
        return self._group.largest_over(store, self._shelves[store])

    def warm(self) -> bool:
        if (next_up := self._group.next_to_warm()) is not None:
            store, rest = next_up
            self._group.warm(store, self._shelves[store].page(rest, WARMED_PAGE_KEYS))
        return next_up is not None
