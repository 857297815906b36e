"""Reads a sink's tables as a user would, by docs/sinks.md and with none of the sink's code."""

import json
import re
import sqlite3
from contextlib import closing, suppress
from decimal import Decimal

import asyncpg

import shardstore


class Target:
    """A subclass gives `url`, `dialect` and `query`."""

    async def table_of(self, store):
        rows = await self.query("SELECT store, table_name FROM shardstore_tables")
        return quoted({unescaped(name): table for name, table in rows}[store])

    async def positions(self):
        return {position for (position,) in await self.query("SELECT position FROM shardstore_tables")}

    async def block_ids(self):
        """Empty until a sink has made its tables."""
        with suppress(sqlite3.OperationalError, asyncpg.UndefinedTableError):
            return {block_id for (block_id,) in await self.query("SELECT block_id FROM shardstore_tables")}
        return set()

    async def entries(self, store):
        """`{(key, closed_at): value}`."""
        appends = store.policy == "append"
        rows = await self.query(
            f"SELECT coalesce(long_key, key), closed_at, {'item' if appends else 0}, value"
            f" FROM {await self.table_of(store.name)} ORDER BY 3"
        )
        found = {}
        for key, closed_at, item, cell in rows:
            place, value = (unescaped(key), closed_at), _DECODERS[store.value_type](cell)
            if appends:
                assert item == len(found.setdefault(place, []))
                found[place].append(value)
            else:
                found[place] = value
        return found

    async def live(self, store):
        return {
            key: value for (key, closed_at), value in (await self.entries(store)).items() if not closed_at
        }

    async def closed(self, store):
        return {place: value for place, value in (await self.entries(store)).items() if place[1]}

    async def rows(self, table, order="1"):
        """An entity's rows as dicts. Wide numbers are `Decimal`, and JSON is text."""
        names = await self.columns(table)
        rows = [
            dict(zip(names, row, strict=True))
            for row in await self.query(f"SELECT * FROM {quoted(table)} ORDER BY {order}")
        ]
        for row in rows:
            for name in names:
                if f"{name}_exact" in row:
                    digits = row.pop(f"{name}_exact")
                    assert row[name] == (digits and float(digits))
                    row[name] = digits and Decimal(digits)
        return rows

    async def assert_mirrors(self, db):
        for store in db.stores:
            assert await self.live(store) == await state_of(db, store), store.name


class SqliteTarget(Target):
    dialect = "sqlite"

    def __init__(self, path):
        self.path = path
        self.url = f"sqlite:///{path}"

    async def query(self, statement):
        with closing(sqlite3.connect(self.path, isolation_level=None)) as file:
            return file.execute(statement).fetchall()

    async def columns(self, table):
        """Each one's type, by name."""
        return {name: kind for _, name, kind, *_ in await self.query(f"PRAGMA table_info({quoted(table)})")}

    async def tables(self):
        return {name for (name,) in await self.query("SELECT name FROM sqlite_master WHERE type = 'table'")}

    async def indexes(self, table):
        """Their definitions, but for the primary key's."""
        statement = f"SELECT sql FROM sqlite_master WHERE type = 'index' AND tbl_name = '{table}'"
        return [sql for (sql,) in await self.query(statement) if sql]

    async def wait_for_writers(self):
        await self.query("BEGIN IMMEDIATE")


class PostgresTarget(Target):
    dialect = "postgresql"

    def __init__(self, url, connection):
        self.url = url
        self._connection = connection

    @classmethod
    async def create(cls, cluster, schema):
        url = f"{cluster.url}?search_path={schema}"
        connection = await asyncpg.connect(url, statement_cache_size=0)
        await connection.execute(f"CREATE SCHEMA {schema}")
        return cls(url, connection)

    async def reconnect(self):
        self._connection.terminate()
        self._connection = await asyncpg.connect(self.url, statement_cache_size=0)

    async def query(self, statement):
        return [tuple(row) for row in await self._connection.fetch(statement)]

    async def columns(self, table):
        statement = await self._connection.prepare(f"SELECT * FROM {quoted(table)}")
        return {column.name: column.type.name for column in statement.get_attributes()}

    async def tables(self):
        statement = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        return {name for (name,) in await self.query(statement)}

    async def indexes(self, table):
        found = await self.query(
            "SELECT pg_get_indexdef(indexrelid) FROM pg_index"
            f" WHERE indrelid = '{table}'::regclass AND NOT indisprimary"
        )
        return [definition for (definition,) in found]

    async def wait_for_writers(self):
        """The server may still be working on the commit of a client that has died."""
        await self._connection.execute("BEGIN; LOCK TABLE shardstore_tables; COMMIT")

    async def close(self):
        await self._connection.close()


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def unescaped(text):
    return re.sub("␛(.)|␀", lambda match: match[1] or "\0", text)


_DECODERS = {
    "int64": lambda cell: cell,
    "bigint": int,
    "float64": lambda cell: cell,
    "bigdecimal": Decimal,
    "string": unescaped,
    "bytes": lambda cell: cell,
    "record": json.loads,
}


async def state_of(db, store):
    return {key: value async for key, value in db[store].scan()}


async def commit(db, number, timestamp=None, **writes):
    """Commits a block. Each keyword is a store, with calls such as `("add", ordinal, key, value)`."""
    events = db.subscribe()
    async with db.block(shardstore.Clock(number, timestamp)) as block:
        for store, calls in writes.items():
            for verb, *arguments in calls:
                getattr(block[store], verb)(*arguments)
    return await anext(events)
