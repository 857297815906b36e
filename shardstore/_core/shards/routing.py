"""Which shard owns a key. Clients route too, so docs/protocol.md fixes this hash."""

from functools import lru_cache

SHARDS_MAX = 255
EVERY_SHARD = 255


def shard_of(key: str, seed: int, shards: int) -> int:
    return _hash(key.partition(":")[0], seed) * shards >> 32 if shards > 1 else 0


def shard_of_prefix(prefix: str, seed: int, shards: int) -> int:
    """A prefix with no colon can match many first segments."""
    return shard_of(prefix, seed, shards) if ":" in prefix else EVERY_SHARD


def shards_of(keys: list[str], seed: int, shards: int, /) -> bytes:
    """The twin of the native function."""
    return bytes([shard_of(key, seed, shards) for key in keys])


@lru_cache(maxsize=4096)
def _hash(segment: str, state: int) -> int:
    for code in map(ord, segment):
        state = (state * 33 + code) & 0xFFFFFFFF
    state = ((state ^ (state >> 16)) * 0x45D9F3B) & 0xFFFFFFFF
    return ((state ^ (state >> 16)) * 0x45D9F3B) & 0xFFFFFFFF
