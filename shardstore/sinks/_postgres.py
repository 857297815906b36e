"""One schema of a PostgreSQL database, through asyncpg."""

import hashlib
import re
import socket
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, ClassVar

import asyncpg

from shardstore import InputError, ShardstoreError, StateError, UnavailableError
from shardstore.sinks._connection import (
    LOCK_WAIT_SECONDS,
    Cells,
    Connection,
    Row,
    Shape,
    listed,
    quoted,
    row_count,
)
from shardstore.sinks._copy_text import copy_text
from shardstore.sinks._login import Login

_STATEMENT_SECONDS = 600
_CLOSE_SECONDS = 5
_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
_LOCK_TIMEOUT = "55P03"
# SQLSTATE: the connection, a deadlock, resources, a lock's time-out, a shutdown, the system, a standby.
_PASSING_STATES = ("08", "40", "53", _LOCK_TIMEOUT, "57", "58", "25006")
_NO_PRIVILEGE = "42501"
_COPY_ROWS_MIN = 64  # it takes two round trips, where a prepared statement takes one
_UPDATE_ROWS_MIN = 256  # its plan depends on the table's size, so it is never prepared
_PREPARED_MAX = 256
_OWN_INDEX = "shardstore_"
# PgBouncer gives all its errors the state of a broken connection.
_POOLER_REFUSAL = re.compile("authentication failed|no such (user|database)|unsupported startup parameter")
# Until a table is analysed, the planner takes each key for one row in 200, and would scan it for a few
# dozen keys. The price that is then put on a scan would set off the JIT compiler. (`jit` itself
# stays: asyncpg saves and restores it, which would make a local value last.)
_BEGIN = (
    f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s';"
    " SET LOCAL enable_seqscan = off; SET LOCAL jit_above_cost = -1"
)
# Exact numbers and records travel as text, and are cast by the server.
_ARRAY_TYPES = {"int64": "bigint", "float64": "float8", "bytes": "bytea", "bool": "boolean"}


