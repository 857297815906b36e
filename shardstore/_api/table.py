"""Committed state: tables, and views that pin one block."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import Any, Generic, TypeVar, overload

from shardstore._actors.engine import Engine, KeyRange, Pin
from shardstore._actors.shard_reads import view_closed
from shardstore._api.presenting import keys_to_read, presented, presenter
from shardstore._core.key_index import prefix_end
from shardstore._core.quick_reads import SLOW, QuickReads
from shardstore._model.checks import plain_text, whole_number
from shardstore._model.clock import Clock
from shardstore._model.store import Store

V = TypeVar("V")
D = TypeVar("D")


class Table(Generic[V]):
    """One store's committed state. It never sees, or waits for, an open block."""

    __slots__ = ("_engine", "_index", "_pin", "_present", "_quick", "_quick_get", "_schema")

    def __init__(self, engine: Engine, index: int, pin: int) -> None:
        self._engine = engine
        self._index = index
        self._pin = pin
        self._schema = engine.schemas[index]
        self._present = presenter(self._schema)
        self._quick = QuickReads(engine.gate, pin, index, self._schema.seed)
        self._quick_get = self._quick.get

    @overload
    async def get(self, key: str) -> V | None: ...
    @overload
    async def get(self, key: str, *, default: D) -> V | D: ...
    async def get(self, key: str, *, default: Any = None) -> Any:
        """The key's value, or `default` if it is missing."""
        value = self._quick_get(key)
        if value is SLOW:
            (value,) = await self._read([key])
        if value is None:
            return default
        return value if self._present is None else self._present(value)

    async def has(self, key: str) -> bool:
        """Whether the key is present."""
        value = self._quick_get(key)
        return ((await self._read([key]))[0] if value is SLOW else value) is not None

    @overload
    async def get_many(self, keys: Iterable[str]) -> list[V | None]: ...
    @overload
    async def get_many(self, keys: Iterable[str], *, default: D) -> list[V | D]: ...
    async def get_many(self, keys: Iterable[str], *, default: Any = None) -> list[Any]:
        """The keys' values, all at one block."""
        return presented(self._present, await self._read(keys), default)

    def scan(
        self,
        prefix: str = "",
        *,
        start: str | None = None,
        stop: str | None = None,
        reverse: bool = False,
        limit: int | None = None,
    ) -> AsyncGenerator[tuple[str, V]]:
        """The keys that start with `prefix` and have `start <= key < stop`, with their values, by code point.

        The whole scan sees the block that was the head when it began, however long it takes.
        """
        return self._entries(key_range(prefix, start, stop, reverse, limit))

    async def _entries(self, wanted: KeyRange) -> AsyncGenerator[tuple[str, V]]:
        self._check_usable()
        async with aclosing(self._engine.pages(self._pin, self._index, wanted)) as pages:
            async for keys, values in pages:
                for entry in zip(keys, presented(self._present, values), strict=True):
                    yield entry
                self._check_usable()

    async def _read(self, keys: object) -> list[object]:
        self._check_usable()
        return await self._engine.read(self._pin, self._index, keys_to_read(self._schema, keys))

    def _check_usable(self) -> None:
        if not self._quick.usable:
            raise view_closed()

    def __repr__(self) -> str:
        return f"<Table {self._schema.name!r}>"


def key_range(prefix: object, start: object, stop: object, reverse: object, limit: object) -> KeyRange:
    low = plain_text("a scan's prefix", prefix)
    high = prefix_end(low)
    if start is not None:
        low = max(low, plain_text("a scan's start", start))
    if stop is not None:
        given = plain_text("a scan's stop", stop)
        high = given if high is None else min(high, given)
    count = None if limit is None else whole_number("a scan's limit", limit, 0)
    return KeyRange(low, high, bool(reverse), 0 if high is not None and low >= high else count)


class Tables:
    """`tables[store]`, made once for each store."""

    def __init__(self, engine: Engine, pin: int) -> None:
        self._engine = engine
        self._tables: list[Table[Any]] = [Table(engine, index, pin) for index in range(len(engine.schemas))]

    @overload
    def __getitem__(self, store: Store[V]) -> Table[V]: ...
    @overload
    def __getitem__(self, store: str) -> Table[Any]: ...
    def __getitem__(self, store: Store[Any] | str) -> Table[Any]:
        """The `Table` of a store, given as itself or by name."""
        return self._tables[self._engine.catalog.index(store)]


class View(Tables):
    """All stores as they were at one block. It stays so, even if that block is undone."""

    def __init__(self, engine: Engine, pin: Pin) -> None:
        super().__init__(engine, pin.number)
        self._pin = pin

    @property
    def clock(self) -> Clock | None:
        """The block, or `None` for an empty database."""
        return self._pin.clock

    @property
    def position(self) -> str:
        """Subscribe after this to get every event that follows the view."""
        return self._pin.position

    def _close(self) -> None:
        for table in self._tables:
            table._quick.usable = False
        self._engine.unpin(self._pin.number)
