"""Splits keys by their shard."""

from shardstore._core.structures import shards_of


def places_by_shard(keys: list[str], seed: int, shards: int) -> dict[int, list[int]]:
    places: dict[int, list[int]] = {}
    for at, shard in enumerate(shards_of(keys, seed, shards)):
        places.setdefault(shard, []).append(at)
    return places
