"""Checks that turn a caller's ordinal, key, number, text or bytes into its stored form."""

import math
from decimal import Decimal
from typing import Any

from shardstore._model.checks import as_integer, shown
from shardstore._model.values.codec import EXACT, decimal_text
from shardstore._model.values.limits import (
    KEY_BYTES_MAX,
    NUMBER_DIGITS_MAX,
    ORDINAL_MAX,
    VALUE_BYTES_MAX,
    too_large,
    too_many_digits,
)
from shardstore.errors import LimitError, WriteError

LAST_PLACE = Decimal("1e-34")
_PLACES = 34
_NUMBER_BOUND: int = 10**NUMBER_DIGITS_MAX
_BITS_SURELY_WITHIN = 13_000


def checked_ordinal(ordinal: object) -> int:
    number = as_integer(ordinal)
    if number is None or number < 0:
        raise WriteError(
            f"the ordinal must be an integer from 0, not {shown(ordinal)}. It is the first argument."
        )
    if number > ORDINAL_MAX:
        raise LimitError(f"ordinal {shown(number)} is above 2**64 - 1. Use the position within the block.")
    return number


def checked_key(key: object) -> str:
    text = checked_prefix(key)
    if not text:
        raise WriteError("the key is empty. Give at least one character.")
    return text


def checked_prefix(prefix: object) -> str:
    if not isinstance(prefix, str):
        raise WriteError(f"a key must be text, not {type(prefix).__name__}. Convert it with str() or .hex().")
    return checked_text(prefix, "key", KEY_BYTES_MAX)


def int64_within(number: int) -> int:
    if not -(2**63) <= number < 2**63:
        raise LimitError(f"{shown(number)} overflows int64. Use a bigint store.")
    return number


def integer_within(number: int) -> int:
    if number.bit_length() > _BITS_SURELY_WITHIN and abs(number) >= _NUMBER_BOUND:
        raise too_many_digits()
    return number


def decimal_within(number: Decimal) -> Decimal:
    """Digits are counted as the number would be written out, without an exponent."""
    text = str(number)
    if len(text) > NUMBER_DIGITS_MAX or "E" in text or "e" in text:
        whole = max(number.adjusted() + 1, 0)
        if whole > NUMBER_DIGITS_MAX or whole + _places(number) > NUMBER_DIGITS_MAX:
            raise too_many_digits()
    return number


def checked_decimal(number: Decimal, cut: bool = False) -> Decimal:
    if not number.is_finite():
        raise _not_finite(number)
    text = decimal_text(number)
    if "E" in text:
        cut = cut and _places(number) > _PLACES
    else:
        point = text.find(".")
        cut = cut and point >= 0 and len(text) - point - 1 > _PLACES
        if len(text) <= NUMBER_DIGITS_MAX:
            return EXACT.quantize(number, LAST_PLACE) if cut else number
    if cut and number.adjusted() < NUMBER_DIGITS_MAX:
        number = EXACT.quantize(number, LAST_PLACE)
    return decimal_within(number)


def checked_float(number: float) -> float:
    if not math.isfinite(number):
        raise _not_finite(number)
    return float(number)


def float_of(number: int) -> float:
    try:
        return float(number)
    except OverflowError:
        raise LimitError(f"{shown(number)} is too large for float64. Use a bigdecimal store.") from None


def checked_text(text: str, what: str = "value", bytes_max: int = VALUE_BYTES_MAX) -> str:
    if len(text) <= bytes_max:
        if type(text) is str and text.isascii():
            return text
        try:
            encoded = str.encode(text)
        except UnicodeEncodeError:
            raise WriteError(f"the {what} holds a lone surrogate. Use valid Unicode.") from None
        if len(encoded) <= bytes_max:
            return encoded.decode()
    raise LimitError(f"the {what} is longer than {bytes_max:,} bytes. Shorten or hash it.")


def checked_bytes(value: Any) -> bytes:
    if memoryview(value).nbytes > VALUE_BYTES_MAX:
        raise too_large()
    return value if type(value) is bytes else memoryview(value).tobytes()


def _places(number: Decimal) -> int:
    return max(-int(number.as_tuple().exponent), 0)


def _not_finite(number: object) -> WriteError:
    return WriteError(f"{shown(number)} is not a finite number. Skip the write, or fix what computed it.")
