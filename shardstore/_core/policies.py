"""What one write makes of one value."""

import math
from typing import Any, Final

from shardstore._core.appended import Appended
from shardstore._core.codec import EXACT
from shardstore._core.schema import ADD, APPEND, DELETE, MAX, MIN, SET, VALUE_BYTES_MAX
from shardstore._core.values import decimal_within, integer_within, too_large, value_size
from shardstore.errors import LimitError

_add_decimals: Final = EXACT.add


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
