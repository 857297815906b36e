"""Splits keys by their shard."""

from shardstore._core.routing import shard_of


def places_by_shard(keys: list[str], seed: int, shards: int) -> list[list[int]]:
    places: list[list[int]] = [[] for _ in range(shards)]
    for at in range(len(keys)):
        places[shard_of(keys[at], seed, shards)].append(at)
    return places


def entries_by_shard(
    keys: list[str], values: list[object], seed: int, shards: int
) -> list[tuple[list[str], list[object]]]:
    return [
        ([keys[at] for at in places], [values[at] for at in places])
        for places in places_by_shard(keys, seed, shards)
    ]
