"""Committed state: tables, and views that pin one block."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from typing import Any, Generic, TypeVar, overload

from shardstore._actors.engine import READS_BETWEEN_YIELDS, Engine
from shardstore._actors.interfaces import Pin, view_closed
from shardstore._api.arguments import key_range, keys_to_read
from shardstore._api.scan import Scan
from shardstore._core.presenting import presented
from shardstore._core.schema import Schema
from shardstore._core.shards.group import nowhere
from shardstore._core.shards.ranges import KeyRange
from shardstore._core.structures import ELSEWHERE
from shardstore._model.clock import Clock
from shardstore._model.store import Store

V = TypeVar("V")
D = TypeVar("D")

_READS_OF_A_SCAN = 50


class Table(Generic[V]):
    """One store's committed state. It never sees, or waits for, an open block."""

    __slots__ = ("_engine", "_is_open", "_lookup", "_pin", "_quick_reads_left", "_schema")

    def __init__(self, engine: Engine, schema: Schema, pin: int) -> None:
        self._engine = engine
        self._schema = schema
        self._pin = pin
        self._is_open = True
        self._lookup = engine.reads.lookup(pin, schema.index)
        self._quick_reads_left = READS_BETWEEN_YIELDS

    @overload
    async def get(self, key: str) -> V | None: ...
    @overload
    async def get(self, key: str, *, default: D) -> V | D: ...
    async def get(self, key: str, *, default: Any = None) -> Any:
        """The key's value, or `default` if it is missing."""
        self._quick_reads_left -= 1
        if (
            self._quick_reads_left < 0
            or self._engine.status.stopped
            or (value := self._lookup(key)) is ELSEWHERE
        ):
            (value,) = await self._read([key])
        present = self._schema.present
        return default if value is None else value if present is None else present(value)

    async def has(self, key: str) -> bool:
        """Whether the key is present."""
        self._quick_reads_left -= 1
        if (
            self._quick_reads_left < 0
            or self._engine.status.stopped
            or (value := self._lookup(key)) is ELSEWHERE
        ):
            (value,) = await self._read([key])
        return value is not None

    @overload
    async def get_many(self, keys: Iterable[str]) -> list[V | None]: ...
    @overload
    async def get_many(self, keys: Iterable[str], *, default: D) -> list[V | D]: ...
    async def get_many(self, keys: Iterable[str], *, default: Any = None) -> list[Any]:
        """The keys' values, all at one block."""
        return presented(self._schema.present, await self._read(keys), default)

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
        return Scan(self._pages(key_range(prefix, start, stop, reverse, limit)))

    async def _pages(self, wanted: KeyRange) -> AsyncGenerator[Iterator[tuple[str, V]]]:
        self._check_open()
        await self._engine.pace(_READS_OF_A_SCAN)
        async with aclosing(self._engine.reads.pages(self._pin, self._schema.index, wanted)) as pages:
            async for keys, values in pages:
                yield zip(keys, presented(self._schema.present_once, values), strict=True)
                self._check_open()

    async def _read(self, keys: object) -> list[object]:
        self._check_open()
        listed, quick_reads = keys_to_read(self._schema, keys), READS_BETWEEN_YIELDS - self._quick_reads_left
        self._quick_reads_left = READS_BETWEEN_YIELDS
        await self._engine.pace(quick_reads + len(listed) + 1)
        return await self._engine.reads.read(self._pin, self._schema.index, listed)

    def _check_open(self) -> None:
        if not self._is_open:
            raise view_closed()

    def _close(self) -> None:
        self._is_open, self._quick_reads_left = False, 0
        self._lookup = nowhere  # so that it holds no old values

    def __repr__(self) -> str:
        return f"<Table {self._schema.name!r}>"


class Tables:
    """`tables[store]`, made once for each store."""

    def __init__(self, engine: Engine, pin: int) -> None:
        self._engine = engine
        self._pin_number = pin
        self._is_open = True
        self._tables: dict[Schema, Table[Any]] = {}

    @overload
    def __getitem__(self, store: Store[V]) -> Table[V]: ...
    @overload
    def __getitem__(self, store: str) -> Table[Any]: ...
    def __getitem__(self, store: Store[Any] | str) -> Table[Any]:
        """The `Table` of a store, given as itself or by name."""
        schema = self._engine.schema(store)
        if schema not in self._tables:
            table = self._tables[schema] = Table(
                self._engine, schema, self._pin_number if self._is_open else 0
            )
            if not self._is_open:
                table._close()
        return self._tables[schema]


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
        self._is_open = False
        for table in self._tables.values():
            table._close()
        self._engine.reads.unpin(self._pin.number)
