"""The bytes that `digest()` hashes. Equal values give equal bytes, however they were written."""

from decimal import Decimal
from typing import Any

from shardstore._core.schema import Schema
from shardstore._model.values.appended import Appended
from shardstore._model.values.codec import EXACT, pack, unpack
from shardstore._model.values.value_types import BIGDECIMAL, FLOAT64, RECORD


def digest_bytes(schema: Schema, keys: list[str], values: list[object]) -> bytes:
    """Concatenating the results for two runs of entries gives the result for both."""
    if schema.appends or schema.value_type in (FLOAT64, BIGDECIMAL, RECORD):
        values = [_canonical_stored(value, schema.value_type is RECORD) for value in values]
    entries: list[object] = [None] * (2 * len(keys))
    entries[::2], entries[1::2] = keys, values
    array_header = 1 if len(entries) < 16 else 3 if len(entries) < 65536 else 5
    return pack(entries)[array_header:]


def _canonical_stored(value: Any, is_record: bool) -> object:
    if isinstance(value, Appended):
        return [_canonical_stored(item, is_record) for item in value.items[: value.length]]
    return _canonical(unpack(value) if is_record else value)


def _canonical(value: object) -> object:
    if isinstance(value, float):
        return value + 0.0  # -0.0 becomes 0.0
    if isinstance(value, Decimal):
        return EXACT.normalize(value) if value else Decimal(0)
    if isinstance(value, dict):
        return {name: _canonical(value[name]) for name in sorted(value)}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    return value
