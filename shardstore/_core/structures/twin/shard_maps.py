"""One store's sorted maps, one for each shard."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

from shardstore._core.schema import Schema
from shardstore._core.shards.routing import shard_of
from shardstore._core.structures.hooks import ELSEWHERE, Counts, WriteFailed
from shardstore._core.structures.twin.batch import Batch
from shardstore._core.structures.twin.changes import Changes
from shardstore._core.structures.twin.key_index import KeyIndex
from shardstore._core.structures.twin.settled import Settled
from shardstore._model.values.appended import utf8_size, value_size
from shardstore._model.values.codec import EXACT
from shardstore._model.values.policies import ADD, DELETE_PREFIX, SET, SET_IF_NOT_EXISTS
from shardstore.errors import ShardstoreError

_OWNERS_REMEMBERED_MAX = 4096
_SMALL = 2**62  # integers below this fit every integer type, and are all of one size


def _integer_sum(old: int, operand: int) -> int | None:
    total = old + operand
    return total if -_SMALL < total < _SMALL and -_SMALL < old < _SMALL else None


def _decimal_sum(old: Decimal, operand: Decimal) -> Decimal | None:
    total = EXACT.add(old, operand)
    return total if total.adjusted() == old.adjusted() and total.same_quantum(old) else None


# Most sums take as many bytes as the old value, and so break no limit. These give `None` for the others.
_SAME_SIZE_SUMS: dict[type, Callable[[Any, Any], Any]] = {int: _integer_sum, Decimal: _decimal_sum}


class SortedMap:
    """One shard's share: a dict beside an ordered index that only creates and deletes touch."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.index = KeyIndex()
        self.size = 0
        self.writes = 0
        self.outside_keys = 0
        self.outside_bytes = 0

    def move_outside(self, keys: int, size: int) -> None:
        self.outside_keys += keys
        self.outside_bytes += size
        self.size += size


