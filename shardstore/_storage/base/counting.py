"""Counts a base's keys by reading them all."""

from collections.abc import Iterable

from shardstore._core.schema import Schema
from shardstore._core.shards.cold import all_pages
from shardstore._core.shards.ranges import KeyRange
from shardstore._core.structures import Counts, shards_of
from shardstore._model.values.appended import utf8_size, value_size
from shardstore._storage.base.reading import Base


def counted(base: Base, schemas: Iterable[Schema], shards: int) -> dict[str, list[Counts]]:
    """By store and shard."""
    counts = {}
    for schema in schemas:
        numbers, sizes = [0] * shards, [0] * shards
        for keys, values in all_pages(base.shelf(schema.name), KeyRange()):
            for shard, key, value in zip(shards_of(keys, schema.seed, shards), keys, values, strict=True):
                numbers[shard] += 1
                sizes[shard] += utf8_size(key) + value_size(value)
        counts[schema.name] = list(map(Counts, numbers, sizes))
    return counts
