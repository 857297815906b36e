"""Checks that turn what a caller wrote into a stored key or value, and the sizes of those."""

import math
from decimal import Decimal
from typing import Any, Final

from shardstore._core.appended import Appended
from shardstore._core.codec import EXACT, decimal_text, pack
from shardstore._core.schema import (
    BIGDECIMAL,
    BIGINT,
    BYTES,
    FLOAT64,
    INT64,
    KEY_BYTES_MAX,
    NUMBER_DIGITS_MAX,
    ORDINAL_MAX,
    RECORD_LEVELS_MAX,
    STRING,
    VALUE_BYTES_MAX,
    Schema,
)
from shardstore._model.checks import as_integer, shown
from shardstore.errors import LimitError, WriteError

# Integers within this bound are machine words in compiled code, and fit every integer type.
SMALL: Final = 0x3FFFFFFFFFFFFFFF
_INT64_MIN: Final = -(2**63)
_INT64_MAX: Final = 2**63 - 1
_NUMBER_BOUND: Final[int] = 10**NUMBER_DIGITS_MAX
BITS_SURELY_WITHIN: Final = 13_000
_PLACES: Final = 34
_LAST_PLACE: Final = Decimal("1e-34")


def utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def value_size(value: object) -> int:
    """The bytes that a stored value counts toward `max_bytes`."""
    if isinstance(value, int):
        return max(8, (value.bit_length() + 7) // 8)
    if isinstance(value, bytes):
        return len(value)
    if isinstance(value, str):
        return utf8_size(value)
    if isinstance(value, float):
        return 8
    if isinstance(value, Appended):
        return value.size
    text = str(value)
    digits = len(text) - 1 if text.startswith("-") else len(text)
    return max(8, (digits * 5 + 11) // 12)  # a decimal digit holds 5/12 of a byte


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
    return _checked_text(prefix, "key", KEY_BYTES_MAX)


def checked_value(schema: Schema, value: object) -> object:
    kind = schema.kind
    if kind in (BIGINT, INT64):
        if type(value) is int:
            return integer_within(kind, value)
        return integer_within(kind, _integer(schema, value))
    if kind == BIGDECIMAL:
        if type(value) is Decimal:
            return _checked_decimal(value, schema.cuts_decimals)
        if isinstance(value, Decimal):
            return _checked_decimal(Decimal(value), schema.cuts_decimals)
        return Decimal(integer_within(BIGINT, _integer(schema, value)))
    if kind == FLOAT64:
        if isinstance(value, float):
            return _checked_float(value)
        try:
            return float(_integer(schema, value))
        except OverflowError:
            raise LimitError(f"{shown(value)} is too large for float64. Use a bigdecimal store.") from None
    if kind == STRING:
        if not isinstance(value, str):
            raise _wrong_type(schema, value, "a str")
        return _checked_text(value, "value", VALUE_BYTES_MAX)
    if kind == BYTES:
        if not isinstance(value, bytes | bytearray | memoryview):
            raise _wrong_type(schema, value, "bytes")
        return _checked_bytes(value)
    if not isinstance(value, dict | list):
        raise _wrong_type(schema, value, "a dict or a list")
    return _checked_bytes(pack(_RecordCheck().copy(value, 1)))


def integer_within(kind: int, number: int) -> int:
    if -SMALL <= number <= SMALL:
        return number
    if kind == INT64:
        if not _INT64_MIN <= number <= _INT64_MAX:
            raise LimitError(f"{shown(number)} overflows int64. Use a bigint store.")
    elif number.bit_length() > BITS_SURELY_WITHIN and abs(number) >= _NUMBER_BOUND:
        raise _too_many_digits()
    return number


def decimal_within(number: Decimal) -> Decimal:
    """Digits are counted as the number would be written out, without an exponent."""
    text = str(number)
    if len(text) > NUMBER_DIGITS_MAX or _has_exponent(text):
        whole = max(number.adjusted() + 1, 0)
        if whole > NUMBER_DIGITS_MAX or whole + _places(number) > NUMBER_DIGITS_MAX:
            raise _too_many_digits()
    return number


def _has_exponent(text: str) -> bool:
    return "E" in text or "e" in text


def _places(number: Decimal) -> int:
    return max(-int(number.as_tuple().exponent), 0)


def _checked_decimal(number: Decimal, cut: bool) -> Decimal:
    if not number.is_finite():
        raise _not_finite(number)
    text: str = decimal_text(number)
    if "E" in text:
        cut = cut and _places(number) > _PLACES
    else:
        point = text.find(".")
        cut = cut and point >= 0 and len(text) - point - 1 > _PLACES
        if not cut and len(text) <= NUMBER_DIGITS_MAX:
            return number
    if cut and number.adjusted() < NUMBER_DIGITS_MAX:
        number = EXACT.quantize(number, _LAST_PLACE)
    return decimal_within(number)


def _checked_float(number: float) -> float:
    if not math.isfinite(number):
        raise _not_finite(number)
    return float(number)


def _integer(schema: Schema, value: object) -> int:
    number = as_integer(value)
    if number is None:
        other = {FLOAT64: "a float or ", BIGDECIMAL: "a Decimal or "}.get(schema.kind, "")
        raise _wrong_type(schema, value, other + "an int")
    return number


def _checked_text(text: str, what: str, bytes_max: int) -> str:
    if len(text) <= bytes_max:
        if type(text) is str and text.isascii():
            return text
        try:
            encoded = text.encode()
        except UnicodeEncodeError:
            raise WriteError(f"the {what} holds a lone surrogate. Use valid Unicode.") from None
        if len(encoded) <= bytes_max:
            return encoded.decode()
    raise LimitError(f"the {what} is longer than {bytes_max:,} bytes. Shorten or hash it.")


def _checked_bytes(value: Any) -> bytes:
    if memoryview(value).nbytes > VALUE_BYTES_MAX:
        raise too_large()
    return value if type(value) is bytes else memoryview(value).tobytes()


class _RecordCheck:
    """Copies a record into plain types. The budget stops early on one that is huge or repeats itself."""

    def __init__(self) -> None:
        self.budget = VALUE_BYTES_MAX

    def copy(self, value: object, level: int) -> object:
        self.budget -= 1
        if self.budget < 0:
            raise too_large()
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict):
            _check_level(level)
            return {self._field_name(name): self.copy(item, level + 1) for name, item in value.items()}
        if isinstance(value, list):
            _check_level(level)
            return [self.copy(item, level + 1) for item in value]
        leaf = _checked_leaf(value)
        self.budget -= max(value_size(leaf) - 8, 0)
        return leaf

    def _field_name(self, name: object) -> str:
        if not isinstance(name, str):
            raise WriteError(
                f"a record's dict keys must be text, not {shown(name)}. Convert them with str()."
            )
        self.budget -= len(name)
        return _checked_text(name, "value", VALUE_BYTES_MAX)


def _check_level(level: int) -> None:
    if level > RECORD_LEVELS_MAX:
        raise LimitError(f"the record is nested deeper than {RECORD_LEVELS_MAX} levels. Flatten it.")


def _checked_leaf(value: object) -> object:
    if isinstance(value, str):
        return _checked_text(value, "value", VALUE_BYTES_MAX)
    if type(value) is int:
        return integer_within(BIGINT, value)
    if isinstance(value, float):
        return _checked_float(value)
    if isinstance(value, Decimal):
        return _checked_decimal(Decimal(value), False)
    if isinstance(value, bytes | bytearray | memoryview):
        return _checked_bytes(value)
    number = as_integer(value)
    if number is None:
        raise WriteError(
            f"a record cannot hold a {type(value).__name__}. "
            "Use dicts, lists, numbers, text, bytes, booleans and None."
        )
    return integer_within(BIGINT, number)


def _wrong_type(schema: Schema, value: object, wanted: str) -> WriteError:
    return WriteError(
        f"a {schema.value_type} store cannot take {shown(value)} ({type(value).__name__}). Give {wanted}."
    )


def _not_finite(number: object) -> WriteError:
    return WriteError(f"{shown(number)} is not a finite number. Skip the write, or fix what computed it.")


def _too_many_digits() -> LimitError:
    return LimitError(f"the number has more than {NUMBER_DIGITS_MAX:,} digits. Round or scale it.")


def too_large() -> LimitError:
    return LimitError(f"the value is larger than {VALUE_BYTES_MAX >> 20} MiB. Spread it over several keys.")
