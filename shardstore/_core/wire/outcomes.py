"""What each shard made of its part of a batch, and how those answers weave back into one order."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from itertools import compress, groupby
from typing import Any, NamedTuple

from shardstore._core.blocks.jobs import Applied
from shardstore._core.schema import Schema
from shardstore._core.shards.periods import Drop
from shardstore._core.shards.routing import EVERY_SHARD, shard_of
from shardstore._core.shards.spread import places_by_shard
from shardstore._core.structures import Batch, Changes, Counts
from shardstore._core.wire.batches import SplitBatch
from shardstore._core.wire.lists import ListReceiver, WholeLists
from shardstore._model.values.appended import Appended
from shardstore._model.values.codec import pack, unpack, unpack_writes


class Sweep(NamedTuple):
    """What the `delete_prefix` at `place` of a part removed. A negative place is a window's drop."""

    place: int
    keys: list[str]
    olds: list[Any]


class PartChanges(NamedTuple):
    """`olds[n]` and `news[n]` are the values around write n; both are `None` if it made no change itself."""

    olds: list[Any]
    news: list[Any]
    sweeps: list[Sweep]

    def packed(self, schema: Schema, lists: WholeLists) -> bytes:
        if not schema.appends:
            return pack([*self, []])
        longest: dict[int, Appended] = {}
        for value in filter(None, self.olds + self.news):
            if value.length >= longest.get(id(value.items), value).length:
                longest[id(value.items)] = value
        numbers = {identity: number for number, identity in enumerate(longest)}
        olds, news = (
            [value and [numbers[id(value.items)], value.length, value.size] for value in column]
            for column in (self.olds, self.news)
        )
        sent = [lists.to_wire(value) for value in longest.values()]
        deleted = [old for old, new in zip(self.olds, self.news, strict=True) if old and not new]
        lists.forget(deleted + [old for sweep in self.sweeps for old in sweep.olds])
        return pack([olds, news, self.sweeps, sent])

    @classmethod
    def unpacked(cls, packed: bytes, receiver: ListReceiver) -> PartChanges:
        olds, news, sweeps, sent = unpack(packed)
        if lists := [receiver.from_wire(wire) for wire in sent]:
            olds, news = ([ref and Appended(lists[ref[0]], *ref[1:]) for ref in own] for own in (olds, news))
        return cls(olds, news, [Sweep(*sweep) for sweep in sweeps])


class Outcome(NamedTuple):
    """A shard's answer. Its changes stay packed until they are read, unless they hold lists."""

    counts: Counts
    changes: bytes | PartChanges
    failed_at: int = -1
    failure: str = ""

    def to_wire(self, schema: Schema, lists: WholeLists) -> list[object]:
        packed = self.changes if isinstance(self.changes, bytes) else self.changes.packed(schema, lists)
        return [self.counts.writes, self.counts.keys, self.counts.bytes, self.failed_at, self.failure, packed]

    @classmethod
    def from_wire(cls, wire: Any, schema: Schema, receiver: ListReceiver) -> Outcome:
        writes, keys, size, failed_at, failure, packed = wire
        changes = PartChanges.unpacked(packed, receiver) if schema.appends and packed else packed
        return cls(Counts(keys, size, writes), changes, failed_at, failure)


class SplitChanges:
    """A batch's outcomes, one for each of its parts or `None`."""

    def __init__(self, batch: SplitBatch, outcomes: list[Outcome | None]) -> None:
        self.batch = batch
        self.outcomes = outcomes
        self._merged: Changes | None = None

    def counts(self) -> list[Counts]:
        return [Counts() if outcome is None else outcome.counts for outcome in self.outcomes]

    def merged(self) -> Changes:
        if self._merged is None:
            self._merged = _woven(self.batch, [_changes_of(outcome) for outcome in self.outcomes])
        return self._merged

    def first_failure(self) -> str | None:
        """That of the write that comes first, whichever shard it went to."""
        failures = [
            (_places_of(shard, self.batch.route)[outcome.failed_at], outcome.failure)
            for shard, outcome in enumerate(self.outcomes)
            if outcome is not None and outcome.failure
        ]
        return min(failures)[1] if failures else None


def outcomes_to_wire(outcomes: list[Outcome | None], schema: Schema, lists: WholeLists) -> list[object]:
    return [outcome and outcome.to_wire(schema, lists) for outcome in outcomes]


def outcomes_from_wire(wire: Any, schema: Schema, receiver: ListReceiver) -> list[Outcome | None]:
    return [own and Outcome.from_wire(own, schema, receiver) for own in wire]


