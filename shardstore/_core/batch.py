"""One block's writes to one store: in rule order, and split by shard into columns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from shardstore._core.codec import pack, unpack_operands
from shardstore._core.routing import EVERY_SHARD, shard_of, shard_of_prefix
from shardstore._core.schema import DELETE_PREFIX

if TYPE_CHECKING:
    from mypy_extensions import i64


class Part:
    """The writes for one shard. It is packed and unpacked only when needed, and at most once."""

    def __init__(self, packed: bytes | None = None) -> None:
        self.verbs: list[int] = []
        self.keys: list[str] = []
        self.operands: list[object] = []
        self._packed = packed
        self._has_columns = packed is None

    def add(self, verb: int, key: str, operand: object) -> None:
        self.verbs.append(verb)
        self.keys.append(key)
        self.operands.append(operand)

    def packed(self) -> bytes:
        if self._packed is None:
            self._packed = pack([bytes(self.verbs), self.keys, self.operands])
        return self._packed

    def unpacked(self) -> Part:
        """A part with columns. This one stays as small as it was, since history may hold it."""
        if self._has_columns:
            return self
        verbs, keys, operands = unpack_operands(self.packed())
        part = Part()
        part.verbs = list(verbs)
        part.keys = keys
        part.operands = operands
        return part


class Order:
    """How to weave the shards' parts back together.

    Call n has `ordinals[n]` and made `counts[n]` writes. `route` names the shard of each write;
    `spanning` lists the prefixes that went to `EVERY_SHARD`.
    """

    def __init__(self, ordinals: list[int], counts: list[int], route: bytes, spanning: list[str]) -> None:
        self.ordinals = ordinals
        self.counts = counts
        self.route = route
        self.spanning = spanning

    def place_of(self, shard: int, index: int) -> int:
        """Where write `index` of a shard's part stands among all the writes."""
        for place in range(len(self.route)):
            if self.route[place] in (shard, EVERY_SHARD):
                if index == 0:
                    return place
                index -= 1
        raise IndexError(f"shard {shard} has no such write")


class Batch:
    """`parts[n]` is `None` where shard n has nothing to do."""

    def __init__(self, order: Order, parts: list[Part | None]) -> None:
        self.order = order
        self.parts = parts
        self.untrusted = False  # from a client, so the shards must check their parts

    def to_wire(self) -> list[object]:
        order = self.order
        parts = [None if part is None else part.packed() for part in self.parts]
        return [order.ordinals, order.counts, order.route, order.spanning, parts]


def batch_from_wire(wire: Any) -> Batch:
    ordinals, counts, route, spanning, parts = wire
    order = Order(ordinals, counts, route, spanning)
    return Batch(order, [None if packed is None else Part(packed) for packed in parts])


def empty_batch(shards: int) -> Batch:
    return Batch(Order([], [], b"", []), [None] * shards)


class Router:
    """Builds a batch from writes that come in rule order."""

    def __init__(self, seed: i64, shards: i64) -> None:
        self._seed = seed
        self._shards = shards
        self._parts = [Part() for _ in range(shards)]
        self._route: list[int] = []
        self._spanning: list[str] = []

    def add(self, verb: int, key: str, operand: object) -> None:
        if verb == DELETE_PREFIX:
            shard = shard_of_prefix(key, self._seed, self._shards)
        else:
            shard = shard_of(key, self._seed, self._shards)
        self._route.append(shard)
        if shard == EVERY_SHARD:
            self._spanning.append(key)
            for part in self._parts:
                part.add(verb, key, operand)
        else:
            self._parts[shard].add(verb, key, operand)

    def finish(self, ordinals: list[int], counts: list[int]) -> Batch:
        order = Order(ordinals, counts, bytes(self._route), self._spanning)
        return Batch(order, [part if part.keys else None for part in self._parts])


def rerouted(batch: Batch, seed: i64, shards: i64) -> Batch:
    """The same writes for this many shards, whatever hash and count split them before."""
    router = Router(seed, shards)
    parts = [Part() if part is None else part.unpacked() for part in batch.parts]
    taken = [0] * len(parts)
    route = batch.order.route
    for place in range(len(route)):
        shard: int = route[place]
        if shard == EVERY_SHARD:
            shard = 0
            for other in range(1, len(parts)):
                taken[other] += 1
        part = parts[shard]
        at = taken[shard]
        taken[shard] = at + 1
        router.add(part.verbs[at], part.keys[at], part.operands[at])
    return router.finish(batch.order.ordinals, batch.order.counts)
