"""Splits writes that are in rule order into one part for each shard."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shardstore._core.batch import Batch, Order, Part, empty_part
from shardstore._core.routing import EVERY_SHARD, shard_of, shard_of_prefix
from shardstore._core.schema import DELETE_PREFIX

if TYPE_CHECKING:
    from mypy_extensions import i64


class Calls:
    """Call n wrote `operands[n]` with `verbs[n]` at `ordinals[n]`, to the next `counts[n]` of `keys`."""

    def __init__(self) -> None:
        self.ordinals: list[int] = []
        self.verbs: list[int] = []
        self.operands: list[object] = []
        self.counts: list[int] = []
        self.keys: list[str] = []

    def note(self, ordinal: int, verb: int, operand: object, count: int) -> None:
        self.ordinals.append(ordinal)
        self.verbs.append(verb)
        self.operands.append(operand)
        self.counts.append(count)

    def by_ordinal(self) -> Calls:
        starts = [0]
        for count in self.counts:
            starts.append(starts[-1] + count)
        calls = Calls()
        # The sort is stable, so ties keep call order.
        for call in sorted(range(len(self.ordinals)), key=self.ordinals.__getitem__):
            calls.note(self.ordinals[call], self.verbs[call], self.operands[call], self.counts[call])
            for at in range(starts[call], starts[call + 1]):
                calls.keys.append(self.keys[at])
        return calls


class _Columns:
    """Counted first and then filled, which is much cheaper than growing three lists."""

    def __init__(self) -> None:
        self.size: i64 = 0

    def allocate(self, spanning: i64) -> None:
        size: int = self.size + spanning
        self.verbs = bytearray(size)
        self.keys = [""] * size
        self.operands: list[object] = [None] * size
        self.size = 0

    def put(self, verb: int, key: str, operand: object) -> None:
        at = self.size
        self.verbs[at] = verb
        self.keys[at] = key
        self.operands[at] = operand
        self.size = at + 1

    def part(self) -> Part | None:
        return Part(bytes(self.verbs), self.keys, self.operands) if self.size else None


def split(calls: Calls, seed: i64, shards: i64) -> Batch:
    columns = [_Columns() for _ in range(shards)]
    order = _routed(calls, seed, columns)
    for own in columns:
        own.allocate(len(order.spanning))
    keys, route = calls.keys, order.route
    end: i64 = 0
    for call in range(len(calls.verbs)):
        verb, operand, start = calls.verbs[call], calls.operands[call], end
        end += calls.counts[call]
        for at in range(start, end):
            shard: i64 = route[at]
            if shard == EVERY_SHARD:
                for own in columns:
                    own.put(verb, keys[at], operand)
            else:
                columns[shard].put(verb, keys[at], operand)
    return Batch(order, [own.part() for own in columns])


def _routed(calls: Calls, seed: i64, columns: list[_Columns]) -> Order:
    keys = calls.keys
    route = bytearray(len(keys))
    spanning: list[str] = []
    shards: i64 = len(columns)
    end: i64 = 0
    for call in range(len(calls.verbs)):
        is_prefix, start = calls.verbs[call] == DELETE_PREFIX, end
        end += calls.counts[call]
        for at in range(start, end):
            key = keys[at]
            shard = shard_of_prefix(key, seed, shards) if is_prefix else shard_of(key, seed, shards)
            route[at] = shard
            if shard == EVERY_SHARD:
                spanning.append(key)
            else:
                columns[shard].size += 1
    return Order(calls.ordinals, calls.counts, bytes(route), spanning)


def rerouted(batch: Batch, seed: i64, shards: i64) -> Batch:
    """The same writes for this many shards, whatever hash and count split them before."""
    parts = [empty_part() if part is None else part.unpacked() for part in batch.parts]
    if len(parts) == shards and all(_owns(shard, parts[shard], seed, shards) for shard in range(shards)):
        return Batch(batch.order, [part if part.keys else None for part in parts])
    writes = Calls()
    taken = [0] * len(parts)
    for shard in batch.order.route:
        if shard == EVERY_SHARD:
            shard = 0
            for other in range(1, len(parts)):
                taken[other] += 1
        part, at = parts[shard], taken[shard]
        taken[shard] = at + 1
        writes.note(0, part.verbs[at], part.operands[at], 1)
        writes.keys.append(part.keys[at])
    again = split(writes, seed, shards)
    again.order.ordinals, again.order.counts = batch.order.ordinals, batch.order.counts
    return again


def _owns(shard: i64, part: Part, seed: i64, shards: i64) -> bool:
    for at in range(len(part.keys)):
        key = part.keys[at]
        if shard_of(key, seed, shards) != shard and (part.verbs[at] != DELETE_PREFIX or ":" in key):
            return False
    return True
