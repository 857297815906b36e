"""msgpack, extended to hold every stored value exactly. docs/format.md lists the extension types."""

import decimal
from collections.abc import Callable, Collection
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgpack

from shardstore._model.values.appended import Appended

_BIG_INTEGER = 1
_DECIMAL = 2
_APPENDED = 3

# Wide enough that no sum of two numbers within the limits is rounded.
EXACT = decimal.Context(
    prec=10_000,
    rounding=decimal.ROUND_DOWN,
    Emin=-999_999,
    Emax=999_999,
    capitals=1,
    clamp=0,
    traps=[decimal.InvalidOperation],
)
decimal_text = EXACT.to_sci_string

_ExtType = msgpack.ExtType
_new_tuple: Any = tuple.__new__  # ExtType's own constructor spends most of its time on checks


def _to_extension(value: object) -> object:
    if isinstance(value, int):
        raw = value.to_bytes(value.bit_length() // 8 + 1, signed=True)
        return _new_tuple(_ExtType, (_BIG_INTEGER, raw))
    if isinstance(value, Decimal):
        return _new_tuple(_ExtType, (_DECIMAL, decimal_text(value).encode()))
    if isinstance(value, Appended):
        return _new_tuple(_ExtType, (_APPENDED, pack([value.size, value.items[: value.length]])))
    raise TypeError(f"cannot pack {type(value).__name__}")


def _number_from_extension(code: int, raw: bytes) -> object:
    if code == _BIG_INTEGER:
        return int.from_bytes(raw, signed=True)
    if code == _DECIMAL:
        return Decimal(raw.decode(), EXACT)
    raise ValueError(f"unknown extension type {code}")


# A call's operand is repeated for each of its keys. As one object, it is made and checked only once.
_operand_from_extension = lru_cache(maxsize=2)(_number_from_extension)


def _from_extension(code: int, raw: bytes) -> object:
    if code != _APPENDED:
        return _number_from_extension(code, raw)
    size, items = msgpack.unpackb(raw, ext_hook=_number_from_extension)
    has_empty_items = items and isinstance(items[0], str | bytes) and not all(items)
    # Older folders counted nothing for an empty item.
    return Appended.of(items) if has_empty_items else Appended(items, len(items), size)


def pack(value: object) -> bytes:
    # A packer of its own for each call: threads pack too, and the hook above re-enters.
    packed: bytes = msgpack.Packer(default=_to_extension, buf_size=4096).pack(value)
    return packed


def packer() -> Callable[[object], bytes]:
    """A `pack` for many values in turn, on one thread."""
    packed: Callable[[object], bytes] = msgpack.Packer(default=_to_extension, buf_size=4096).pack
    return packed


def unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed, ext_hook=_from_extension)


def unpack_record(packed: bytes) -> Any:
    """Refuses an `Appended`, which is only ever a result."""
    return msgpack.unpackb(packed, ext_hook=_number_from_extension)


def unpack_records(packed: Collection[bytes]) -> Any:
    """A list of them, in one call."""
    return unpack_record(b"".join([msgpack.Packer().pack_array_header(len(packed)), *packed]))


def unpack_writes(packed: bytes) -> Any:
    """Like `unpack_record`, with tuples in place of lists."""
    return msgpack.unpackb(packed, ext_hook=_operand_from_extension, use_list=False)
