"""Tells whether a handler is the same in a worker as in its parent, and stays so.

A worker imports the handler's file anew, so it lacks whatever the program has assigned or changed since.
"""

import enum
from collections import UserList, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from operator import is_
from types import FunctionType
from typing import Any

from shardstore._pipeline.change.definitions import nested_codes
from shardstore._pipeline.change.describing import MAPPINGS, Description
from shardstore._pipeline.change.ownership import User, package_of

# Packages whose objects hold nothing that a program would change for its handlers to see.
_STATELESS = {
    "builtins",
    "_collections",
    "_struct",
    "dataclasses",
    "logging",
    "pathlib",
    "shardstore",
    "structlog",
    "types",
    "typing",
}
_NAMESPACES = {("argparse", "Namespace"), ("types", "SimpleNamespace")}

_Look = Callable[[], list[object]]  # gives the objects that a container, or some variables, hold now


class Likeness(Description):
    """Of a handler as it is now. Unlike a fingerprint, it takes in the attributes of the user's objects.

    `unique_types` are those of the named objects that only `is` can recognise, as a copy would not be.
    `unseen_types` are those of libraries' objects, whose state it cannot tell.
    """

    def __init__(self, handler: object) -> None:
        super().__init__(User(handler), {})
        self.unique_types: set[type] = set()
        self.unseen_types: set[type] = set()
        self._looks: list[tuple[_Look, list[object]]] = []
        self.text = self.digest((handler,))

    def has_changed(self) -> bool:
        """Whether a global, or something in one, has been replaced. It is quick, as it goes by identity."""
        for look, then in self._looks:
            if len(now := look()) != len(then) or not all(map(is_, now, then)):
                return True
        return False

    def _watch(self, look: _Look) -> None:
        self._looks.append((look, look()))

    def _contents(self, value: Any, kind: type) -> Iterator[str]:
        yield from (parts := list(super()._contents(value, kind)))
        if issubclass(kind, enum.Enum):
            return
        if kind.__eq__ is object.__eq__:
            self.unique_types.add(kind)
        if issubclass(kind, MAPPINGS):
            self._watch(lambda: [*value, *value.values()])
        elif issubclass(kind, list | set | deque | bytearray | UserList):
            self._watch(partial(list, value))
        if self._user.owns(kind) or (kind.__module__, kind.__name__) in _NAMESPACES:
            yield self._text(object.__getstate__(value))
            slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
            self._watch(partial(_attributes, value, slots))
        elif not parts and _may_have_state(value, kind):
            self.unseen_types.add(kind)

    def _function(self, function: FunctionType) -> Iterator[str]:
        yield from super()._function(function)
        names = sorted({name for code in nested_codes(function.__code__) for name in code.co_names})
        spaces = [function.__globals__]
        spaces += [vars(one) for one in map(spaces[0].get, names) if self._user.owns_module(one)]
        self._watch(lambda: [space.get(name) for space in spaces for name in names])
        if function.__closure__:
            self._watch(partial(_cell_contents, function.__closure__))

    def _class(self, kind: Any) -> Iterator[str]:
        yield from super()._class(kind)
        names = list(vars(kind))
        self._watch(lambda: [vars(kind).get(name) for name in names])


def _may_have_state(value: object, kind: type) -> bool:
    is_function = callable(value) and not hasattr(kind, "close")  # SQLite's connections can be called
    return not is_function and package_of(kind.__module__) not in _STATELESS


def _attributes(value: object, slots: list[str]) -> list[object]:
    return [*getattr(value, "__dict__", {}).values(), *(getattr(value, name, None) for name in slots)]


def _cell_contents(cells: Iterable[Any]) -> list[object]:
    found = []
    for cell in cells:
        with suppress(ValueError):  # it may be empty
            found.append(cell.cell_contents)
    return found


def unique_types_of(likenesses: Iterable[Likeness]) -> set[type]:
    return {object, *(kind for likeness in likenesses for kind in likeness.unique_types)}
