"""Checks of arguments, and short forms of users' values for messages."""

import operator
from typing import Any

from shardstore.errors import InputError, LimitError

_SHOWN_CHARACTERS = 120


def shown(value: object) -> str:
    """A `repr` that is short and cannot fail, however large or deep the value."""
    if isinstance(value, str | bytes):
        cut = "..." if len(value) > _SHOWN_CHARACTERS else ""
        return f"{value[:_SHOWN_CHARACTERS]!r}{cut}"
    if isinstance(value, int) and value.bit_length() > 300:
        return f"an integer of {value.bit_length()} bits"
    if isinstance(value, list | tuple | dict | set):
        return f"a {type(value).__name__} of {len(value)} items"
    try:
        return repr(value)[:_SHOWN_CHARACTERS]
    except Exception:
        return f"a {type(value).__name__}"


def as_integer(value: Any) -> int | None:
    """The plain `int` that `value` stands for (NumPy's integers do), or `None`. A `bool` is no integer."""
    if isinstance(value, bool):
        return None
    try:
        return int(operator.index(value))
    except TypeError:
        return None


def whole_number(what: str, value: object, least: int, most: int = 2**63 - 1) -> int:
    number = as_integer(value)
    if number is None or number < least:
        raise InputError(f"{what} must be an integer of at least {least}, not {shown(value)}.")
    if number > most:
        raise LimitError(f"{what} must be at most {most}, not {shown(value)}.")
    return number


def plain_text(what: str, value: object) -> str:
    """`value` as a plain `str` that UTF-8 can hold."""
    if not isinstance(value, str):
        raise InputError(f"{what} must be text, not {shown(value)}.")
    if type(value) is str and value.isascii():
        return value
    try:
        return str.encode(value).decode()
    except UnicodeEncodeError:
        raise InputError(f"{what} {shown(value)} holds a lone surrogate. Use valid Unicode.") from None
