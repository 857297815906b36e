"""Counts of keys, bytes and writes by store and shard, and the report and the errors made of them."""

from collections.abc import Iterable
from heapq import nsmallest
from typing import Any, NamedTuple

from shardstore._core.schema import Schema
from shardstore._core.shards.ranges import Entries
from shardstore._core.structures import Counts
from shardstore._model.checks import shown
from shardstore._model.values.appended import utf8_size, value_size
from shardstore.errors import LimitError

_SEGMENTS_NAMED = 3


class Largest(NamedTuple):
    """The first segments that hold the most bytes, each after its negated size: of all keys, or of some."""

    segments: list[tuple[int, str]]
    is_of_all: bool = True


def largest(pages: Iterable[Entries], is_of_all: bool = True) -> Largest:
    sizes: dict[str, int] = {}
    for keys, values in pages:
        for key, value in zip(keys, values, strict=True):
            segment = key.partition(":")[0]
            sizes[segment] = sizes.get(segment, 0) + utf8_size(key) + value_size(value)
    return Largest(
        nsmallest(_SEGMENTS_NAMED, [(-size, segment) for segment, size in sizes.items()]), is_of_all
    )


def combined(counts: list[Counts], growth: Iterable[Counts], sign: int = 1) -> list[Counts]:
    """Shard by shard."""
    return [
        Counts(own.keys + sign * more.keys, own.bytes + sign * more.bytes, own.writes + sign * more.writes)
        for own, more in zip(counts, growth, strict=True)
    ]


def only_writes(counts: list[Counts]) -> list[Counts]:
    return [Counts(writes=own.writes) for own in counts]


def report(schemas: list[Schema], counts: list[list[Counts]], mailbox_depths: list[int]) -> dict[str, Any]:
    total = _summed([own for shards in counts for own in shards])
    stores = {
        schema.name: {
            "policy": schema.store.policy,
            "value_type": schema.value_type.name,
            "max_bytes": schema.store.max_bytes,
            **_summed(shards),
            "shards": [own._asdict() for own in shards],
        }
        for schema, shards in zip(schemas, counts, strict=True)
    }
    by_shard = []
    for number, depth in enumerate(mailbox_depths):
        own = _summed([shards[number] for shards in counts])
        share = own["writes"] / total["writes"] if total["writes"] else 0.0
        by_shard.append({**own, "write_share": share, "mailbox_depth": depth})
    return {**total, "stores": stores, "shards": by_shard}


def _summed(rows: list[Counts]) -> dict[str, int]:
    return {name: sum(getattr(row, name) for row in rows) for name in Counts._fields}


def write_refused(block_number: int, schema: Schema, failure: object) -> LimitError:
    return LimitError(f"block {block_number}, store {schema.name!r}, {failure} The block was not applied.")


def size_refused(block_number: int, schema: Schema, size: int, by_shard: list[Largest]) -> LimitError:
    segments = sorted((held, name) for own in by_shard for held, name in own.segments)[:_SEGMENTS_NAMED]
    named = ", ".join(f"{shown(name)} ({-held:,} bytes)" for held, name in segments)
    among = "" if all(own.is_of_all for own in by_shard) else ", by the keys that are in memory,"
    return LimitError(
        f"block {block_number}, store {schema.name!r}: it would hold {size:,} bytes, above max_bytes of "
        f"{schema.max_bytes:,}. Its largest first segments{among} are {named}. "
        "Free old keys with a Window or delete_prefix, or raise max_bytes. The block was not applied."
    )
