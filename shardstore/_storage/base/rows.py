"""The keys and values of the base's rows. Their bytes sort as the things that they stand for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from shardstore._core.blocks.chain import Link, link_from_wire
from shardstore._core.kept.archive import Shortened
from shardstore._core.structures import Counts
from shardstore._model.values.codec import pack, packer, unpack

Rows = tuple[list[bytes], list[bytes | None]]  # keys, and their values or `None` to delete them

BLOCKS, CLOSED, HISTORY, KEYS, MARK = b"b", b"c", b"h", b"k", b"m"
SPACES_OF_A_STORE = (CLOSED, HISTORY, KEYS)
NUMBER_BYTES = 8
_END_OF_KEY = b"\0\0"
_ESCAPED_ZERO = b"\0\1"


class Mark(NamedTuple):
    """What a base holds: the state after event `seq`, which committed `block`.

    `counts` is by store and shard, and `floors` has the first readable block of each history.
    """

    seq: int
    position: str
    block: Link | None = None
    first_number: int = -1
    counts: Mapping[str, list[Counts]] = MappingProxyType({})
    floors: Mapping[str, int] = MappingProxyType({})

    @property
    def number(self) -> int:
        return -1 if self.block is None else self.block.number

    def rows(self) -> Rows:
        counts = {name: [own[:2] for own in by_shard] for name, by_shard in self.counts.items()}
        block = self.block and self.block.to_wire()
        return [MARK], [pack([self.seq, self.position, block, self.first_number, counts, dict(self.floors)])]

    @classmethod
    def from_wire(cls, wire: Any) -> Mark:
        seq, position, block, first_number, counts, floors = wire
        by_store = {name: [Counts(*own) for own in by_shard] for name, by_shard in counts.items()}
        return cls(seq, position, block and link_from_wire(block), first_number, by_store, floors)


def space_of(kind: bytes, store_id: int) -> bytes:
    return kind + store_id.to_bytes(4)


def end_of(space: bytes) -> bytes:
    """Above every row of the space: no UTF-8 has this byte."""
    return space + b"\xff"


def key_rows(space: bytes, keys: list[str], values: Iterable[object]) -> Rows:
    packed = packer()
    return [space + key.encode() for key in keys], [None if one is None else packed(one) for one in values]


def unpacked_all(values: list[bytes]) -> list[Any]:
    """In one call, which is several times cheaper than a call for each."""
    return list(unpack(b"".join([b"\xdd", len(values).to_bytes(4), *values])))


def block_key(number: int) -> bytes:
    return BLOCKS + number.to_bytes(NUMBER_BYTES)


def history_stem(space: bytes, key: str) -> bytes:
    """A block's number follows it."""
    return space + key.encode().replace(b"\0", _ESCAPED_ZERO) + _END_OF_KEY


def key_of_history_row(space: bytes, row: bytes) -> str:
    return row[len(space) : -NUMBER_BYTES - len(_END_OF_KEY)].replace(_ESCAPED_ZERO, b"\0").decode()


def old_value(packed: bytes) -> object:
    """No stored value is an array, so one stands for a `Shortened`."""
    value = unpack(packed)
    return Shortened(*value) if type(value) is list else value
