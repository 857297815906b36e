"""One block's writes to one store: in rule order, and split by shard into columns."""

from __future__ import annotations

from typing import Any

from shardstore._core.codec import pack, unpack_operands
from shardstore._core.routing import EVERY_SHARD


class Part:
    """The writes for one shard. It is packed only when needed, and then gives up its columns."""

    def __init__(
        self, verbs: bytes, keys: list[str], operands: list[object], packed: bytes | None = None
    ) -> None:
        self.verbs = verbs
        self.keys = keys
        self.operands = operands
        self._packed = packed

    def packed(self) -> bytes:
        if self._packed is None:
            self._packed = pack([self.verbs, self.keys, self.operands])
            self.verbs, self.keys, self.operands = b"", [], []
        return self._packed

    def unpacked(self) -> Part:
        """A part with columns. This one stays as small as it was, since history may hold it."""
        if self._packed is None:
            return self
        verbs, keys, operands = unpack_operands(self.packed())
        return Part(verbs, keys, operands)


def packed_part(packed: bytes) -> Part:
    return Part(b"", [], [], packed)


def empty_part() -> Part:
    return Part(b"", [], [])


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
    return Batch(order, [None if packed is None else packed_part(packed) for packed in parts])


def empty_batch(shards: int) -> Batch:
    return Batch(Order([], [], b"", []), [None] * shards)
