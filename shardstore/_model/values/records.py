"""Checks and packs a record of dicts and lists."""

from decimal import Decimal

from shardstore._model.checks import as_integer, shown
from shardstore._model.values.appended import value_size
from shardstore._model.values.codec import pack
from shardstore._model.values.limits import RECORD_LEVELS_MAX, VALUE_BYTES_MAX, too_large
from shardstore._model.values.scalars import (
    checked_bytes,
    checked_decimal,
    checked_float,
    checked_text,
    integer_within,
)
from shardstore.errors import LimitError, WriteError


def packed_record(record: object) -> bytes:
    return checked_bytes(pack(_RecordCheck().copy(record, 1)))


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
        return checked_text(name)


def _check_level(level: int) -> None:
    if level > RECORD_LEVELS_MAX:
        raise LimitError(f"the record is nested deeper than {RECORD_LEVELS_MAX} levels. Flatten it.")


def _checked_leaf(value: object) -> object:
    if isinstance(value, str):
        return checked_text(value)
    if type(value) is int:
        return integer_within(value)
    if isinstance(value, float):
        return checked_float(value)
    if isinstance(value, Decimal):
        return checked_decimal(Decimal(value))
    if isinstance(value, bytes | bytearray | memoryview):
        return checked_bytes(value)
    number = as_integer(value)
    if number is None:
        raise WriteError(
            f"a record cannot hold a {type(value).__name__}. "
            "Use dicts, lists, numbers, text, bytes, booleans and None."
        )
    return integer_within(number)
