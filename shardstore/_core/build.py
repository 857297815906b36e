"""Which build of the core this is."""

from types import FunctionType
from typing import Final


def _is_interpreted(function: object) -> bool:
    return isinstance(function, FunctionType)


COMPILED: Final = not _is_interpreted(_is_interpreted)
