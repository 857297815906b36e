"""Tells whether a handler is the same in a worker as in its parent.

A worker imports the handler's file anew, so it lacks whatever the program has assigned or changed since.
"""

import argparse
import enum
from collections.abc import Iterator
from typing import Any

from shardstore._pipeline.change.describing import DataTexts, Description
from shardstore._pipeline.change.ownership import User


class Likeness:
    """`unique_types` are those of the named objects that only `is` can recognise, as a copy would not be."""

    def __init__(self) -> None:
        self.unique_types: set[type] = {object}
        self._data: DataTexts = {}

    def digest(self, handler: object) -> str:
        return _WithState(User(handler), self._data, self.unique_types).digest((handler,))


class _WithState(Description):
    """A fingerprint takes the user's objects by their class. This takes their attributes too."""

    def __init__(self, user: User, data: DataTexts, unique_types: set[type]) -> None:
        super().__init__(user, data)
        self._unique_types = unique_types

    def _contents(self, value: Any, kind: type) -> Iterator[str]:
        yield from super()._contents(value, kind)
        if issubclass(kind, enum.Enum):
            return
        if kind.__eq__ is object.__eq__:
            self._unique_types.add(kind)
        if self._user.owns(kind) or kind is argparse.Namespace:
            yield self._text(object.__getstate__(value))
