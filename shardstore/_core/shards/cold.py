"""What a shard asks of the base, which holds the keys that are not in memory."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, Protocol

from shardstore._core.shards.periods import Drop, key_of_each_period, period_id
from shardstore._core.shards.ranges import Entries, KeyRange, Page, prefix_range

_PAGE_KEYS = 4096


class Shelf(Protocol):
    """One store's keys in the base. Both calls may block."""

    def get_many(self, keys: list[str]) -> list[object]: ...

    def page(self, wanted: KeyRange, count: int) -> Page: ...


class Needs(NamedTuple):
    """What must be in memory before a batch applies. The periods of `unwatched` drops are not known yet."""

    keys: list[str]
    prefixes: list[str]
    unwatched: list[Drop]

    @classmethod
    def joined(cls, several: list["Needs"]) -> "Needs":
        if len(several) == 1:
            return several[0]
        keys, prefixes, unwatched = (list(set().union(*column)) for column in zip(*several, strict=True))
        return cls(keys, prefixes, list({drop.segment: drop for drop in sorted(unwatched)}.values()))


class Supply(NamedTuple):
    """`prefixes` were read whole. `periods` has a key of each period, by segment."""

    keys: list[str]
    values: list[object]
    prefixes: list[str]
    periods: dict[str, list[str]]


def fetched(shelf: Shelf, needs: Needs) -> Supply:
    keys, prefixes, periods = list(needs.keys), list(needs.prefixes), {}
    for segment, closed in needs.unwatched:
        periods[segment] = list(key_of_each_period(segment, partial(_first_key, shelf)))
        for number in {period_id(key, segment) for key in periods[segment]}:
            if number is not None and number <= closed:
                keys.append(f"{segment}:{number}")
                prefixes.append(f"{segment}:{number}:")
    values = shelf.get_many(keys) if keys else []
    for prefix in prefixes:
        for more_keys, more_values in all_pages(shelf, prefix_range(prefix)):
            keys += more_keys
            values += more_values
    return Supply(keys, values, prefixes, periods)


def all_pages(shelf: Shelf, wanted: KeyRange) -> Iterator[Entries]:
    rest: KeyRange | None = wanted
    while rest is not None:
        keys, values, rest = shelf.page(rest, _PAGE_KEYS)
        yield keys, values


def _first_key(shelf: Shelf, start: str, stop: str) -> str | None:
    rest: KeyRange | None = KeyRange(start, stop)
    while rest is not None:
        keys, _, rest = shelf.page(rest, 1)
        if keys:
            return keys[0]
    return None
