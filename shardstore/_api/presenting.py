"""Turns stored values into what callers get. Nothing that they get can change what is stored."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from shardstore._core.appended import Appended
from shardstore._core.codec import unpack
from shardstore._core.schema import RECORD, Schema
from shardstore._model.checks import plain_text, shown
from shardstore.errors import InputError

Presenter = Callable[[Any], Any]


class Items(Sequence[Any]):
    """The items appended to a key, as they were when read. Equal to a list or tuple of the same items."""

    __slots__ = ("_items", "_length", "_packed")

    def __init__(self, items: list[Any], length: int, packed: bool) -> None:
        self._items = items
        self._length = length
        self._packed = packed

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[at] for at in range(self._length)[index]]
        item = self._items[range(self._length)[index]]
        return unpack(item) if self._packed else item

    def __iter__(self) -> Iterator[Any]:
        items = islice(self._items, self._length)
        return map(unpack, items) if self._packed else items

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, Items | list | tuple) else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        return Items, (self._items[: self._length], self._length, self._packed)

    def __repr__(self) -> str:
        return repr(list(self))


def presenter(schema: Schema) -> Presenter | None:
    """`None` where the stored value will do."""
    if schema.stored_as_read:
        return None
    if not schema.appends:
        return unpack
    packed = schema.kind == RECORD

    def items(value: Appended) -> Items:
        return Items(value.items, value.length, packed)

    return items


def presented(present: Presenter | None, values: list[Any], default: Any = None) -> list[Any]:
    if present is None:
        return values if default is None else [default if value is None else value for value in values]
    return [default if value is None else present(value) for value in values]


def keys_to_read(schema: Schema, keys: object) -> list[str]:
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise InputError(f"store {schema.name!r}: get_many takes a list of keys, not {shown(keys)}.")
    what = f"store {schema.name!r}: a key"
    return [key if type(key) is str and key.isascii() else plain_text(what, key) for key in keys]
