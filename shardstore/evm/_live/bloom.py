"""A header's `logsBloom`: 2,048 bits, of which each address and topic in the block sets three."""

from functools import lru_cache

from eth_hash.auto import keccak

from shardstore.evm._live.query import Query
from shardstore.evm._log import Log

FULL = 2**2048 - 1


@lru_cache(maxsize=2**17)
def _bits(value: str) -> tuple[int, int, int]:
    digest = int.from_bytes(keccak(bytes.fromhex(value[2:]))[:6])
    return digest >> 32 & 2047, digest >> 16 & 2047, digest & 2047


def _has(bloom: int, value: str) -> bool:
    return all(bloom >> bit & 1 for bit in _bits(value))


def may_match(bloom: int, query: Query) -> bool:
    lists = filter(None, reversed(query.lists))
    return bloom != 0 and all(any(_has(bloom, value) for value in values) for values in lists)


def shows(bloom: int, log: Log) -> bool:
    return _has(bloom, log.address) and all(_has(bloom, topic) for topic in log.topics[:1])
