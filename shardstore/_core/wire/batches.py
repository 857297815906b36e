"""A batch that is split into a packed part for each shard, and the way back. It trusts none of it."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, compress, repeat
from operator import le
from typing import Any, NamedTuple

from shardstore._core.schema import Schema
from shardstore._core.shards.ranges import KeyRange
from shardstore._core.shards.routing import EVERY_SHARD
from shardstore._core.structures import Batch
from shardstore._model.values.codec import unpack_record, unpack_writes
from shardstore._model.values.limits import ORDINAL_MAX
from shardstore._model.values.policies import DELETE_PREFIX
from shardstore._model.values.shapes import Shape, without_classes
from shardstore._model.values.typed_records import Convert, flattener
from shardstore._model.values.value_types import RECORD
from shardstore.errors import ShardstoreError, WriteError

RECEIVED = "its writes were made in another process."
_BYTES_BEFORE_VERBS = 6  # in a packed part, at most


class SplitBatch(NamedTuple):
    """Call n has `ordinals[n]` and made `counts[n]` writes. `route` names the shard of each write.

    `spanning` lists the prefixes that went to `EVERY_SHARD`. A part is `None` if it would be empty.
    """

    ordinals: list[int]
    counts: list[int]
    route: bytes
    spanning: list[str]
    parts: list[bytes | None]

    def ordinal_of_each_write(self) -> Iterator[int]:
        return chain.from_iterable(map(repeat, self.ordinals, self.counts))


class Part(NamedTuple):
    verbs: bytes = b""
    keys: tuple[Any, ...] = ()
    operands: tuple[Any, ...] = ()


class Malformed(Exception):
    pass


def batch_of_part(packed: bytes | None, schema: Schema) -> Batch:
    """For a shard, which needs the order of its writes but not their ordinals."""
    part = _part(packed)
    return _batch(schema, 0, (0,) * len(part.verbs), part)


def batch_from_wire(wire: Any, schema: Schema, block_number: int) -> Batch:
    """From any number of parts, whatever hash split them. Raises `Malformed`."""
    return _batch(schema, block_number, *_ordinals_and_writes(wire))


def batch_within(wire: Any, schema: Schema, block_number: int, wanted: KeyRange) -> Batch:
    """Only the writes that can change a key in the range."""
    _, _, route, _, parts = wire
    needle, head = wanted.shared_prefix().encode(), len(route) + _BYTES_BEFORE_VERBS
    if not any(part and (needle in part or DELETE_PREFIX in part[:head]) for part in parts):
        return _batch(schema, block_number, (), Part())
    ordinals, (verbs, keys, operands) = _ordinals_and_writes(wire)
    start, stop = wanted.start, wanted.stop
    kept = [
        (start <= key and (stop is None or key < stop)) or verb == DELETE_PREFIX
        for verb, key in zip(verbs, keys, strict=True)
    ]
    writes = Part(bytes(compress(verbs, kept)), tuple(compress(keys, kept)), tuple(compress(operands, kept)))
    return _batch(schema, block_number, tuple(compress(ordinals, kept)), writes)


def _ordinals_and_writes(wire: Any) -> tuple[tuple[int, ...], Part]:
    split = _checked_split(wire)
    parts = [_part(packed) for packed in split.parts]
    for shard, part in enumerate(parts):
        if len(part.verbs) != split.route.count(shard) + len(split.spanning):
            raise Malformed(f"part {shard} does not fit the route")
    if sum(len(part.verbs) - len(split.spanning) for part in parts) + len(split.spanning) != len(split.route):
        raise Malformed("the route names a shard that does not exist")
    woven = parts[0] if len(parts) == 1 else _woven(parts, split.route)
    return tuple(split.ordinal_of_each_write()), woven


def batch_from_client(wire: Any, schema: Schema, block_number: int, shards: int) -> Batch:
    """Whatever passes is what a `Writer` could have made."""
    try:
        batch = batch_from_wire(wire, schema, block_number)
        split = SplitBatch(*wire)
        if len(split.parts) != shards:
            raise Malformed(f"there must be {shards} parts")
        if batch.route(shards) != split.route:
            raise Malformed("a key is routed to the wrong shard")
        if split.spanning and split.spanning != _spanning_prefixes(split):
            raise Malformed("the spanning prefixes do not fit the route")
        if schema.value_type is RECORD:
            _check_records(batch)
    except Malformed as error:
        raise WriteError(
            f"block {block_number}, store {schema.name!r}: the client sent a malformed batch: {error}. "
            "See docs/protocol.md."
        ) from None
    return batch


def _batch(schema: Schema, block_number: int, ordinals: tuple[int, ...], writes: Part) -> Batch:
    batch = Batch(schema, block_number)
    try:
        batch.extend(ordinals, *writes)
    except ShardstoreError as error:
        raise Malformed(str(error).rstrip(".")) from None
    batch.close(RECEIVED)
    return batch


def _checked_split(wire: Any) -> SplitBatch:
    if type(wire) is not list or list(map(type, wire)) != [list, list, bytes, list, list]:
        raise Malformed("it is not [ordinals, counts, route, spanning, parts]")
    split = ordinals, counts, route, spanning, parts = SplitBatch(*wire)
    if not {int}.issuperset(map(type, ordinals)) or not all(
        map(le, [0, *ordinals], [*ordinals, ORDINAL_MAX])
    ):
        raise Malformed("ordinals must be integers that never fall")
    if not {int}.issuperset(map(type, counts)) or min(counts, default=0) < 0:
        raise Malformed("counts must be integers from 0")
    if len(counts) != len(ordinals) or sum(counts) != len(route):
        raise Malformed("the counts do not fit the ordinals and the route")
    if len(spanning) != route.count(EVERY_SHARD):
        raise Malformed("the spanning prefixes do not fit the route")
    if not 1 <= len(parts) <= EVERY_SHARD:
        raise Malformed("there must be a part for each shard")
    return split


def _part(packed: object) -> Part:
    if packed is None:
        return Part()
    try:
        columns = unpack_writes(packed)  # type: ignore[arg-type]
    except (ValueError, TypeError, ArithmeticError):
        raise Malformed("a part is not msgpack") from None
    if type(columns) is not tuple or tuple(map(type, columns)) != (bytes, tuple, tuple):
        raise Malformed("a part is not [verbs, keys, operands]")
    if len(set(map(len, columns))) != 1:
        raise Malformed("a part's columns differ in length")
    return Part(*columns)


def _woven(parts: list[Part], route: bytes) -> Part:
    verbs, keys, operands = (_woven_column(columns, route) for columns in zip(*parts, strict=True))
    return Part(bytes(verbs), keys, operands)


def _woven_column(columns: Sequence[Any], route: bytes) -> tuple[Any, ...]:
    runs = [iter(column) for column in columns]

    def from_every_part() -> Iterator[object]:
        for first, *others in zip(*runs, strict=False):
            if any(other != first for other in others):
                raise Malformed("the parts disagree on a prefix")
            yield first

    by_shard = {**dict(enumerate(runs)), EVERY_SHARD: from_every_part()}
    return tuple(map(next, map(by_shard.__getitem__, route)))


def _spanning_prefixes(split: SplitBatch) -> list[object]:
    first_part = split.route.translate(None, bytes(range(1, EVERY_SHARD)))
    keys = _part(split.parts[0]).keys
    return [keys[at] for at, shard in enumerate(first_part) if shard == EVERY_SHARD]


def _check_records(batch: Batch) -> None:
    shape = batch.schema.shape
    flatten = None if shape is None else _flattener_of_dicts(shape)
    for packed in {operand for _, _, _, operand in batch.calls(0)} - {None}:
        try:
            record = unpack_record(packed)
            is_stored_form = RECORD.checked(record if flatten is None else flatten(record)) == packed
        except (ValueError, TypeError, ArithmeticError):
            raise Malformed("a record is not msgpack") from None
        except ShardstoreError as error:
            raise Malformed(str(error).rstrip(".")) from None
        if not is_stored_form:
            raise Malformed("a value is not in its stored form")


@lru_cache(maxsize=256)
def _flattener_of_dicts(shape: Shape) -> Convert:
    return flattener(without_classes(shape))
