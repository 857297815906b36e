"""What one write makes of one value."""

import math
from decimal import Decimal
from typing import Any, Final

from shardstore._core.appended import Appended
from shardstore._core.codec import EXACT
from shardstore._core.schema import ADD, APPEND, BIGDECIMAL, BIGINT, DELETE, MAX, MIN, SET, VALUE_BYTES_MAX
from shardstore._core.values import (
    BITS_SURELY_WITHIN,
    SMALL,
    decimal_within,
    integer_within,
    too_large,
    value_size,
)
from shardstore.errors import LimitError

_add_decimals: Final = EXACT.add
_same_places: Final[Any] = EXACT.same_quantum
_magnitude: Final[Any] = Decimal.adjusted


def updated(kind: int, verb: int, old: Any, operand: Any) -> object:
    """The value after a write, or `None` if the key is gone. `LimitError` on overflow."""
    if verb == SET:
        return operand
    if verb >= DELETE:
        return None
    if verb == APPEND:
        return _append(old, operand)
    if old is None:
        return operand
    if verb == ADD:
        return _sum(kind, old, operand)
    if verb == MIN:
        return operand if operand < old else old
    if verb == MAX:
        return operand if operand > old else old
    return old


def sum_of_same_size(kind: int, old: Any, operand: Any) -> object:
    """Most sums take as many bytes as the old value, and so break no limit. `None` for the others."""
    if kind <= BIGINT:
        before: int = old
        step: int = operand
        total = before + step
        if -SMALL <= total <= SMALL and -SMALL <= before <= SMALL:
            return total
        if kind == BIGINT:
            bits = total.bit_length()
            if bits <= BITS_SURELY_WITHIN and (bits + 7) >> 3 == (before.bit_length() + 7) >> 3:
                return total
    elif kind == BIGDECIMAL:
        exact: object = _add_decimals(old, operand)
        if _magnitude(exact) == _magnitude(old) and _same_places(exact, old):
            return exact
    return None


def _sum(kind: int, old: Any, operand: Any) -> object:
    if isinstance(old, int):
        return integer_within(kind, old + operand)
    if isinstance(old, float):
        total: float = old + operand
        if math.isinf(total):
            raise LimitError("the sum overflows float64. Use a bigdecimal store.")
        return total
    return decimal_within(_add_decimals(old, operand))


def _append(old: Appended | None, item: object) -> Appended:
    size = value_size(item)
    if old is None:
        return Appended([item], 1, size)
    if old.size + size > VALUE_BYTES_MAX:
        raise too_large()
    return old.plus(item, size)