class ShardMaps:
    """`opened` collects `segment:period` for the keys that are created under a watched segment.

    `outside_keys` of the store's keys are not in memory. They count in `size` and `counts` like the others.
    """

    def __init__(self, schema: Schema, shards: int, /) -> None:
        self.maps = [SortedMap() for _ in range(shards)]
        self.opened: set[str] = set()
        self.outside_keys = 0
        self._seed = schema.seed
        self._watched: set[str] = set()
        self._owners: dict[str, SortedMap] = {}

    @property
    def size(self) -> int:
        """The bytes that count toward `max_bytes`."""
        return sum([own.size for own in self.maps])

    def counts(self, later: list[Changes]) -> list[Counts]:
        """Each shard's, as they were before the `later` changes."""
        by_shard = zip(self._tallies(), *[step.counts() for step in later], strict=True)
        return [Counts(*[now - sum(growth) for now, *growth in zip(*own, strict=True)]) for own in by_shard]

    def get(self, key: Any) -> Any:
        """Its value, `None` if it is absent, or `ELSEWHERE` if that cannot be told at once."""
        if not is_plain_text(key):
            return ELSEWHERE
        return self._owner(key).values.get(key, ELSEWHERE if self.outside_keys else None)

    def watch(self, segment: str) -> None:
        self._watched.add(segment)

    def apply(self, batch: Batch, closed_periods: tuple[str, ...]) -> Changes:
        """Drops those periods, and hands each write of a closed batch to its shard's map, in order.

        If a write fails, all is taken back and `WriteFailed` is raised.
        """
        before, log = self._tallies(), Changes([], [], [], [])
        for period in closed_periods:
            if (old := self._owner(period).values.get(period)) is not None:
                self._replace(self._owner(period), period, old, None)
                _log_removals(log, 0, {period: old})
            self._remove_prefix(log, 0, period + ":")
        log.dropped = len(log)
        try:
            self._apply_writes(batch, log)
        except BaseException:
            self.restore(Changes.inverse([log]))
            for own, (_, _, writes) in zip(self.maps, before, strict=True):
                own.writes = writes
            raise
        log.set_counts(self._growth(before))
        return log

    def restore(self, changes: Changes) -> None:
        """Gives each key its new value, in order. The changes then count that growth."""
        before = self._tallies()
        _, keys, _, news = changes.columns()
        self._set_all(dict(zip(keys, news, strict=True)))
        changes.set_counts(self._growth(before))

    def recount(self, changes: Changes, writes: list[int]) -> None:
        """Has changes that it made count as this many writes for each shard."""
        counts = changes.counts()
        for own, before, count in zip(self.maps, counts, writes, strict=True):
            own.writes += count - before.writes
        changes.set_counts([own._replace(writes=count) for own, count in zip(counts, writes, strict=True)])

    def load(self, keys: tuple[str, ...], values: tuple[Any, ...]) -> None:
        """Adds keys that it starts with, which is no change."""
        self._set_all(dict(zip(keys, values, strict=True)))

    def start_outside(self, shard: int, keys: int, size: int, /) -> None:
        """Counts keys that it starts with, and that are not in memory."""
        self.maps[shard].move_outside(keys, size)
        self.outside_keys += keys

    def inside(self) -> tuple[int, int]:
        """How many keys are in memory, and their bytes."""
        keys = sum([len(own.values) for own in self.maps])
        return keys, sum([own.size - own.outside_bytes for own in self.maps])

    def lacking(self, batch: Batch) -> tuple[list[str], list[str]]:
        """The keys of a closed batch that are not in memory, and the prefixes that it deletes."""
        lacking, prefixes = [], []
        for _, verb, keys, _ in batch.calls(0):
            if verb == DELETE_PREFIX:
                prefixes += keys
            else:
                lacking += [key for key in keys if key not in self._owner(key).values]
        return lacking, prefixes

    def recall(self, keys: tuple[str, ...], values: tuple[Any, ...]) -> None:
        """Brings keys in from outside. It passes over those that are in memory, or have no value."""
        for key, value in zip(keys, values, strict=True):
            owner = self._owner(key)
            if value is not None and key not in owner.values:
                before = owner.size
                self._replace(owner, key, None, value)
                owner.move_outside(-1, before - owner.size)
                self.outside_keys -= 1

    def evict(self, wanted: int, overhead: int, holders: tuple[Changes | Settled, ...]) -> list[str]:
        """Moves keys outside until `wanted` bytes have left, with `overhead` for each. Which ones is open.

        The keys of `holders` stay. Returns those of them that are absent.
        """
        held: set[str] = set()
        for holder in holders:
            held.update(holder.keys if isinstance(holder, Settled) else holder.columns()[1])
        absent = [key for key in held if key not in self._owner(key).values]
        for owner in sorted(self.maps, key=lambda own: own.outside_bytes - own.size):
            leaving = []
            for key, value in owner.values.items():  # the oldest first
                if wanted <= 0:
                    break
                if key not in held:
                    leaving.append(key)
                    wanted -= utf8_size(key) + value_size(value) + overhead
            before = owner.size
            for key in leaving:
                owner.index.remove(key)
            self._take_values(owner, leaving)
            owner.move_outside(len(leaving), before - owner.size)
            self.outside_keys += len(leaving)
        return absent

    def _set_all(self, values: dict[str, Any]) -> None:
        for key, value in values.items():
            owner = self._owner(key)
            self._replace(owner, key, owner.values.get(key), value)

    def _apply_writes(self, batch: Batch, log: Changes) -> None:
        ordinals, all_keys, olds, news = log.columns()
        owners, updated, place = self._owners, batch.schema.updated, 0
        for ordinal, verb, keys, operand in batch.calls(0):
            same_size_sum = _SAME_SIZE_SUMS.get(type(operand)) if verb == ADD else None
            for at, key in enumerate(keys, place):
                if verb == DELETE_PREFIX:
                    for own in self._remove_prefix(log, ordinal, key):
                        own.writes += 1
                    continue
                owner = owners.get(key.partition(":")[0]) or self._owner(key)
                owner.writes += 1
                old = owner.values.get(key)
                if old is not None and same_size_sum and (new := same_size_sum(old, operand)) is not None:
                    owner.values[key] = new
                elif old is not None and verb == SET_IF_NOT_EXISTS:
                    continue
                else:
                    try:
                        new = operand if verb == SET else updated(verb, old, operand)
                    except ShardstoreError as error:
                        raise WriteFailed(at, key, error) from None
                    if new is not old:
                        self._replace(owner, key, old, new)
                    elif new is None:
                        continue
                ordinals.append(ordinal)
                all_keys.append(key)
                olds.append(old)
                news.append(new)
            place += len(keys)

    def _owner(self, key: str) -> SortedMap:
        segment = key.partition(":")[0]
        owner = self._owners.get(segment)
        if owner is None:
            if len(self._owners) >= _OWNERS_REMEMBERED_MAX:
                self._owners.clear()
            owner = self._owners[segment] = self.maps[shard_of(segment, self._seed, len(self.maps))]
        return owner

    def _replace(self, owner: SortedMap, key: str, old: object, new: object) -> None:
        if new is None:
            if old is not None:
                owner.index.remove(key)
                self._take_values(owner, [key])
            return
        owner.values[key] = new
        if old is not None:
            owner.size += value_size(new) - value_size(old)
            return
        owner.index.add(key)
        owner.size += utf8_size(key) + value_size(new)
        if self._watched and len(segments := key.split(":", 2)) > 1 and segments[0] in self._watched:
            self.opened.add(f"{segments[0]}:{segments[1]}")

    def _take_values(self, owner: SortedMap, keys: list[str]) -> list[Any]:
        """The keys have left the index already."""
        olds = list(map(owner.values.pop, keys))
        owner.size -= utf8_size("".join(keys)) + sum(map(value_size, olds))
        return olds

    def _remove_prefix(self, log: Changes, ordinal: int, prefix: str) -> list[SortedMap]:
        """Returns the maps that it went to."""
        owners = [self._owner(prefix)] if ":" in prefix else self.maps
        removed: dict[str, Any] = {}
        for owner in owners:
            if keys := owner.index.remove_prefix(prefix):
                removed.update(zip(keys, self._take_values(owner, keys), strict=True))
        if removed:
            _log_removals(log, ordinal, dict(sorted(removed.items())) if len(owners) > 1 else removed)
        return owners

    def _tallies(self) -> list[tuple[int, int, int]]:
        return [(len(own.values) + own.outside_keys, own.size, own.writes) for own in self.maps]

    def _growth(self, before: list[tuple[int, int, int]]) -> list[Counts]:
        return [
            _NO_GROWTH if now == then else Counts(now[0] - then[0], now[1] - then[1], now[2] - then[2])
            for now, then in zip(self._tallies(), before, strict=True)
        ]


_NO_GROWTH = Counts()


def _log_removals(log: Changes, ordinal: int, removed: dict[str, Any]) -> None:
    ordinals, keys, olds, news = log.columns()
    ordinals += [ordinal] * len(removed)
    keys += removed
    olds += removed.values()
    news += [None] * len(removed)


def is_plain_text(key: object) -> bool:
    if type(key) is not str:
        return False
    try:
        return key.isascii() or bool(key.encode())
    except UnicodeEncodeError:
        return False
