"""Keys and values as SQL holds them. It is the same for every target, and part of the layout."""

import hashlib
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from itertools import repeat, zip_longest
from typing import Any

import msgspec

from shardstore._model.entities.layout import Column
from shardstore._model.store import Store, shape_of
from shardstore._model.values.json_fields import with_integers_as_text
from shardstore._model.values.shapes import FieldType
from shardstore.sinks._connection import Cells

KEY_CHARACTERS_MAX = 500  # of four bytes at most: a PostgreSQL index entry ends at 2,704 bytes
KEY_COLUMNS = ("key", "segment_0", "segment_1", "segment_2", "segment_3", "last_segment", "long_key")

_NUL = "\N{SYMBOL FOR NULL}"
_ESCAPE = "\N{SYMBOL FOR ESCAPE}"
_ABOVE_ESCAPE = chr(ord(_ESCAPE) + 1)
_ESCAPES = str.maketrans({"\0": _NUL, _NUL: _ESCAPE + _NUL, _ESCAPE: _ESCAPE + _ESCAPE})
_SEGMENT_COLUMNS = KEY_COLUMNS[1:5]
_JSON_NUL = re.compile(r"(\\\\)|\\u0000")
_json = msgspec.json.Encoder()

Encoder = Callable[[Sequence[Any]], Sequence[Any]]  # from a column of values, none of them `None`, to cells


def escaped(text: str) -> str:
    """Text without NUL, which PostgreSQL refuses and SQLite's functions stop at. No two texts merge."""
    return text.translate(_ESCAPES) if "\0" in text or _NUL in text or _ESCAPE in text else text


def all_escaped(texts: Sequence[str]) -> Sequence[str]:
    joined = "".join(texts)
    return texts if escaped(joined) is joined else list(map(escaped, texts))


def indexed_key(key: str) -> str:
    return _shortened(escaped(key))


def _shortened(text: str) -> str:
    """The result is longer than any key that is kept whole, so it cannot equal one."""
    if len(text) <= KEY_CHARACTERS_MAX:
        return text
    return text[:KEY_CHARACTERS_MAX] + _ESCAPE + hashlib.sha256(text.encode()).hexdigest()


def key_cells(keys: Sequence[str]) -> Cells:
    """Those of `KEY_COLUMNS` that are not NULL for all of these keys."""
    texts = all_escaped(keys)
    cells: Cells = {"key": texts}
    if len(colons := set(map(str.count, texts, repeat(":")))) == 1:
        width, segments = colons.pop() + 1, ":".join(texts).split(":")
        cells |= {name: segments[at::width] for at, name in enumerate(_SEGMENT_COLUMNS[:width])}
        cells["last_segment"] = segments[width - 1 :: width]
    else:
        starts = zip_longest(*[text.split(":", len(_SEGMENT_COLUMNS)) for text in texts])
        cells |= zip(_SEGMENT_COLUMNS, starts, strict=False)
        cells["last_segment"] = [text.rpartition(":")[2] for text in texts]
    if max(map(len, texts)) > KEY_CHARACTERS_MAX:
        cells["key"] = list(map(_shortened, texts))
        cells["long_key"] = [text if len(text) > KEY_CHARACTERS_MAX else None for text in texts]
    return cells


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


def _for_json(value: Any) -> object:
    """Numbers that a JSON reader would round become strings."""
    kind = type(value)
    if kind is int:
        return value if -(2**63) <= value < 2**63 else str(value)
    if kind is dict:
        return {name: item if type(item) is str else _for_json(item) for name, item in value.items()}
    if kind is list:
        return [item if type(item) is str else _for_json(item) for item in value]
    if kind is float:
        return msgspec.Raw(repr(value))  # its own spelling of exponents is another
    if kind is Decimal:
        return _decimal_text(value)
    return "0x" + value.hex() if kind is bytes else value


def _record_texts(records: Sequence[Any]) -> list[str]:
    lines = _json.encode_lines(list(map(_for_json, records))).decode()
    if "\\u0000" in lines:
        # Pairs of backslashes are matched too, so that the text "\u0000" is not taken for a NUL.
        lines = _JSON_NUL.sub(lambda found: found[1] or "\0", lines)
    return escaped(lines).split("\n")[:-1]


def _each(encode: Callable[[Any], Any]) -> Encoder:
    return lambda values: list(map(encode, values))


_ENCODERS: dict[str, Encoder] = {
    "int64": list,
    "bigint": _each(str),
    "float64": list,
    "bigdecimal": _each(_decimal_text),
    "string": all_escaped,
    "bytes": list,
    "record": _record_texts,
    "bool": list,
}


def _typed_record_texts(kind: FieldType, values: Sequence[Any]) -> list[str]:
    return _record_texts([with_integers_as_text(kind, value) for value in values])


def encoder_of(store: Store[Any]) -> Encoder:
    shape = shape_of(store)
    return _ENCODERS[store.value_type] if shape is None else partial(_typed_record_texts, shape)


def column_encoder(column: Column) -> Encoder:
    """For the cells of an entity."""
    return partial(_typed_record_texts, column.type) if column.kind == "record" else _ENCODERS[column.kind]
