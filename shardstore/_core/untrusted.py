"""Checks a batch that a client routed and packed. Whatever passes is what a `Writer` could have made."""

from typing import Any

from shardstore._core.batch import Batch, Order, Part, packed_part
from shardstore._core.codec import unpack_operands
from shardstore._core.routing import EVERY_SHARD, shard_of, shard_of_prefix
from shardstore._core.schema import BIGDECIMAL, DELETE, DELETE_PREFIX, ORDINAL_MAX, RECORD, Schema
from shardstore._core.values import checked_key, checked_prefix, checked_value
from shardstore.errors import WriteError


def _malformed(what: str) -> WriteError:
    return WriteError(f"the client sent a malformed batch: {what}. See docs/protocol.md.")


def checked_batch(wire: Any, shards: int) -> Batch:
    """Checks all but the parts, which stay packed for their shards to check."""
    if not isinstance(wire, list) or [type(field) for field in wire] != [list, list, bytes, list, list]:
        raise _malformed("it is not [ordinals, counts, route, spanning, parts]")
    route: bytes = wire[2]
    _check_calls(wire[0], wire[1], len(route))
    spanning = [checked_prefix(prefix) for prefix in wire[3]]
    if len(spanning) != route.count(EVERY_SHARD) or any(":" in prefix for prefix in spanning):
        raise _malformed("the spanning prefixes do not fit the route")
    if len(wire[4]) != shards:
        raise _malformed(f"there must be {shards} parts")
    parts: list[Part | None] = []
    routed = len(spanning)
    for shard in range(shards):
        packed: object = wire[4][shard]
        count = route.count(shard)
        routed += count
        if not (isinstance(packed, bytes) if count or spanning else packed is None):
            raise _malformed(f"part {shard} does not fit the route")
        parts.append(packed_part(packed) if isinstance(packed, bytes) else None)
    if routed != len(route):
        raise _malformed("the route names a shard that does not exist")
    batch = Batch(Order(wire[0], wire[1], route, spanning), parts)
    batch.untrusted = True
    return batch


def _check_calls(ordinals: list[object], counts: list[object], writes: int) -> None:
    highest = 0
    for ordinal in ordinals:
        if type(ordinal) is not int or not highest <= ordinal <= ORDINAL_MAX:
            raise _malformed("ordinals must be integers that never fall")
        highest = ordinal
    for count in counts:
        if type(count) is not int or count < 0:
            raise _malformed("counts must be integers from 0")
        writes -= count
    if writes or len(counts) != len(ordinals):
        raise _malformed("the counts do not fit the ordinals and the route")


def checked_part(schema: Schema, sent: object, order: Any, shard: int, shards: int) -> Part:
    """`order` is the route and the spanning prefixes that `checked_batch` passed."""
    route: bytes = order[0]
    spanning: list[str] = order[1]
    columns = _unpacked(sent.packed() if isinstance(sent, Part) else sent)
    if not isinstance(columns, list) or [type(column) for column in columns] != [bytes, list, list]:
        raise _malformed("a part is not [verbs, keys, operands]")
    verbs: bytes = columns[0]
    keys: list[object] = columns[1]
    operands: list[object] = columns[2]
    if not len(verbs) == len(keys) == len(operands) == route.count(shard) + len(spanning):
        raise _malformed("a part's columns do not fit the route")
    at = spanned = 0
    for place in range(len(route)):
        target: int = route[place]
        if target in (shard, EVERY_SHARD):
            verb: int = verbs[at]
            key = _routed_key(schema, verb, keys[at], target, shards)
            if target == EVERY_SHARD:
                if key != spanning[spanned]:
                    raise _malformed("the parts disagree on a prefix")
                spanned += 1
            if at == 0 or verb != verbs[at - 1] or operands[at] is not operands[at - 1]:
                _check_operand(schema, verb, operands[at])
            at += 1
    return Part(verbs, columns[1], operands)


def _unpacked(packed: Any) -> object:
    try:
        return unpack_operands(packed)
    except (ValueError, TypeError, ArithmeticError):
        raise _malformed("it is not msgpack") from None


def _routed_key(schema: Schema, verb: int, sent: object, target: int, shards: int) -> str:
    if verb > DELETE_PREFIX or not schema.allows[verb]:
        raise _malformed(f"the store has no verb {verb}")
    if verb == DELETE_PREFIX:
        key = checked_prefix(sent)
        owner = shard_of_prefix(key, schema.seed, shards)
    else:
        key = checked_key(sent)
        owner = shard_of(key, schema.seed, shards)
    if owner != target:
        raise _malformed("a key is routed to the wrong shard")
    return key


def _check_operand(schema: Schema, verb: int, sent: object) -> None:
    if verb >= DELETE:
        operand = None
    else:
        operand = checked_value(schema, _unpacked(sent) if schema.kind == RECORD else sent)
    # The log keeps the part as it was sent, so nothing may need converting or cutting.
    if operand is not sent and (
        type(operand) is not type(sent) or operand != sent or schema.kind == BIGDECIMAL
    ):
        raise _malformed("a value is not in its stored form")
