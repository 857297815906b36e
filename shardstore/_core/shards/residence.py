"""Which of a store's keys are in memory.

A key that has changed since the base's block is always there: in the maps, or in `absent` if it was deleted.
So whatever memory does not know of, the base has right.
"""

from collections.abc import Sequence

from shardstore._core.schema import Schema
from shardstore._core.shards.cold import Needs, Supply
from shardstore._core.shards.periods import Drop
from shardstore._core.shards.windows import OpenPeriods
from shardstore._core.structures import COMPILED, ELSEWHERE, Batch, Changes, Settled, ShardMaps
from shardstore._model.values.value_types import NUMBER_TYPES

# Memory beyond the bytes that count toward `max_bytes`: a key's entry and indexes, and a value's object.
_BYTES_OF_A_KEY = 52 if COMPILED else 140
_BYTES_OF_A_VALUE = {"int64": 0, "bigint": 16, "float64": 24, "bigdecimal": 120, "string": 56}
_BYTES_OF_OTHER_VALUES = 40
_BYTES_OF_A_LIST = 160
_BYTES_OF_A_BARE_KEY = 200
_BARE_KEY_CHARACTERS_MAX = 256


class Residence:
    """`absent` is kept only while some keys are outside. A key in the maps is present, whatever it says."""

    def __init__(self, schema: Schema, maps: ShardMaps, periods: OpenPeriods) -> None:
        self.maps = maps
        self.settled = Settled()
        self.flushing = Settled()
        self.absent: set[str] = set()
        self._periods = periods
        self._whole_prefixes: set[str] = set()  # no key under these is outside
        kind = schema.value_type.name
        self.has_wide_values = schema.appends or kind not in NUMBER_TYPES
        of_a_value = _BYTES_OF_A_VALUE.get(kind, _BYTES_OF_OTHER_VALUES)
        self._overhead = _BYTES_OF_A_KEY + (_BYTES_OF_A_LIST if schema.appends else of_a_value)
        self._inflation = (
            (5 if kind in NUMBER_TYPES else 2) if schema.appends else 1
        )  # an object for each item

    def memory(self) -> int:
        """An estimate, in bytes."""
        keys, size = self.maps.inside()
        bare = len(self.absent) + len(self._whole_prefixes)
        return keys * self._overhead + size * self._inflation + bare * _BYTES_OF_A_BARE_KEY

    def memory_if_whole(self) -> int:
        return (
            self.maps.inside()[0] + self.maps.outside_keys
        ) * self._overhead + self.maps.size * self._inflation

    def cold(self, keys: list[str], values: list[object]) -> list[int]:
        """The places of those that only the base can answer. Deleted keys get `None` in `values`."""
        places = []
        for at, value in enumerate(values):
            if value is ELSEWHERE:
                if keys[at] in self.absent:
                    values[at] = None
                else:
                    places.append(at)
        return places

    def needs(self, batch: Batch, drops: Sequence[Drop] | None) -> Needs | None:
        if not self.maps.outside_keys:
            return None
        keys, prefixes = self.maps.lacking(batch)
        unwatched = []
        if drops:
            unwatched, due = self._periods.unwatched(drops), self._periods.due(drops)
            keys += due
            prefixes += [period + ":" for period in due]
        needs = Needs(list(set(keys) - self.absent), list(set(prefixes) - self._whole_prefixes), unwatched)
        return needs if any(needs) else None

    def supply(self, supply: Supply) -> None:
        """Nothing may have been evicted since its needs were found."""
        self.recall(supply.keys, supply.values)
        self._whole_prefixes.update(supply.prefixes)
        for segment, keys in supply.periods.items():
            if self._periods.unwatched([Drop(segment, 0)]):
                self._periods.watch(segment, keys)

    def recall(self, keys: list[str], values: list[object]) -> None:
        if self.maps.outside_keys:
            if self.absent and not self.absent.isdisjoint(keys):
                values = [
                    None if key in self.absent else value for key, value in zip(keys, values, strict=True)
                ]
            self.maps.recall(tuple(keys), tuple(values))

    def remember(self, keys: list[str], values: list[object]) -> None:
        """`recall`, for values at the tip. A key without one need not be looked for again either."""
        self.recall(keys, values)
        if self.maps.outside_keys:
            pairs = zip(keys, values, strict=True)
            self.absent.update(
                [key for key, one in pairs if one is None and len(key) <= _BARE_KEY_CHARACTERS_MAX]
            )

    def evict(self, wanted: int, steps: Sequence[Changes | Settled]) -> None:
        """`steps` are all that are not yet settled."""
        holders: tuple[Changes | Settled, ...] = (*steps, self.settled, self.flushing)
        absent = self.maps.evict(wanted // self._inflation, self._overhead, holders)
        self.absent = set(absent) if self.maps.outside_keys else set()
        self._whole_prefixes.clear()
