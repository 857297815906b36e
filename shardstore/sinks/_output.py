"""What a `Sink` writes to: SQL tables, or the command line's deltas."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from shardstore import Commit, StateError, Store, Undo, View


class TryAgain(Exception):
    """The output gave up its transaction, and has learnt what it needs for the next to succeed."""


class Output(Protocol):
    """It keeps, with its content, the position that the content stands at.

    All methods but `close` run inside `transaction`.
    """

    place: str  # names it in messages, without secrets
    stores: Sequence[Store[Any]]

    def transaction(self) -> AbstractAsyncContextManager[None]:
        """Content and position change together or not at all, also when cancelled."""

    async def prepare(self) -> None:
        """Called once, first."""

    async def positions(self) -> set[str | None]:
        """Where its parts stand. A new part has no position."""

    async def write(self, position: str | None, events: Sequence[Commit | Undo]) -> None:
        """Moves the parts at `position` on by the events that followed it."""

    async def skip_to(self, position: str | None, view: View, is_own: bool) -> None:
        """The events between `position` and `view` cannot be had. Whatever that loses must be logged.

        `is_own` says that the position is known to be of this database.
        """

    def taken_over(self, position: str | None) -> Exception:
        """The error for parts that someone else has moved to `position`."""
        return StateError(f"another writer has taken over {self.place}. Stop it, and run again.")

    async def close(self) -> None: ...
