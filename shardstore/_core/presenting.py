"""Turns stored values into what callers get. Nothing that they get can change what is stored."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

from shardstore._model.values.appended import Appended
from shardstore._model.values.codec import unpack_record
from shardstore._model.values.value_types import RECORD, ValueType

Presenter = Callable[[Any], Any]

_CACHED_RECORDS_MAX = 4096
_CACHED_RECORD_BYTES_MAX = 1024


class Items(Sequence[Any]):
    """The items appended to a key, as they were when read. Equal to a list or tuple of the same items."""

    __slots__ = ("_items", "_length", "_present")

    def __init__(self, items: list[Any], length: int, present: Presenter | None) -> None:
        self._items = items
        self._length = length
        self._present = present

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        places = range(self._length)[index]
        if isinstance(places, range):
            return presented(self._present, [self._items[at] for at in places])
        return self._items[places] if self._present is None else self._present(self._items[places])

    def __iter__(self) -> Iterator[Any]:
        items = islice(self._items, self._length)
        return items if self._present is None else map(self._present, items)

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, Items | list | tuple) else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        return Items, (list(self), self._length, None)

    def __repr__(self) -> str:
        return repr(list(self))


def presenters(
    value_type: ValueType, build: Presenter | None, appends: bool
) -> tuple[Presenter | None, Presenter | None]:
    """One for point reads, and one for scans and deltas, which would only crowd a cache.

    `build` makes a typed record from a dict.
    """
    once: Presenter | None = None
    if value_type is RECORD:
        once = unpack_record if build is None else lambda packed: build(unpack_record(packed))
    if appends:

        def items(value: Appended) -> Items:
            return Items(value.items, value.length, once)

        return items, items
    if once is None:
        return None, None
    return _copying_reader() if build is None else _sharing_reader(once), once


def presented(present: Presenter | None, values: list[Any], default: Any = None) -> list[Any]:
    if present is None:
        return values if default is None else [default if value is None else value for value in values]
    return [default if value is None else present(value) for value in values]


def _sharing_reader(read: Presenter) -> Presenter:
    """A typed record cannot be changed, so every reader may have the same one."""
    cached = lru_cache(_CACHED_RECORDS_MAX)(read)
    return lambda packed: cached(packed) if len(packed) <= _CACHED_RECORD_BYTES_MAX else read(packed)


def _copying_reader() -> Presenter:
    """Copying dicts is several times cheaper than unpacking them. It starts at a record's second read."""
    copiers: dict[bytes, Callable[[], Any] | None] = {}

    def read(packed: bytes) -> Any:
        if (copy := copiers.get(packed)) is not None:
            return copy()
        if packed in copiers:
            copiers[packed] = _copier(unpack_record(packed))
        elif len(packed) <= _CACHED_RECORD_BYTES_MAX:
            if len(copiers) >= _CACHED_RECORDS_MAX:
                copiers.clear()
            copiers[packed] = None
        return unpack_record(packed)

    return read


def _copier(record: Any) -> Callable[[], Any]:
    entries = record.items() if type(record) is dict else enumerate(record)
    nested = [(place, _copier(item)) for place, item in entries if type(item) in (dict, list)]
    shallow: Callable[[], Any] = record.copy

    def deep() -> Any:
        copy = shallow()
        for place, copy_item in nested:
            copy[place] = copy_item()
        return copy

    return deep if nested else shallow
