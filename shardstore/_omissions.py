"""How a decoder, deep in a handler, tells the run that it left a log out. The run counts and reports."""

from collections.abc import Hashable
from contextvars import ContextVar
from typing import NamedTuple


class Omission(NamedTuple):
    """One warning covers all omissions of one `subject`. `item` tells them apart within a block."""

    subject: str
    item: Hashable
    cause: str
    remedy: str


OF_THIS_BLOCK: ContextVar[list[Omission] | None] = ContextVar("omissions", default=None)
"""Where omissions go. It is `None` outside a run."""
