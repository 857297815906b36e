"""What a run may ask of the project's own sources.

These are base classes, so that a user's source with a method of the same name is left alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

from shardstore._model.clock import Clock


class ResumingSource(ABC):
    @abstractmethod
    def resuming(self, applied: range) -> Any:
        """This source, for a state that has applied blocks from the first to the last of these numbers."""

    @abstractmethod
    def last_number(self) -> int | None:
        """That of the last block that it could give now, if it knows yet."""


class FileSource(ResumingSource):
    @abstractmethod
    def pieces(self) -> Iterator[Iterable[tuple[Clock, Any]]]:
        """Picklable iterables of whole blocks, which together give what iterating the source gives."""

    @abstractmethod
    def span(self) -> range:
        """The numbers of its blocks lie in this, which is empty until the first block. Any thread may ask."""

    def last_number(self) -> int | None:
        return span[-1] if (span := self.span()) else None

    @abstractmethod
    def share_done(self, head: int | None) -> float | None:
        """How far a run is that has reached this block, from 0 to 1. Any thread may ask."""
