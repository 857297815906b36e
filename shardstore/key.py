"""Keys are segments joined by colons: `PoolDayData:19727:0xabc` has three."""

import operator

from shardstore.errors import InputError

__all__ = [
    "first_segment",
    "join",
    "last_segment",
    "segment_at",
    "try_first_segment",
    "try_last_segment",
    "try_segment_at",
]


def first_segment(key: str) -> str:
    """The text before the first colon, which decides the key's shard."""
    return key.partition(":")[0]


def last_segment(key: str) -> str:
    """The text after the last colon."""
    return key.rpartition(":")[2]


def segment_at(key: str, index: int) -> str:
    """The segment at `index`, from 0; negative indexes count from the end. `InputError` if there is none."""
    segment = try_segment_at(key, index)
    if segment is None:
        raise InputError(
            f"key {key!r} has {key.count(':') + 1} segments, so none at index {index}. "
            "Use try_segment_at where a segment may be missing."
        )
    return segment


def try_first_segment(key: str) -> str | None:
    """Like `first_segment`. Every key has one; the name is here for code ported from Substreams."""
    return try_segment_at(key, 0)


def try_last_segment(key: str) -> str | None:
    """Like `last_segment`. Every key has one; the name is here for code ported from Substreams."""
    return try_segment_at(key, -1)


def try_segment_at(key: str, index: int) -> str | None:
    """The segment at `index`, or `None` if there is none."""
    try:
        return str.split(key, ":")[operator.index(index)]
    except (IndexError, TypeError):
        return None


def join(*segments: str | int) -> str:
    """Make a key: `join("pool", 7)` is `"pool:7"`."""
    return ":".join(map(str, segments))
