"""For which events a store has kept its closed keys and its history. Both may be turned on and off."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from shardstore._model.store import Store


class Span(NamedTuple):
    """The events after number `since`, up to `until`, or without an end."""

    since: int
    until: int | None = None

    def covers(self, seq: int) -> bool:
        return self.since < seq and (self.until is None or seq <= self.until)


class Keeping(NamedTuple):
    """A history with a gap in it cannot be read, so it has only its last span."""

    closed: tuple[Span, ...] = ()
    history: tuple[Span, ...] = ()

    @classmethod
    def from_wire(cls, wire: Any) -> Keeping:
        return cls(*(tuple(Span(*span) for span in spans) for spans in wire))

    def reopened(self, store: Store[Any], seq: int) -> Keeping:
        """For a writer that declares `store`, and opens the folder after event `seq`."""
        return Keeping(
            _switched(self.closed, store.keep_closed, seq),
            _switched(self.history, store.keep_history, seq)[-1:],
        )


KeepingByStore = Mapping[str, Keeping]


def _switched(spans: tuple[Span, ...], is_on: bool, seq: int) -> tuple[Span, ...]:
    """Turning it off leaves no gap unless an event follows."""
    if spans and spans[-1].until in (None, seq):
        return (*spans[:-1], Span(spans[-1].since, None if is_on else seq))
    return (*spans, Span(seq)) if is_on else spans
