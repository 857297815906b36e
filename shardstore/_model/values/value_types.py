"""The table of value types."""

import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

from shardstore._model.checks import as_integer, shown
from shardstore._model.values import scalars
from shardstore._model.values.codec import EXACT
from shardstore._model.values.records import packed_record
from shardstore.errors import LimitError, WriteError


class ValueType(NamedTuple):
    """`checked` gives a caller's value in its stored form. Only numbers have `summed`."""

    name: str
    number: int  # as native/value.h knows it
    checked: Callable[[object], object]
    summed: Callable[[Any, Any], object] | None = None


def _wrong_type(name: str, value: object, wanted: str) -> WriteError:
    return WriteError(f"a {name} store cannot take {shown(value)} ({type(value).__name__}). Give {wanted}.")


def _integer(name: str, value: object, wanted: str = "an int") -> int:
    number = value if type(value) is int else as_integer(value)
    if number is None:
        raise _wrong_type(name, value, wanted)
    return number


def _float64(value: object) -> float:
    if isinstance(value, float):
        return scalars.checked_float(value)
    return scalars.float_of(_integer("float64", value, "a float or an int"))


def checked_bigdecimal(value: object, cut: bool = False) -> Decimal:
    if isinstance(value, Decimal):
        return scalars.checked_decimal(value if type(value) is Decimal else Decimal(value), cut)
    return Decimal(scalars.integer_within(_integer("bigdecimal", value, "a Decimal or an int")))


def _string(value: object) -> str:
    if not isinstance(value, str):
        raise _wrong_type("string", value, "a str")
    return scalars.checked_text(value)


def _bytes(value: object) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise _wrong_type("bytes", value, "bytes")
    return scalars.checked_bytes(value)


def _record(value: object) -> bytes:
    if not isinstance(value, dict | list):
        raise _wrong_type("record", value, "a dict or a list")
    return packed_record(value)


def _float_sum(old: float, operand: float) -> float:
    total = old + operand
    if math.isinf(total):
        raise LimitError("the sum overflows float64. Use a bigdecimal store.")
    return total


INT64 = ValueType(
    "int64",
    0,
    lambda value: scalars.int64_within(_integer("int64", value)),
    lambda old, operand: scalars.int64_within(old + operand),
)
BIGINT = ValueType(
    "bigint",
    1,
    lambda value: scalars.integer_within(_integer("bigint", value)),
    lambda old, operand: scalars.integer_within(old + operand),
)
FLOAT64 = ValueType("float64", 2, _float64, _float_sum)
BIGDECIMAL = ValueType(
    "bigdecimal", 3, checked_bigdecimal, lambda old, operand: scalars.decimal_within(EXACT.add(old, operand))
)
STRING = ValueType("string", 4, _string)
BYTES = ValueType("bytes", 5, _bytes)
RECORD = ValueType("record", 6, _record)

VALUE_TYPES = {one.name: one for one in (INT64, BIGINT, FLOAT64, BIGDECIMAL, STRING, BYTES, RECORD)}
NUMBER_TYPES = tuple(name for name, one in VALUE_TYPES.items() if one.summed is not None)
