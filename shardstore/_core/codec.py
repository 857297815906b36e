"""msgpack, extended to hold every stored value exactly. docs/format.md lists the extension types."""

import decimal
from decimal import Decimal
from typing import Any, Final

import msgpack

from shardstore._core.appended import Appended

_BIG_INTEGER: Final = 1
_DECIMAL: Final = 2
_APPENDED: Final = 3

# Wide enough that no sum of two numbers within the limits is rounded.
EXACT: Final = decimal.Context(
    prec=10_000,
    rounding=decimal.ROUND_DOWN,
    Emin=-999_999,
    Emax=999_999,
    capitals=1,
    clamp=0,
    traps=[decimal.InvalidOperation],
)
decimal_text: Final = EXACT.to_sci_string

_ExtType: Final = msgpack.ExtType
_new_tuple: Final[Any] = tuple.__new__  # ExtType's own constructor spends most of its time on checks
_int_from_bytes: Final = int.from_bytes
_Packer: Final = msgpack.Packer
_unpackb: Final = msgpack.unpackb


def _to_extension(value: object) -> object:
    if isinstance(value, int):
        raw = value.to_bytes(value.bit_length() // 8 + 1, "big", signed=True)
        return _new_tuple(_ExtType, (_BIG_INTEGER, raw))
    if isinstance(value, Appended):
        return _new_tuple(_ExtType, (_APPENDED, pack([value.size, value.items[: value.length]])))
    if isinstance(value, Decimal):
        return _new_tuple(_ExtType, (_DECIMAL, decimal_text(value).encode()))
    raise TypeError(f"cannot pack {type(value).__name__}")


def _number_from_extension(code: int, raw: bytes) -> object:
    if code == _BIG_INTEGER:
        return _int_from_bytes(raw, "big", signed=True)
    if code == _DECIMAL:
        return Decimal(raw.decode(), EXACT)
    raise ValueError(f"unknown extension type {code}")


def _from_extension(code: int, raw: bytes) -> object:
    if code == _APPENDED:
        size, items = _unpackb(raw, ext_hook=_number_from_extension)
        return Appended(items, len(items), size)
    return _number_from_extension(code, raw)


def pack(value: object) -> bytes:
    # A packer of its own for each call: threads pack too, and the hook above re-enters.
    packed: bytes = _Packer(default=_to_extension, buf_size=4096).pack(value)
    return packed


def unpack(packed: bytes) -> Any:
    return _unpackb(packed, ext_hook=_from_extension)


def unpack_operands(packed: bytes) -> Any:
    """Like `unpack`, for what a writer may send: an `Appended` is only ever a result."""
    return _unpackb(packed, ext_hook=_number_from_extension)
