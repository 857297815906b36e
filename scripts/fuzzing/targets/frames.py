"""A frame from a client is refused, or holds batches that apply, travel and are taken back exactly."""

from decimal import Decimal
from typing import Any

from shardstore import Store, WriteError
from shardstore._core.schema import schemas_of
from shardstore._core.structures import Batch, Changes, ShardMaps, WriteFailed
from shardstore._core.wire.batches import SplitBatch, batch_from_client
from shardstore._core.wire.outcomes import SplitChanges, outcomes_of
from shardstore._model.values.codec import pack
from shardstore._model.values.policies import DELETE, DELETE_PREFIX
from shardstore._node.requests import Malformed, checked_store, parse_request

_SHARDS = 2
_SAMPLES: list[tuple[Store[Any], object]] = [
    (Store("a", "add", "int64"), 2**62),
    (Store("b", "set_sum", "bigint"), -(2**70)),
    (Store("c", "add", "bigdecimal"), Decimal("1.25E-3")),
    (Store("d", "max", "float64"), 1.5),
    (Store("e", "append", "string"), "é"),
    (Store("f", "set_if_not_exists", "record"), {"a": [1, None]}),
]
_SCHEMAS = schemas_of(tuple(store for store, _ in _SAMPLES))


def seeds() -> list[bytes]:
    frames = [pack([1, "hello", 1, None]), pack([2, "get", 0, 0, ["k"]])]
    for schema, (_, value) in zip(_SCHEMAS, _SAMPLES, strict=True):
        batch = Batch(schema, 1)
        batch.write_many(schema.policy.verbs[-1], 1, ["a:1", "b", "c:2", "a:1"], value)
        for verb, key in ((DELETE, "b"), (DELETE_PREFIX, "c"), (DELETE_PREFIX, "a:")):
            batch.write(verb, 2, key, None)
        batch.close("")
        frames.append(pack([3, "commit", [1, 2, "x", None], None, [[schema.index, batch.split(_SHARDS)]]]))
    return frames


def check(data: bytes) -> None:
    try:
        request = parse_request(data)
        writes = request.arguments[2] if request.name in ("seal", "commit") else []
        for store, wire in (pair for pair in writes if type(pair) is list and len(pair) == 2):
            _check_batch(batch_from_client(wire, _SCHEMAS[checked_store(store, len(_SCHEMAS))], 1, _SHARDS))
    except (Malformed, WriteError, WriteFailed):
        pass


def _check_batch(batch: Batch) -> None:
    maps = ShardMaps(batch.schema, _SHARDS)
    changes = maps.apply(batch, ())
    answered = SplitChanges(SplitBatch(*batch.split(_SHARDS)), outcomes_of(changes, batch, (), _SHARDS))
    if pack(answered.merged().columns()) != pack(changes.columns()):
        raise AssertionError("the outcomes weave into other changes")
    maps.restore(Changes.inverse([changes]))
    if maps.size:
        raise AssertionError("taking the batch back left something")
