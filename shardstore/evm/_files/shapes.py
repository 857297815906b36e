"""What the keys of an object say: that it is a log, a header or a transaction, and in which block."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from shardstore.evm import _values
from shardstore.evm._files.fields import TOPIC_FIELDS, Fields, are_of_blocks, fields_of, plain_name

Whereabouts = dict[str, Any]
"""Cells that the logs within an object take where they lack their own."""

_OF_BLOCK = ("block_number", "block_hash", "block_timestamp")
_OF_TRANSACTION = ("transaction_hash", "transaction_index")
_IDENTIFYING = ("block_number", "block_hash", "transaction_hash")
_TRANSACTION_KEYS = {"from", "to", "fromaddress", "toaddress", "input", "gasprice", "cumulativegasused"}
_TRANSACTION_NAME = re.compile(r"(transaction|tx|txn|receipt)s?$")
BLOCK_NAME = re.compile("block|header")
OTHER_BLOCK_NAME = re.compile(
    r"uncle|ommer|parent|prev|next|latest|l1|origin|final|safe|^(from|to|start|end|first|last|head|tip|best)"
    r"(block.*)?$"
)
_CACHED_KEYS_MAX = 200


@dataclass(frozen=True, slots=True)
class Shape:
    fields: Fields
    key_of: dict[str, str]
    """The key of each field that is there."""

    used_fields: tuple[str, ...]
    unused_keys: tuple[str, ...]
    names: dict[str, str]
    """Each key's plain name."""

    has_topics: bool
    is_header: bool
    is_transaction: bool
    problem: str | None
    """Why this cannot be a log or a header. It can still hold some."""

    def name_of(self, field: str) -> str | None:
        return self.names[self.key_of[field]] if field in self.key_of else None

    def key_named(self, name: str) -> str | None:
        return next((key for key, plain in self.names.items() if plain == name), None)


def shape_of(keys: tuple[str, ...]) -> Shape:
    return _shape(keys) if len(keys) <= _CACHED_KEYS_MAX else _shape.__wrapped__(keys)


@lru_cache(maxsize=256)
def _shape(keys: tuple[str, ...]) -> Shape:
    names = {key: plain_name(key) for key in keys}
    plain = list(names.values())
    # ethers and GraphQL call the log index `index`. pandas puts its row number first under that name.
    is_index_own = plain[:1] != ["index"] or not {"account", "transaction"}.isdisjoint(plain)
    problem = None
    try:
        fields = fields_of(keys, is_index_own and not {"topics", "topic0"}.isdisjoint(plain))
    except _values.BadValue as error:
        first_keys = {name: key for key, name in reversed(names.items())}
        problem, fields = str(error), fields_of([key * (first_keys[names[key]] == key) for key in keys])
    key_of = {field: key for field, key in zip(fields, keys, strict=True) if field}
    has_topics = not key_of.keys().isdisjoint(("topics", *TOPIC_FIELDS))
    is_transaction = not _TRANSACTION_KEYS.isdisjoint(plain)
    unused = tuple(key for field, key in zip(fields, keys, strict=True) if not field)
    return Shape(
        fields,
        key_of,
        tuple(key_of),
        unused,
        names,
        has_topics,
        are_of_blocks(fields),
        is_transaction,
        problem,
    )


def _is_plainly_a_block(shape: Shape) -> bool:
    """Anything may mention a block's number. Only a block has a parent, or calls that number its own."""
    return "parent_hash" in shape.key_of or shape.name_of("block_number") in ("number", "height")


def is_transaction(shape: Shape, name: str) -> bool:
    """`name` is that of the key above the object."""
    if _is_plainly_a_block(shape):
        return False
    return shape.is_transaction or bool(_TRANSACTION_NAME.search(name))


def _differ(field: str, first: Any, second: Any) -> bool:
    if first == second or first is None or second is None:
        return False
    read = _values.integer if field == "block_number" else _values.word
    with suppress(_values.BadValue):
        return read(first) != read(second)
    return True


def within(outer: Whereabouts, inner: Whereabouts) -> Whereabouts:
    """`inner`, and what `outer` adds unless it speaks of another block or transaction."""
    for field in _IDENTIFYING:
        if field in inner and field in outer and _differ(field, outer[field], inner[field]):
            foreign = _OF_TRANSACTION if field == "transaction_hash" else _OF_BLOCK + _OF_TRANSACTION
            outer = {name: cell for name, cell in outer.items() if name not in foreign}
    return outer | inner


def _own_whereabouts(value: dict[str, Any], shape: Shape, name: str) -> Whereabouts:
    keys = {field: shape.key_of.get(field) for field in _OF_BLOCK + _OF_TRANSACTION}
    is_hash_bare = shape.name_of("block_hash") == "hash"
    if is_transaction(shape, name):
        keys["transaction_hash"] = keys["transaction_hash"] or shape.key_named("hash")
        keys["transaction_index"] = keys["transaction_index"] or shape.key_named("index")
        if is_hash_bare:
            keys["block_hash"] = None
    elif not (keys["block_number"] or BLOCK_NAME.search(name) or shape.key_named("logs")):
        # An envelope's own hash and time are not a block's.
        if is_hash_bare:
            keys["block_hash"] = None
        if not keys["block_hash"] and shape.name_of("block_timestamp") in ("timestamp", "datetime"):
            keys["block_timestamp"] = None
    cells = {field: value[key] for field, key in keys.items() if key is not None}
    return {field: cell for field, cell in cells.items() if not isinstance(cell, dict | list | None)}


def whereabouts_of(value: dict[str, Any], shape: Shape, name: str, depth: int = 2) -> Whereabouts:
    """From the object's own keys, and from a header or a transaction that is one of its members."""
    beside: Whereabouts = {}
    for key, member in value.items() if depth else ():
        if type(member) is not dict or OTHER_BLOCK_NAME.search(inner_name := shape.names.get(key, "")):
            continue
        inner = shape_of(tuple(member))
        is_named = (
            BLOCK_NAME.search(inner_name) or _TRANSACTION_NAME.search(inner_name) or "meta" in inner_name
        )
        if (is_named or (inner.is_header and _is_plainly_a_block(inner))) and not inner.has_topics:
            more = whereabouts_of(member, inner, inner_name, depth - 1)
            if any(_differ(field, beside.get(field), more.get(field)) for field in _IDENTIFYING):
                return _own_whereabouts(value, shape, name)
            beside = more | beside
    own = _own_whereabouts(value, shape, name)
    is_number_bare = shape.name_of("block_number") in ("number", "height") and not shape.is_header
    if is_number_bare and _differ("block_number", beside.get("block_number"), own.get("block_number")):
        # It may count the envelopes, or be the chain's height. Neither number is sure.
        return {}
    return within(beside, own)


def cells_of_log(log: dict[str, Any], shape: Shape) -> dict[str, Any]:
    """For a log with objects in it, where `transaction: {hash}` stands for `transactionHash`."""
    cells = {field: log[key] for field, key in shape.key_of.items()}
    for key, member in log.items():
        if type(member) is not dict or len(member) > _CACHED_KEYS_MAX:
            continue
        # web3.js keeps the topics and the data under `raw`, and some indexers under `log`.
        prefix = "" if shape.names[key] in ("raw", "log") and not shape.has_topics else key
        for field, joined in shape_of(tuple(prefix + name for name in member)).key_of.items():
            if isinstance(cells.get(field, {}), dict) and shape.names[key]:
                cells[field] = member[joined[len(prefix) :]]
    return cells
