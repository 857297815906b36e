"""Committed state: tables, and views that pin one block."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from typing import Any, Generic, TypeVar, overload

from shardstore._actors.engine import READS_BETWEEN_YIELDS, Engine
from shardstore._actors.interfaces import Pin, no_history, view_closed
from shardstore._api.arguments import key_range, key_to_read, keys_to_read
from shardstore._api.scan import Scan
from shardstore._core.presenting import presented
from shardstore._core.schema import Schema
from shardstore._core.shards.group import PUBLISHED, nowhere
from shardstore._core.shards.ranges import KeyRange
from shardstore._core.structures import ELSEWHERE
from shardstore._model.checks import whole_number
from shardstore._model.clock import Clock
from shardstore._model.store import Store

V = TypeVar("V")
D = TypeVar("D")

_READS_OF_A_SCAN = 50
_ABOVE_EVERY_BLOCK = 2**63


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
    async def get(self, key: str, *, closed: bool = False) -> V | None: ...
    @overload
    async def get(self, key: str, *, default: D, closed: bool = False) -> V | D: ...
    async def get(self, key: str, *, default: Any = None, closed: bool = False) -> Any:
        """The key's value, or `default` if it is missing. `closed` includes the keys that windows closed."""
        self._quick_reads_left -= 1
        if (
            self._quick_reads_left < 0
            or self._engine.status.stopped
            or closed
            or (value := self._lookup(key)) is ELSEWHERE
        ):
            (value,) = await self._read([key], closed)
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
    async def get_many(self, keys: Iterable[str], *, closed: bool = False) -> list[V | None]: ...
    @overload
    async def get_many(self, keys: Iterable[str], *, default: D, closed: bool = False) -> list[V | D]: ...
    async def get_many(self, keys: Iterable[str], *, default: Any = None, closed: bool = False) -> list[Any]:
        """The keys' values, all at one block."""
        return presented(self._schema.present, await self._read(keys, closed), default)

    def scan(
        self,
        prefix: str = "",
        *,
        start: str | None = None,
        stop: str | None = None,
        reverse: bool = False,
        limit: int | None = None,
        closed: bool = False,
    ) -> AsyncGenerator[tuple[str, V]]:
        """The keys that start with `prefix` and have `start <= key < stop`, with their values, by code point.

        The whole scan sees the block that was the head when it began, however long it takes.
        """
        return Scan(self._pages(key_range(prefix, start, stop, reverse, limit), closed))

    def versions(
        self, key: str, *, start: int | None = None, stop: int | None = None
    ) -> AsyncGenerator[tuple[Clock, V | None]]:
        """Each block with `start <= number < stop` that changed the key, and the value that it left.

        They come oldest first, with `None` for a delete. The store must have `keep_history`.
        """
        first, end = (
            None
            if number is None
            else min(whole_number(f"the {name} of versions", number, 0), _ABOVE_EVERY_BLOCK)
            for name, number in (("start", start), ("stop", stop))
        )
        return Scan(self._version_pages(key_to_read(self._schema, key), first, end))

    async def _pages(self, wanted: KeyRange, closed: bool) -> AsyncGenerator[Iterator[tuple[str, V]]]:
        self._check_open()
        await self._engine.pace(_READS_OF_A_SCAN)
        closed, reads = bool(closed) and self._schema.store.keep_closed, self._engine.reads
        pin = await self._view_pin() if closed else self._pin
        try:
            async with aclosing(reads.pages(pin, self._schema.index, wanted, closed)) as pages:
                async for keys, values in pages:
                    yield zip(keys, presented(self._schema.present_once, values), strict=True)
                    self._check_open()
        finally:
            self._release(pin)

    async def _closing_blocks(self, keys: list[str]) -> list[int | None]:
        """For sinks, in a view of a store with `keep_closed`: the block that closed each key, if one has."""
        return await self._engine.reads.closing_blocks(self._pin, self._schema.index, keys)

    async def _version_pages(
        self, key: str, start: int | None, stop: int | None
    ) -> AsyncGenerator[Iterator[tuple[Clock, V | None]]]:
        self._check_open()
        if not self._schema.store.keep_history:
            raise no_history(self._schema.name, "versions")
        pin = await self._view_pin()
        try:
            while True:
                await self._engine.pace(READS_BETWEEN_YIELDS)
                clocks, values, start = await self._engine.reads.versions(
                    pin, self._schema.index, key, start, stop
                )
                yield zip(clocks, presented(self._schema.present_once, values), strict=True)
                self._check_open()
                if start is None:
                    return
        finally:
            self._release(pin)

    async def _read(self, keys: object, closed: bool = False) -> list[object]:
        self._check_open()
        listed, quick_reads = keys_to_read(self._schema, keys), READS_BETWEEN_YIELDS - self._quick_reads_left
        self._quick_reads_left = READS_BETWEEN_YIELDS
        await self._engine.pace(quick_reads + len(listed) + 1)
        if not (closed and self._schema.store.keep_closed):
            return await self._engine.reads.read(self._pin, self._schema.index, listed)
        pin = await self._view_pin()
        try:
            return await self._engine.reads.read(pin, self._schema.index, listed, True)
        finally:
            self._release(pin)

    async def _view_pin(self) -> int:
        """What a folder keeps is read through a view: this table's own, or one of the head."""
        return (await self._engine.backend.pin(None)).number if self._pin == PUBLISHED else self._pin

    def _release(self, pin: int) -> None:
        if pin != self._pin:
            self._engine.reads.unpin(pin)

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