def outcomes_of(applied: Applied, batch: Batch, drops: Sequence[Drop], shards: int) -> list[Outcome | None]:
    """What a batch did, as the answers of the shards that it was split for."""
    if isinstance(applied, SplitChanges):
        return applied.outcomes
    changes, seed = applied.merged(), batch.schema.seed
    if not len(changes) and not len(batch):
        return [None] * shards
    olds, news, ranges = changes.by_write(batch)
    route = batch.route(shards) if shards > 1 else b""
    parts = [PartChanges(olds, news, [])] if shards == 1 else _parts_of(olds, news, route, shards)
    if changes.dropped or ranges:
        _, keys, removed, _ = changes.columns()
        places = {segment: at - len(drops) for at, (segment, _) in enumerate(drops)}
        for segment, run in groupby(range(changes.dropped), lambda at: keys[at].partition(":")[0]):
            _sweep(parts[shard_of(segment, seed, shards)], places[segment], list(run), keys, removed)
        places_in_part = cache(lambda shard: _places_of(shard, route))
        for write, first, end in ranges:
            for shard, swept in places_by_shard(keys[first:end], seed, shards).items():
                place = bisect_left(places_in_part(shard), write) if shards > 1 else write
                _sweep(parts[shard], place, [first + at for at in swept], keys, removed)
    return [
        Outcome(counts, part) if part.olds or part.sweeps else None
        for counts, part in zip(applied.counts(), parts, strict=True)
    ]


def applied_to_wire(applied: Applied, schema: Schema, lists: WholeLists) -> list[object]:
    """For a receiver that never had the batch. Changes that are in order already travel as one part."""
    if isinstance(applied, SplitChanges):
        return [applied.batch, outcomes_to_wire(applied.outcomes, schema, lists)]
    ordinals, keys, olds, news = applied.merged().columns()
    batch = SplitBatch(ordinals, [1] * len(keys), bytes(len(keys)), [], [pack([b"", keys, []])])
    counts = Counts(*map(sum, zip(*applied.counts(), strict=True)))
    return [batch, [Outcome(counts, PartChanges(olds, news, [])).to_wire(schema, lists)]]


def applied_from_wire(wire: Any, schema: Schema, receiver: ListReceiver) -> SplitChanges:
    batch, outcomes = wire
    return SplitChanges(SplitBatch(*batch), outcomes_from_wire(outcomes, schema, receiver))


def _mask(shard: int, route: bytes) -> bytes:
    table = bytearray(256)
    table[shard] = table[EVERY_SHARD] = 1
    return route.translate(table)


def _places_of(shard: int, route: bytes) -> list[int]:
    """Where the writes of a shard's part stand among all the writes."""
    return list(compress(range(len(route)), _mask(shard, route)))


def _parts_of(olds: list[Any], news: list[Any], route: bytes, shards: int) -> list[PartChanges]:
    masks = (_mask(shard, route) for shard in range(shards))
    return [PartChanges(list(compress(olds, mask)), list(compress(news, mask)), []) for mask in masks]


def _sweep(part: PartChanges, place: int, run: list[int], keys: list[str], olds: list[Any]) -> None:
    part.sweeps.append(Sweep(place, [keys[at] for at in run], [olds[at] for at in run]))


def _changes_of(outcome: Outcome | None) -> PartChanges:
    if outcome is None:
        return PartChanges([], [], [])
    changes = outcome.changes
    return PartChanges.unpacked(changes, ListReceiver()) if isinstance(changes, bytes) else changes


def _woven(batch: SplitBatch, parts: list[PartChanges]) -> Changes:
    ordinals: list[int] = []
    keys: list[str] = []
    olds: list[Any] = []
    news: list[Any] = []

    def add_removals(ordinal: int, removed: Any) -> None:
        for key, old in removed:
            ordinals.append(ordinal)
            keys.append(key)
            olds.append(old)
            news.append(None)

    sweeps = [{one.place: list(zip(one.keys, one.olds, strict=True)) for one in own.sweeps} for own in parts]
    for _, removed in sorted((place, own[place]) for own in sweeps for place in own if place < 0):
        add_removals(0, removed)  # one shard owns all of a window, so ordering the windows is enough
    writes = [
        enumerate(zip(unpack_writes(packed)[1], part.olds, part.news, strict=True) if packed else ())
        for packed, part in zip(batch.parts, parts, strict=True)
    ]
    for ordinal, shard in zip(batch.ordinal_of_each_write(), batch.route, strict=True):
        if shard == EVERY_SHARD:
            swept = [own.get(next(run)[0], ()) for own, run in zip(sweeps, writes, strict=True)]
            add_removals(ordinal, sorted(pair for pairs in swept for pair in pairs))
            continue
        place, (key, old, new) = next(writes[shard])
        if old is None and new is None:
            add_removals(ordinal, sweeps[shard].get(place, ()))
        else:
            ordinals.append(ordinal)
            keys.append(key)
            olds.append(old)
            news.append(new)
    return Changes(ordinals, keys, olds, news)
