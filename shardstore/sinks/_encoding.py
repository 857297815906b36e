"""Keys and values as SQL holds them. It is the same for every target, and part of the layout."""

import hashlib
import json
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from shardstore._model.entities.layout import Column
from shardstore._model.store import Store, shape_of
from shardstore._model.values.json_fields import with_integers_as_text

KEY_CHARACTERS_MAX = 500  # of four bytes at most: a PostgreSQL index entry ends at 2,704 bytes
KEY_COLUMNS = ("key", "segment_0", "segment_1", "segment_2", "segment_3", "last_segment", "long_key")

_NUL = "\N{SYMBOL FOR NULL}"
_ESCAPE = "\N{SYMBOL FOR ESCAPE}"
_ABOVE_ESCAPE = chr(ord(_ESCAPE) + 1)
_ESCAPES = str.maketrans({"\0": _NUL, _NUL: _ESCAPE + _NUL, _ESCAPE: _ESCAPE + _ESCAPE})
_NO_SEGMENTS = (None, None, None)


def escaped(text: str) -> str:
    """Text without NUL, which PostgreSQL refuses and SQLite's functions stop at. No two texts merge."""
    return text.translate(_ESCAPES) if "\0" in text or _NUL in text or _ESCAPE in text else text


def indexed_key(key: str) -> str:
    return _shortened(escaped(key))


def _shortened(text: str) -> str:
    """The result is longer than any key that is kept whole, so it cannot equal one."""
    if len(text) <= KEY_CHARACTERS_MAX:
        return text
    return text[:KEY_CHARACTERS_MAX] + _ESCAPE + hashlib.sha256(text.encode()).hexdigest()


def key_cells(key: str) -> tuple[str | None, ...]:
    """A value for each of `KEY_COLUMNS`."""
    text = escaped(key)
    segments = text.split(":")
    first = (*segments, *_NO_SEGMENTS)[:4]
    if len(text) <= KEY_CHARACTERS_MAX:
        return (text, *first, segments[-1], None)
    return (_shortened(text), *first, segments[-1], text)


def key_bounds(key: str) -> tuple[str, str]:
    """A range of the index that holds `key` and every `key:...`, among others."""
    low = escaped(key)[:KEY_CHARACTERS_MAX]
    return low, low + _ABOVE_ESCAPE


def cut_to_bytes(text: str, bytes_max: int) -> str:
    """Escaped text, or its start and a hash. No text that is kept whole has the escape before a digit."""
    encoded = text.encode()
    if len(encoded) <= bytes_max:
        return text
    ending = _ESCAPE + hashlib.sha256(encoded).hexdigest()[:32]
    return encoded[: bytes_max - len(ending.encode())].decode(errors="ignore").rstrip(_ESCAPE) + ending


def _decimal_text(number: Decimal) -> str:
    return format(number, "f")


def _for_json(value: object) -> object:
    """Numbers that a JSON reader would round become strings."""
    if isinstance(value, str):
        return escaped(value)
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**63 else str(value)
    if isinstance(value, dict):
        return {escaped(name): _for_json(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_for_json(item) for item in value]
    if isinstance(value, Decimal):
        return _decimal_text(value)
    return "0x" + value.hex() if isinstance(value, bytes) else value


def _record_text(record: object) -> str:
    return json.dumps(_for_json(record), ensure_ascii=False, separators=(",", ":"))


_ENCODERS: dict[str, Callable[[Any], Any]] = {
    "int64": int,
    "bigint": str,
    "float64": float,
    "bigdecimal": _decimal_text,
    "string": escaped,
    "bytes": bytes,
    "record": _record_text,
    "bool": bool,
}


def encoder_of(store: Store[Any]) -> Callable[[Any], Any]:
    shape = shape_of(store)
    if shape is None:
        return _ENCODERS[store.value_type]
    return lambda record: _record_text(with_integers_as_text(shape, record))


def column_encoder(column: Column) -> Callable[[Any], Any]:
    """For the cells of an entity that are not `None`."""
    if column.kind != "record":
        return _ENCODERS[column.kind]
    return lambda value: _record_text(with_integers_as_text(column.type, value))
