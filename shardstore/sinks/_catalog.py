"""The sink's own tables: the layout's version, each table's position, and what each was made from."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from shardstore import Clock, StateError
from shardstore.sinks._connection import Connection, Shape, cells_of, quoted
from shardstore.sinks._encoding import escaped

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
_ORIGINS = Shape("shardstore_origins", {"table_name": "key", "origin": "string"}, ("table_name",))


class Listed(Protocol):
    name: str
    value_type: str


class Mark(NamedTuple):
    """How far a table is. A new one has no position."""

    position: str | None
    block: int | None
    timestamp: int | None
    keep_closed: bool

    @property
    def clock(self) -> Clock | None:
        return None if self.block is None else Clock(self.block, timestamp=self.timestamp)

    def is_at(self, head: Clock | None) -> bool:
        return head is not None and (self.block, self.timestamp) == (head.number, head.timestamp)


class Entry(NamedTuple):
    """An entity's `policy` is "entity", and its `value_type` a hash of all that decides its rows."""

    table_name: str
    policy: str
    value_type: str
    keep_closed: int


class Catalog:
    """Its methods run inside a transaction."""

    def __init__(self, connection: Connection, prefix: str) -> None:
        self._connection = connection
        self._layout, self._listing, self._origins = (
            shape._replace(name=prefix + shape.name) for shape in (_LAYOUT, _TABLES, _ORIGINS)
        )

    async def exists(self) -> bool:
        return await self.has_own(self._layout)

    async def drop(self) -> None:
        for shape in (self._layout, self._listing, self._origins):
            await self._connection.run(f"DROP TABLE IF EXISTS {self._connection.reference(shape.name)}")

    async def entries(self) -> dict[str, Entry]:
        """By the escaped name of a store or an entity. Makes the catalog if there is none."""
        await self._prepare_layout()
        rows = await self._connection.run(f"SELECT store, {', '.join(Entry._fields)} FROM {self._tables}")
        return {row[0]: Entry(*row[1:]) for row in rows}

    async def enter(self, name: str, entry: Entry) -> None:
        """Lists a table as one that has yet to be filled."""
        row = (entry.table_name, escaped(name), *entry[1:], *[None] * 4)
        await self._connection.upsert(self._listing, cells_of(_TABLES, [row]), list(_TABLES.columns)[1:])

    async def start_keeping_closed(self, table: str) -> None:
        await self._connection.run(f"UPDATE {self._tables} SET keep_closed = 1 WHERE table_name = $1", table)

    async def remove(self, table: str) -> None:
        await self._connection.run(f"DELETE FROM {self._tables} WHERE table_name = $1", table)

    async def origins(self) -> dict[str, dict[str, Any]]:
        """By table. Only entities have one, and stores that were rebuilt or keep closed windows."""
        connection = self._connection
        if not await self.has_own(self._origins):
            return {}
        rows = await connection.run(
            f"SELECT table_name, origin FROM {connection.reference(self._origins.name)}"
        )
        return {table: json.loads(origin) for table, origin in rows}

    async def keep_origin(self, table: str, origin: dict[str, Any]) -> None:
        if not await self.has_own(self._origins):
            await self._connection.create(self._origins)
        cells = cells_of(_ORIGINS, [(table, json.dumps(origin))])
        await self._connection.upsert(self._origins, cells, ("origin",))

    async def marks(self, tables: Sequence[Listed]) -> list[Mark]:
        rows = await self._connection.run_again(
            "SELECT table_name, value_type, position, block_number, block_time, keep_closed"
            f" FROM {self._tables}"
        )
        found = {
            name: (kind, Mark(at, block, time, bool(keeps))) for name, kind, at, block, time, keeps in rows
        }
        marks = []
        for table in tables:
            value_type, mark = found.get(table.name, (table.value_type, Mark(None, None, None, False)))
            if value_type != table.value_type:
                raise self.taken_over(table.name)
            marks.append(mark)
        return marks

    async def mark_of(self, table: str) -> Mark:
        columns = "position, block_number, block_time, keep_closed"
        (row,) = await self._connection.run(
            f"SELECT {columns} FROM {self._tables} WHERE table_name = $1", table
        )
        return Mark(row[0], row[1], row[2], bool(row[3]))

    async def move(self, tables: Sequence[Listed], position: str | None, clock: Clock | None) -> None:
        number, timestamp, block_id = (clock.number, clock.timestamp, clock.id) if clock else (None,) * 3
        await self._connection.change_again(
            f"UPDATE {self._tables} SET position = $1, block_number = $2, block_time = $3, block_id = $4"
            f" WHERE table_name IN ({', '.join(f'${at + 5}' for at in range(len(tables)))})",
            position,
            number,
            timestamp,
            block_id and escaped(block_id),
            *(table.name for table in tables),
        )

    async def rename_position(self, tables: Sequence[Listed], old: str, new: str) -> None:
        for table in tables:
            statement = f"UPDATE {self._tables} SET position = $1 WHERE position = $2 AND table_name = $3"
            await self._connection.run(statement, new, old, table.name)

    async def has_own(self, shape: Shape) -> bool:
        """Raises `StateError` if something else has its name."""
        columns = await self._connection.columns_of(shape.name)
        if columns is not None and not set(shape.columns) <= set(columns):
            raise self.in_the_way(shape.name)
        return columns is not None

    def in_the_way(self, name: str) -> StateError:
        return StateError(
            f"sink {self._connection.place}: {quoted(name)} exists, and is not a table as the sink made it. "
            "It was left alone. Rename it, or give the sink a prefix, file or schema of its own."
        )

    def taken_over(self, name: str) -> StateError:
        return StateError(
            f"sink {self._connection.place}: another writer has taken over table {name!r}. "
            "Give each database a prefix, file or schema of its own, or stop the other and open "
            "this sink again."
        )

    @property
    def _tables(self) -> str:
        return self._connection.reference(self._listing.name)

    async def _prepare_layout(self) -> None:
        connection = self._connection
        layout = connection.reference(self._layout.name)
        if not await self.has_own(self._layout):
            if await connection.columns_of(self._listing.name) is not None:
                raise self.in_the_way(self._listing.name)
            await connection.create(self._layout)
            await connection.run(f"INSERT INTO {layout} (version) VALUES ($1)", LAYOUT_VERSION)
        versions = [version for (version,) in await connection.run(f"SELECT version FROM {layout}")]
        if versions != [LAYOUT_VERSION]:
            raise StateError(
                f"sink {connection.place} has layout version {', '.join(map(str, versions)) or 'none'}, and "
                f"this release knows version {LAYOUT_VERSION}. Upgrade shardstore, or use another target."
            )
        if await connection.columns_of(self._listing.name) is None:
            await connection.create(self._listing)
