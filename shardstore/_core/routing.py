"""Which shard owns a key. Clients route too, so docs/protocol.md fixes this hash."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from shardstore._core.build import COMPILED

if TYPE_CHECKING:
    from mypy_extensions import i64

SHARDS_MAX: Final = 255
EVERY_SHARD: Final = 255
_COLON: Final = 58
_REMEMBERED_MAX: Final = 4096

_remembered: Final[dict[tuple[int, str], int]] = {}


def shard_of(key: str, seed: i64, shards: i64) -> i64:
    if shards == 1:
        return 0
    hashed: i64 = _hash(key, seed) if COMPILED else _remembered_hash(key, seed)
    return (hashed * shards) >> 32


def shard_of_prefix(prefix: str, seed: i64, shards: i64) -> i64:
    """A prefix with no colon can match many first segments."""
    return shard_of(prefix, seed, shards) if ":" in prefix else EVERY_SHARD


def _hash(key: str, seed: i64) -> i64:
    state: i64 = seed
    length: i64 = len(key)
    at: i64 = 0
    while at < length:
        code: i64 = ord(key[at])
        if code == _COLON:
            break
        state = (state * 33 + code) & 0xFFFFFFFF
        at += 1
    state = ((state ^ (state >> 16)) * 0x45D9F3B) & 0xFFFFFFFF
    return ((state ^ (state >> 16)) * 0x45D9F3B) & 0xFFFFFFFF


def _remembered_hash(key: str, seed: int) -> i64:
    """A loop over characters beats a cache when compiled, and loses badly when interpreted."""
    segment = (seed, key.partition(":")[0])
    known = _remembered.get(segment)
    if known is None:
        if len(_remembered) >= _REMEMBERED_MAX:
            _remembered.clear()
        known = _remembered[segment] = _hash(key, seed)
    return known