class PostgresConnection(Connection):
    types: ClassVar[Mapping[str, str]] = {
        "key": 'text COLLATE "C"',
        "int64": "bigint",
        "bigint": "numeric",
        "float64": "double precision",
        "bigdecimal": "numeric",
        "string": "text",
        "bytes": "bytea",
        "record": "jsonb",
        "bool": "boolean",
    }
    has_wide_numbers = True
    index_entry_bytes_max = 2600  # of 2,704, which the entry's header counts toward
    reserved_columns = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")

    def __init__(self, login: Login, place: str, prefix: str) -> None:
        self._prefix = prefix
        self.place = place
        self._login = login
        self._session: Any = None
        self._schema = ""
        self._prepared: dict[str, Any] | None = None  # `None` where a pooler may change the session
        self._takes_copy: dict[str, bool] = {}

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        """Through a pooler nothing outlives it on the server, since the next may get another session."""
        try:
            await self._begin()
            yield
            await self._execute("COMMIT")
        except BaseException:
            self._hang_up()  # which rolls back, and cannot be cancelled
            raise

    @property
    def _lock_name(self) -> str:
        """Sinks with different prefixes share no table, so they need not wait for each other."""
        return f"shardstore {self._schema}" + (self._prefix and f"\0{self._prefix}")

    @property
    def _locking(self) -> str:
        """An advisory lock, because at first there is no table to lock."""
        return f"SELECT pg_advisory_xact_lock({int.from_bytes(_hash(self._lock_name)[:8], signed=True)})"

    async def _begin(self) -> None:
        opening = _BEGIN
        if (path := self._login.search_path) is not None:
            # In hex, since several statements in one message can have no arguments.
            text = f"convert_from(decode('{path.encode().hex()}', 'hex'), 'UTF8')"
            opening += f"; SELECT set_config('search_path', {text}, true)"
        if self._session is not None:
            try:
                await self._session.execute(f"{opening}; {self._locking}")
                return
            except _FAILURES as error:  # the server may have restarted, or ended an idle session
                if getattr(error, "sqlstate", None) == _LOCK_TIMEOUT:
                    raise self._explained(error) from None
            self._hang_up()
        await self._connect()
        await self._execute(opening)
        self._schema = self._schema or await self._current_schema()
        # A pooler makes up the process id that it tells a client at login.
        is_direct = await self.run("SELECT pg_backend_pid()") == [(self._session.get_server_pid(),)]
        self._prepared, self._takes_copy = {} if is_direct else None, {}
        await self._execute(self._locking)

    async def _connect(self) -> None:
        try:
            # Without the cache, statements have no names to clash in a pooler, and no plans to go stale.
            self._session = await asyncpg.connect(
                **self._login.arguments, command_timeout=_STATEMENT_SECONDS, statement_cache_size=0
            )
            link = self._session._transport.get_extra_info("socket")  # asyncpg has no option for these
            if link.family != socket.AF_UNIX:
                for option in self._login.socket_options:
                    link.setsockopt(*option)
        except (*_FAILURES, ValueError, OverflowError) as error:
            is_mistake = isinstance(error, ValueError | OverflowError) or _POOLER_REFUSAL.search(str(error))
            if _may_pass(error) and not is_mistake:
                raise self._explained(error) from None
            raise InputError(
                f"{self._told(error)} Check the URL's user, password, database and options."
            ) from None

    async def _current_schema(self) -> str:
        ((schema,),) = await self.run("SELECT current_schema()")
        if schema is None:
            raise InputError(
                f"sink {self.place}: no schema of the search path exists and may be used. "
                "Create one, and end the URL with ?search_path=NAME."
            )
        return str(schema)

    async def _execute(self, statements: str, *arguments: object) -> str:
        """The last one's status. Without arguments it takes one round trip, where `run` takes two."""
        try:
            return str(await self._session.execute(statements, *arguments))
        except _FAILURES as error:
            raise self._explained(error) from None

    async def run(self, statement: str, *arguments: object) -> list[Row]:
        try:
            return [tuple(row) for row in await self._session.fetch(statement, *arguments)]
        except _FAILURES as error:
            raise self._explained(error) from None

    async def run_again(self, statement: str, *arguments: object) -> list[Row]:
        try:
            return [tuple(row) for row in await self._fetch_again(statement, arguments)]
        except _FAILURES as error:
            raise self._explained(error) from None

    async def _fetch_again(self, statement: str, arguments: Iterable[object]) -> Any:
        prepared = self._prepared
        if prepared is not None and statement not in prepared and len(prepared) < _PREPARED_MAX:
            prepared[statement] = await self._session.prepare(statement, name=f"shardstore_{len(prepared)}")
        if prepared is not None and statement in prepared:
            return await prepared[statement].fetch(*arguments)
        return await self._session.fetch(statement, *arguments)

    def reference(self, table: str) -> str:
        return f"{quoted(self._schema)}.{quoted(table)}"

    async def columns_of(self, name: str) -> list[str] | None:
        rows = await self.run(
            "SELECT array(SELECT attname::text FROM pg_catalog.pg_attribute WHERE attrelid = c.oid"
            " AND attnum > 0 AND NOT attisdropped AND c.relkind IN ('r', 'p') ORDER BY attnum)"
            " FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace"
            " WHERE n.nspname = $1 AND c.relname = $2",
            self._schema,
            name,
        )
        return rows[0][0] if rows else None

    async def create(self, shape: Shape) -> None:
        # The index's default name could be that of another store, or be left on a renamed table.
        ((transaction,),) = await self.run("SELECT txid_current()")
        index = _OWN_INDEX + _hash(f"{transaction} {shape.name}").hex()[:16]
        key = f", CONSTRAINT {index} PRIMARY KEY ({listed(shape.primary_key)})" if shape.primary_key else ""
        await self.run(f"CREATE TABLE {self.reference(shape.name)} ({self._column_definitions(shape)}{key})")

    async def upsert(self, shape: Shape, cells: Cells, updated: Sequence[str]) -> None:
        await self.run_again(
            f"{self._insertion(shape, cells)} {self._on_conflict(shape, updated)}", *cells.values()
        )

    async def update(self, shape: Shape, cells: Cells, updated: Sequence[str]) -> None:
        if (count := row_count(cells)) >= _UPDATE_ROWS_MIN:
            names = [*shape.primary_key, *updated]
            assignments = ", ".join(
                f"{quoted(name)} = given.column{number}::{self.types[shape.columns[name]]}"
                for number, name in enumerate(updated, len(shape.primary_key) + 1)
            )
            outcome = await self._execute(
                f"UPDATE {self.reference(shape.name)} AS own SET {assignments}"
                f" FROM {_given([shape.columns[name] for name in names])} WHERE {self._same_key(shape)}",
                *map(cells.__getitem__, names),
            )
            if outcome == f"UPDATE {count}":
                return
        await self.upsert(shape, cells, updated)

    async def insert(self, shape: Shape, cells: Cells, clash: Callable[[], Exception]) -> None:
        try:
            if row_count(cells) >= _COPY_ROWS_MIN and await self._may_copy(shape.name):
                text = memoryview(copy_text(shape, cells))  # bytes would be taken for a file's name
                await self._session.copy_to_table(
                    shape.name, schema_name=self._schema, columns=list(cells), source=text
                )
            else:
                await self._fetch_again(self._insertion(shape, cells), cells.values())
        except _FAILURES as error:
            if isinstance(error, asyncpg.UniqueViolationError) and error.constraint_name.startswith(
                _OWN_INDEX
            ):
                raise clash() from None
            raise self._explained(error) from None

    async def _may_copy(self, table: str) -> bool:
        """The server refuses `COPY` where row-level security binds the sink's role."""
        if table not in self._takes_copy:
            statement = "SELECT NOT row_security_active($1::text)"
            ((self._takes_copy[table],),) = await self.run(statement, self.reference(table))
        return self._takes_copy[table]

    def _insertion(self, shape: Shape, cells: Cells) -> str:
        kinds = [shape.columns[name] for name in cells]
        casts = ", ".join(f"column{number}::{self.types[kind]}" for number, kind in enumerate(kinds, 1))
        return (
            f"INSERT INTO {self.reference(shape.name)} AS own ({listed(cells)})"
            f" SELECT {casts} FROM {_given(kinds)}"
        )

    async def select_rows(self, shape: Shape, keys: Sequence[Row], expressions: Sequence[str]) -> list[Row]:
        return await self.run(
            f"SELECT {', '.join(expressions)} FROM {self.reference(shape.name)} AS own,"
            f" {_given_keys(shape)} WHERE {self._same_key(shape)}",
            *_arrays(keys),
        )

    async def delete_rows(self, shape: Shape, keys: Sequence[Row], condition: str) -> None:
        await self.run(
            f"DELETE FROM {self.reference(shape.name)} AS own USING {_given_keys(shape)}"
            f" WHERE {self._same_key(shape)} AND {condition}",
            *_arrays(keys),
        )

    async def delete_keys(self, table: str, keys: Sequence[str], condition: str) -> None:
        await self.run(f"DELETE FROM {self.reference(table)} WHERE {condition} AND key = ANY($1)", keys)

    async def close(self) -> None:
        try:
            if self._session is not None:
                with suppress(*_FAILURES):
                    await self._session.close(timeout=_CLOSE_SECONDS)
        finally:
            self._hang_up()

    def _hang_up(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            session.terminate()

    def _told(self, error: Exception) -> str:
        reason = str(error).partition("\n")[0] or type(error).__name__
        for secret in self._login.secrets:
            reason = reason.replace(secret, "***")
        return f"sink {self.place}: {reason.rstrip('.')}."

    def _explained(self, error: Exception) -> ShardstoreError:
        if _may_pass(error):
            return UnavailableError(
                f"{self._told(error)} Check that the server is up and takes writes, and run again."
            )
        if getattr(error, "sqlstate", None) == _NO_PRIVILEGE:
            return InputError(f"{self._told(error)} Use a role that may create and write tables there.")
        if isinstance(error, asyncpg.DependentObjectsStillExistError):
            return StateError(
                f"{self._told(error)} Its columns have changed. Drop the views that use it, run again, and "
                "make them anew."
            )
        return StateError(
            f"{self._told(error)} Take back what was changed in its tables, or use another schema."
        )


def _given(kinds: Sequence[str]) -> str:
    """The arguments, which are an array for each column, as a table."""
    numbered = list(enumerate(kinds, 1))
    arrays = ", ".join(f"${number}::{_ARRAY_TYPES.get(kind, 'text')}[]" for number, kind in numbered)
    return f"unnest({arrays}) AS given ({', '.join(f'column{number}' for number, _ in numbered)})"


def _given_keys(shape: Shape) -> str:
    return _given([shape.columns[name] for name in shape.primary_key])


def _arrays(rows: Sequence[Row]) -> list[list[Any]]:
    return list(map(list, zip(*rows, strict=True)))


def _may_pass(error: Exception) -> bool:
    return not isinstance(error, asyncpg.PostgresError) or str(error.sqlstate).startswith(_PASSING_STATES)


def _hash(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
