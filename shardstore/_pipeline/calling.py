"""How a handler is called: what it is given, what it may return, and what its errors say."""

import decimal
from collections.abc import Callable, Iterable, Iterator
from types import CoroutineType
from typing import Any, NoReturn

from shardstore._api.reader import SealedReader
from shardstore._api.writer import BatchWriter
from shardstore._model.clock import Clock
from shardstore._pipeline.decimals import FOR_HANDLERS
from shardstore._pipeline.graph import Step
from shardstore.errors import InputError

Inputs = dict[str, Any]  # by parameter name


def _refuse_read(*arguments: object, **options: object) -> NoReturn:
    raise InputError("only an `async def` handler can read state. Make it one, and `await` the read.")


class WriteOnly(BatchWriter):
    """In a `def` handler a read raises at once, so that a forgotten `await` cannot pass."""

    __slots__ = ()
    get = _refuse_read


class DeltasOnly(SealedReader):
    __slots__ = ()
    get_first = get_last = get_at = has_first = has_last = has_at = get_many = _refuse_read


def reusable(value: object) -> object:
    """An iterator would be spent by the first module that it is given to."""
    return list(value) if type(value) is not list and isinstance(value, Iterator) else value


def by_position(step: Step) -> Callable[..., Any]:
    """The handler as a function that takes all of `step.inputs` by position."""
    function, count = step.module.function, len(step.positional)
    if not step.by_keyword:
        return function
    return lambda *given: function(*given[:count], **dict(zip(step.by_keyword, given[count:], strict=True)))


async def call(step: Step, clock: Clock, inputs: Inputs) -> object:
    """One call of a handler, outside a plan."""
    try:
        with decimal.localcontext(FOR_HANDLERS):
            result = by_position(step)(*[inputs[name] for name in step.inputs])
            return checked_result(step, await result if step.is_async else result)
    except Exception as error:
        note_place(error, step, clock)
        raise


def checked_result(step: Step, result: object) -> object:
    if isinstance(result, CoroutineType) and not step.is_async:
        result.close()
        raise InputError("a `def` handler returned a coroutine. Make it an `async def`, and await it.")
    if result is not None and step.module.store is not None and "out" not in step.inputs:
        raise InputError("a store module's result is not stored. Take the parameter `out`, and write to it.")
    return reusable(result)


def note_place(error: Exception, step: Step, clock: Clock) -> None:
    error.add_note(f"In module {step.module.name!r}, at block {clock.number}.")


def module_that_raised(error: BaseException, names: Iterable[str]) -> str | None:
    notes = "".join(map(str, getattr(error, "__notes__", ())))
    return next((name for name in names if f"In module {name!r}, at block" in notes), None)
