"""`shardstore.read`."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Awaitable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar, overload

from shardstore._actors.engine import Engine
from shardstore._api.scan import Scan
from shardstore._api.table import Table, View
from shardstore._model.checks import shown, whole_number
from shardstore._model.clock import Clock
from shardstore._model.store import Store
from shardstore.errors import InputError

T = TypeVar("T")
V = TypeVar("V")
D = TypeVar("D")


def read(path: str | os.PathLike[str], *, block: int | None = None) -> AbstractContextManager[State]:
    """Read a state folder for the length of a plain `with`. It changes nothing, and an indexer may go on.

    It stays at one block: the head, or `block` as in `Database.view`.
    """
    if not isinstance(path, str | os.PathLike) or path == "":
        raise InputError(f"path must name a state folder, not {shown(path)}.")
    return _reading(Path(path).absolute(), None if block is None else whole_number("block", block, 0))


@contextmanager
def _reading(folder: Path, block: int | None) -> Iterator[State]:
    from shardstore._actors.durable.inspecting import inspecting

    with inspecting(folder) as engine:
        view = View(engine, finished(engine.backend.pin(block)))
        try:
            yield State(engine, view)
        finally:
            view._close()


def finished(reading: Awaitable[T]) -> T:
    """A folder's reads wait for nothing. They only offer other tasks a turn, and there are none."""
    turns = reading.__await__()
    try:
        while True:
            next(turns)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def _iterated(scan: AsyncGenerator[T]) -> Iterator[T]:
    for page in _pages(scan):
        yield from page


def _pages(scan: AsyncGenerator[T]) -> Iterator[Iterator[T]]:
    assert isinstance(scan, Scan)
    pages = scan.by_page()
    try:
        while (page := finished(anext(pages, None))) is not None:
            yield page
    finally:
        finished(pages.aclose())


class State:
    """What `shardstore.read` gives. `state[store]` is a store's table."""

    def __init__(self, engine: Engine, view: View) -> None:
        self._engine = engine
        self._view = view

    @property
    def head(self) -> Clock | None:
        """The block that it is at, or `None` if the folder has none."""
        return self._view.clock

    @property
    def stores(self) -> tuple[Store[Any], ...]:
        """The stores, as the folder has them."""
        return self._engine.layout.catalog.stores

    @overload
    def __getitem__(self, store: Store[V]) -> StateTable[V]: ...
    @overload
    def __getitem__(self, store: str) -> StateTable[Any]: ...
    def __getitem__(self, store: Store[Any] | str) -> StateTable[Any]:
        """The table of a store, given by name, or as itself to read its records as their class."""
        return StateTable(self._view[store])

    def to_arrow(self, name: Store[Any] | str, *, closed: bool = False) -> Any:
        """A `pyarrow.Table` of an entity that the last run recorded, or of a store's `key` and `value`.

        A wide number is a float, with its digits in `<column>_exact`. `closed` adds a store's closed keys.
        """
        from shardstore._api.sheets.arrow import ArrowForm
        from shardstore._api.sheets.sheet import sheet_of, store_or_entity

        own = self._engine.schema(name).name if isinstance(name, Store) else name
        with closing(sheet_of(store_or_entity(own, self.stores, self._engine.notes), "", closed)) as sheet:
            form = ArrowForm(sheet.columns)
            batches: list[Any] = []
            for wanted in sheet.scans():
                scan = self._view[wanted.store].scan(wanted.prefix, limit=wanted.limit, closed=wanted.closed)
                for page in _pages(scan):
                    batches += map(form.batch, sheet.take(wanted, dict(page)))
            return form.table([*batches, *map(form.batch, sheet.rest())])


class StateTable(Generic[V]):
    """A `Table` whose methods are not awaited."""

    def __init__(self, table: Table[V]) -> None:
        self._table = table

    @overload
    def get(self, key: str, *, closed: bool = False) -> V | None: ...
    @overload
    def get(self, key: str, *, default: D, closed: bool = False) -> V | D: ...
    def get(self, key: str, *, default: Any = None, closed: bool = False) -> Any:
        """The key's value, or `default` if it is missing."""
        return finished(self._table.get(key, default=default, closed=closed))

    def has(self, key: str) -> bool:
        """Whether the key is present."""
        return finished(self._table.has(key))

    @overload
    def get_many(self, keys: Iterable[str], *, closed: bool = False) -> list[V | None]: ...
    @overload
    def get_many(self, keys: Iterable[str], *, default: D, closed: bool = False) -> list[V | D]: ...
    def get_many(self, keys: Iterable[str], *, default: Any = None, closed: bool = False) -> list[Any]:
        """The keys' values."""
        return finished(self._table.get_many(keys, default=default, closed=closed))

    def scan(
        self,
        prefix: str = "",
        *,
        start: str | None = None,
        stop: str | None = None,
        reverse: bool = False,
        limit: int | None = None,
        closed: bool = False,
    ) -> Iterator[tuple[str, V]]:
        """The keys that start with `prefix` and have `start <= key < stop`, with their values."""
        return _iterated(
            self._table.scan(prefix, start=start, stop=stop, reverse=reverse, limit=limit, closed=closed)
        )

    def versions(
        self, key: str, *, start: int | None = None, stop: int | None = None
    ) -> Iterator[tuple[Clock, V | None]]:
        """Each block with `start <= number < stop` that changed the key, and the value that it left."""
        return _iterated(self._table.versions(key, start=start, stop=stop))

    def __repr__(self) -> str:
        return repr(self._table)
