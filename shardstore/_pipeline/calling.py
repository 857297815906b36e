"""Calls one handler on one block."""

import decimal
from collections.abc import Iterator
from types import CoroutineType
from typing import Any, NoReturn

from shardstore._api.reader import Reader
from shardstore._api.writer import Writer
from shardstore._core.buffer import WriteBuffer
from shardstore._model.clock import Clock
from shardstore._pipeline.graph import Step
from shardstore.errors import InputError

_CONTEXT = decimal.Context(
    prec=100,
    rounding=decimal.ROUND_HALF_EVEN,
    Emin=-999_999,
    Emax=999_999,
    capitals=1,
    clamp=0,
    flags=[],
    traps=[decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow],
)


def _refuse_read(*arguments: object, **options: object) -> NoReturn:
    raise InputError("only an `async def` handler can read state. Make it one, and `await` the read.")


class WriteOnly(Writer[Any]):
    """In a `def` handler a read raises at once, so that a forgotten `await` cannot pass."""

    __slots__ = ()
    get = _refuse_read

    def __init__(self, buffer: WriteBuffer) -> None:
        super().__init__(buffer, _refuse_read)


class DeltasOnly(Reader[Any]):
    __slots__ = ()
    get_first = get_last = get_at = has_first = has_last = has_at = get_many = _refuse_read

    def __init__(self, reader: Reader[Any]) -> None:
        self._deltas = reader.deltas


def reusable(value: object) -> object:
    """An iterator would be spent by the first module that it is given to."""
    return list(value) if type(value) is not list and isinstance(value, Iterator) else value


def call(step: Step, clock: Clock, inputs: dict[str, Any]) -> object:
    try:
        with decimal.localcontext(_CONTEXT):
            result = _invoke(step, inputs)
            if isinstance(result, CoroutineType):
                result.close()
                raise InputError(
                    "a `def` handler returned a coroutine. Make it an `async def`, and await it."
                )
            return _checked_result(step, result)
    except Exception as error:
        _note_place(error, step, clock)
        raise


async def call_async(step: Step, clock: Clock, inputs: dict[str, Any]) -> object:
    try:
        with decimal.localcontext(_CONTEXT):
            return _checked_result(step, await _invoke(step, inputs))
    except Exception as error:
        _note_place(error, step, clock)
        raise


def _invoke(step: Step, inputs: dict[str, Any]) -> Any:
    by_keyword = {name: inputs[name] for name in step.by_keyword}
    return step.module.function(*[inputs[name] for name in step.positional], **by_keyword)


def _checked_result(step: Step, result: object) -> object:
    if result is not None and step.module.store is not None and "out" not in step.inputs:
        raise InputError("a store module's result is not stored. Take the parameter `out`, and write to it.")
    return reusable(result)


def _note_place(error: Exception, step: Step, clock: Clock) -> None:
    error.add_note(f"In module {step.module.name!r}, at block {clock.number}.")
