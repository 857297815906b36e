"""Checks of what callers give to reads."""

from collections.abc import Iterable

from shardstore._core.schema import Schema
from shardstore._core.shards.ranges import KeyRange, prefix_end
from shardstore._model.checks import plain_text, shown, whole_number
from shardstore.errors import InputError


def keys_to_read(schema: Schema, keys: object) -> list[str]:
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise InputError(f"store {schema.name!r}: get_many takes a list of keys, not {shown(keys)}.")
    return [key if type(key) is str and key.isascii() else key_to_read(schema, key) for key in keys]


def key_to_read(schema: Schema, key: object) -> str:
    return plain_text(f"store {schema.name!r}: a key", key)


def key_range(prefix: object, start: object, stop: object, reverse: object, limit: object) -> KeyRange:
    low = plain_text("a scan's prefix", prefix)
    high = prefix_end(low)
    if start is not None:
        low = max(low, plain_text("a scan's start", start))
    if stop is not None:
        given = plain_text("a scan's stop", stop)
        high = given if high is None else min(high, given)
    count = None if limit is None else whole_number("a scan's limit", limit, 0)
    return KeyRange(low, high, bool(reverse), 0 if high is not None and low >= high else count)
