"""The sink's own two tables: the layout's version, and each store's table and position."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from shardstore import Clock, StateError, Store
from shardstore.sinks._connection import Connection, Shape, quoted
from shardstore.sinks._encoding import escaped
from shardstore.sinks._table import SinkTable

LAYOUT_VERSION = 1

_LAYOUT = Shape("shardstore_layout", {"version": "int64"}, ("version",))
_TABLES = Shape(
    "shardstore_tables",
    {
        "table_name": "key",
        "store": "string",
        "policy": "string",
        "value_type": "string",
        "keep_closed": "int64",
        "position": "string",
        "block_number": "int64",
        "block_time": "int64",
        "block_id": "string",
    },
    ("table_name",),
)
_NAME_BYTES_MAX = 63  # PostgreSQL cuts longer ones in silence
_RESERVED_PREFIXES = ("shardstore_", "sqlite_")


class Mark(NamedTuple):
    """How far a table is. A new one has no position."""

    position: str | None
    block: int | None
    timestamp: int | None
    keep_closed: bool


class _Entry(NamedTuple):
    table_name: str
    policy: str
    value_type: str
    keep_closed: int


class Catalog:
    """Its methods run inside a transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.retyped: list[str] = []  # the tables that `prepare` dropped
        self.new_archives: list[SinkTable] = []  # those that keep closed windows from `prepare` on

    async def prepare(self, stores: Sequence[Store[Any]], keep_closed: bool) -> list[SinkTable]:
        """Finds or creates each store's table."""
        await self._prepare_layout()
        rows = await self._connection.run(f"SELECT store, {', '.join(_Entry._fields)} FROM {self._tables}")
        entries = {row[0]: _Entry(*row[1:]) for row in rows}
        taken = {entry.table_name.lower() for entry in entries.values()}
        tables = []
        for store in stores:
            entry = entries.get(escaped(store.name))
            name = _table_name(store.name, taken) if entry is None else entry.table_name
            taken.add(name.lower())
            tables.append(SinkTable(self._connection, store, name))
            await self._prepare_table(tables[-1], entry, keep_closed)
        return tables

    async def marks(self, tables: Sequence[SinkTable]) -> list[Mark]:
        statement = f"SELECT table_name, position, block_number, block_time, keep_closed FROM {self._tables}"
        rows = await self._connection.run(statement)
        found = {name: Mark(at, block, time, bool(keeps)) for name, at, block, time, keeps in rows}
        return [found.get(table.name, Mark(None, None, None, False)) for table in tables]

    async def move(self, tables: Sequence[SinkTable], position: str, clock: Clock | None) -> None:
        number, timestamp, block_id = (clock.number, clock.timestamp, clock.id) if clock else (None,) * 3
        await self._connection.run(
            f"UPDATE {self._tables} SET position = $1, block_number = $2, block_time = $3, block_id = $4"
            f" WHERE table_name IN ({', '.join(f'${at + 5}' for at in range(len(tables)))})",
            position,
            number,
            timestamp,
            block_id and escaped(block_id),
            *(table.name for table in tables),
        )

    @property
    def _tables(self) -> str:
        return self._connection.reference(_TABLES.name)

    async def _prepare_layout(self) -> None:
        connection = self._connection
        layout = connection.reference(_LAYOUT.name)
        columns = await connection.columns_of(_LAYOUT.name)
        if columns is None:
            if await connection.columns_of(_TABLES.name) is not None:
                raise self._in_the_way(_TABLES.name)
            await connection.create(_LAYOUT)
            await connection.run(f"INSERT INTO {layout} (version) VALUES ($1)", LAYOUT_VERSION)
        elif "version" not in columns:
            raise self._in_the_way(_LAYOUT.name)
        versions = [version for (version,) in await connection.run(f"SELECT version FROM {layout}")]
        if versions != [LAYOUT_VERSION]:
            raise StateError(
                f"sink {connection.place} has layout version {', '.join(map(str, versions)) or 'none'}, and "
                f"this release knows version {LAYOUT_VERSION}. Upgrade shardstore, or use another target."
            )
        if await connection.columns_of(_TABLES.name) is None:
            await connection.create(_TABLES)

    async def _prepare_table(self, table: SinkTable, entry: _Entry | None, keep_closed: bool) -> None:
        connection, store = self._connection, table.store
        columns = await connection.columns_of(table.name)
        archives = int(keep_closed and bool(store.windows))
        if archives and (columns is None or entry is None or not entry.keep_closed):
            self.new_archives.append(table)
        if columns is not None:
            if entry is None or not set(table.shape.columns) - {"item"} <= set(columns):
                raise self._in_the_way(table.name)
            same_types = (entry.policy, entry.value_type) == (store.policy, store.value_type)
            if entry.keep_closed:
                self._protect_archive(table, entry, same_types, keep_closed)
            if same_types:
                statement = f"UPDATE {self._tables} SET keep_closed = $1 WHERE table_name = $2"
                await connection.run(statement, entry.keep_closed or archives, table.name)
                return
            await connection.run(f"DROP TABLE {connection.reference(table.name)}")
            self.retyped.append(table.name)
        await connection.create(table.shape)
        row = (table.name, escaped(store.name), store.policy, store.value_type, archives, *[None] * 4)
        await connection.upsert(_TABLES, [row], list(_TABLES.columns)[1:])

    def _protect_archive(self, table: SinkTable, entry: _Entry, same_types: bool, keep_closed: bool) -> None:
        """Closed windows are nowhere else, so neither their loss nor a hole in them could be made good."""
        store = table.store
        start = f"sink {self._connection.place}: table {quoted(table.name)} keeps closed windows"
        if not same_types:
            raise StateError(
                f"{start} of {entry.policy}/{entry.value_type}, but store {store.name!r} is now "
                f"{store.policy}/{store.value_type}. Rename or drop the table, and the sink makes a new one."
            )
        if store.windows and not keep_closed:
            raise StateError(
                f"{start}, and this run would leave a hole in them. Pass keep_closed=True (--keep-closed), "
                "or rename or drop the table."
            )

    def _in_the_way(self, name: str) -> StateError:
        return StateError(
            f"sink {self._connection.place}: {quoted(name)} exists, and is not a table as the sink made it. "
            "It was left alone. Rename it, or give the sink a file or schema of its own."
        )


def _table_name(store: str, taken: set[str]) -> str:
    """The store's own name, if every target can hold it and tell it from the `taken` ones."""
    folded = store.lower()
    fits = store.isprintable() and len(store.encode()) <= _NAME_BYTES_MAX
    if fits and folded not in taken and not folded.startswith(_RESERVED_PREFIXES):
        return store
    stem = re.sub(r"[^a-z0-9]+", "_", folded)[:36]
    name = f"store_{stem}_{hashlib.sha256(store.encode()).hexdigest()[:12]}"
    return _table_name(name, taken)
