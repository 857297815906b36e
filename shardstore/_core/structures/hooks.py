"""What both builds of the structures share. The native ones take these names when they are imported.

They handle only calls that are plainly right. All others come here, so every message exists once.
"""

import contextvars
import decimal
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple, Protocol

from shardstore._core.schema import Schema
from shardstore._core.shards.periods import Drop, is_dropped
from shardstore._model.checks import shown, whole_number
from shardstore._model.values.appended import value_size
from shardstore._model.values.codec import EXACT
from shardstore._model.values.limits import ORDINAL_MAX
from shardstore._model.values.policies import DELETE_PREFIX, VERBS
from shardstore._model.values.scalars import (
    LAST_PLACE,
    checked_bytes,
    checked_key,
    checked_ordinal,
    checked_prefix,
)
from shardstore._model.values.value_types import RECORD
from shardstore.errors import BlockError, LimitError, ShardstoreError, WriteError

__all__ = ["LAST_PLACE", "Decimal", "value_size"]  # only the native build uses these

ELSEWHERE: Any = object()  # a look-up's answer when it cannot tell, and something slower must be asked

EXACT_CONTEXT = contextvars.Context()
EXACT_CONTEXT.run(decimal.setcontext, EXACT)
adjusted = Decimal.adjusted
quantize = EXACT.quantize


class Counts(NamedTuple):
    """Of one store on one shard: in all, or as the growth that one step caused."""

    keys: int = 0
    bytes: int = 0
    writes: int = 0


class WriteFailed(Exception):
    """Write number `place` of a batch passed a limit. None of the batch was applied."""

    def __init__(self, place: int, key: str, error: ShardstoreError) -> None:
        super().__init__(f"key {shown(key)}: {error}")
        self.place = place


class Buffer(Protocol):
    schema: Schema
    block_number: int

    @property
    def closed_because(self) -> str | None: ...

    @property
    def closed_periods(self) -> tuple[Drop, ...] | None: ...


PlainCall = tuple[int, list[str], object]  # the ordinal, the keys and the operand


def located(batch: Buffer, error: ShardstoreError, key: object = None) -> ShardstoreError:
    place = f"block {batch.block_number}, store {batch.schema.name!r}"
    return type(error)(f"{place}: {error}" if key is None else f"{place}, key {shown(key)}: {error}")


def period_closed() -> WriteError:
    return WriteError(
        "its period has closed, and keep_closed keeps the final value. "
        "Write into the block's own period, or raise the window's keep and rebuild the store."
    )


def checked_write(batch: Buffer, verb: int, ordinal: object, key: object, value: object) -> PlainCall:
    try:
        number, text = _checked_call(batch, verb, ordinal), _checked_key(batch, verb, key)
        return number, [text], batch.schema.checked(value) if VERBS[verb].takes_operand else None
    except (WriteError, LimitError) as error:
        raise located(batch, error, key) from None


def checked_write_many(batch: Buffer, verb: int, ordinal: object, keys: object, value: object) -> PlainCall:
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise located(
            batch, WriteError(f"a _many call takes a list of keys, not {shown(keys)}. Put it in a list.")
        )
    given = list(keys)  # first: an iterator is the caller's code, which may fail or write here itself
    key = given[0] if given else None
    try:
        number, operand, listed = _checked_call(batch, verb, ordinal), batch.schema.checked(value), []
        for key in given:
            listed.append(_checked_key(batch, verb, key))
    except (WriteError, LimitError) as error:
        raise located(batch, error, key) from None
    return number, listed, operand


def checked_stored_write(batch: Buffer, verb: int, ordinal: object, key: object, operand: Any) -> PlainCall:
    """For a write that was packed, whose operand must be in its stored form already."""
    number, text, schema = _checked_call(batch, verb, ordinal), _checked_key(batch, verb, key), batch.schema
    stored: object = None
    if VERBS[verb].takes_operand and schema.value_type is RECORD:
        stored = checked_bytes(operand) if type(operand) is bytes else ELSEWHERE
    elif VERBS[verb].takes_operand:
        stored = schema.checked(operand)
    if stored is not operand and not (type(operand) is str and stored == operand):
        raise WriteError("a value is not in its stored form")
    return number, [text], stored


def ordinal_to_read(ordinal: object) -> int:
    return whole_number("an ordinal", ordinal, 0, ORDINAL_MAX)


def _checked_call(batch: Buffer, verb: int, ordinal: object) -> int:
    if batch.closed_because is not None:
        raise located(batch, BlockError(batch.closed_because))
    policy = batch.schema.policy
    if verb not in batch.schema.verbs:
        name = VERBS[verb].name if verb in VERBS else f"verb {verb}"
        raise WriteError(
            f"a store with policy {policy.name!r} has no {name}. "
            f"Use {' or '.join(VERBS[own].name for own in policy.verbs)}, or declare another policy."
        )
    return checked_ordinal(ordinal)


def _checked_key(batch: Buffer, verb: int, key: object) -> str:
    text = checked_prefix(key) if verb == DELETE_PREFIX else checked_key(key)
    if batch.closed_periods and VERBS[verb].takes_operand and is_dropped(text, batch.closed_periods):
        raise period_closed()
    return text
