"""A SQLite file, worked on by one thread of its own."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, TypeVar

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

T = TypeVar("T")

_BUSY_SECONDS = 0.1  # the thread waits in short turns, so that a cancellation need not
_STATEMENT_ROWS_MAX = 1024
# Waking the thread costs as much as writing dozens of rows, so a few writes wait for the next statement.
_PUT_OFF_ROWS_MAX = 1024
_PUT_OFF_WRITES_MAX = 8
_SETTINGS = (
    "page_size = 16384",  # for a new file. A transaction writes most pages, each with two system calls
    "fullfsync = ON",  # macOS syncs only to the drive's cache without it
    "journal_mode = WAL",  # so that readers and the sink never wait for each other
    "synchronous = FULL",
    "cache_size = -65536",  # in KiB
    "wal_autocheckpoint = 4096",  # in pages. One that several transactions change is copied only once
)


class SqliteConnection(Connection):
    # NUMERIC would round whatever does not fit 64 bits.
    types: ClassVar[Mapping[str, str]] = {
        "key": "TEXT",
        "int64": "INTEGER",
        "bigint": "TEXT",
        "float64": "REAL",
        "bigdecimal": "TEXT",
        "string": "TEXT",
        "bytes": "BLOB",
        "record": "TEXT",
        "bool": "INTEGER",
    }
    has_wide_numbers = False
    index_entry_bytes_max = None
    reserved_columns = ("_rowid_",)

    def __init__(self, path: Path) -> None:
        self.place = f"sqlite:///{path}"
        self._path = path
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="shardstore sink")
        self._file: sqlite3.Connection | None = None
        self._configured = False
        self._put_off: list[Callable[[sqlite3.Connection], object]] = []

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        try:
            deadline = time.monotonic() + LOCK_WAIT_SECONDS
            while not await self._work(self._begin):
                if time.monotonic() > deadline:
                    raise UnavailableError(
                        f"sink {self.place}: another writer has held the file for {LOCK_WAIT_SECONDS} s. "
                        "End its transaction, and run again."
                    )
                await asyncio.sleep(_BUSY_SECONDS / 10)  # some conflicts are reported without a wait
            yield
            await self._work(sqlite3.Connection.commit)
        except BaseException:
            self._put_off = []
            self._thread.submit(self._roll_back)  # runs before any later work, so it needs no waiting for
            raise

    async def run(self, statement: str, *arguments: object) -> list[Row]:
        return await self._work(lambda file: _execute(file, statement, arguments))

    async def change_again(self, statement: str, *arguments: object) -> None:
        await self._write(lambda file: _execute(file, statement, arguments), 1)

    def reference(self, table: str) -> str:
        return quoted(table)

    async def columns_of(self, name: str) -> list[str] | None:
        kinds = await self.run(
            "SELECT type FROM sqlite_master WHERE name = $1 COLLATE NOCASE AND type != 'trigger'", name
        )
        if kinds != [("table",)]:
            return [] if kinds else None
        return [column for (column,) in await self.run("SELECT name FROM pragma_table_info($1)", name)]

    async def create(self, shape: Shape) -> None:
        key = f", PRIMARY KEY ({listed(shape.primary_key)})" if shape.primary_key else ""
        await self.run(f"CREATE TABLE {quoted(shape.name)} ({self._column_definitions(shape)}{key})")

    async def upsert(self, shape: Shape, cells: Cells, updated: Sequence[str]) -> None:
        start, end = _insert_into(shape, cells), self._on_conflict(shape, updated)
        await self._write(lambda file: _run_on_values(file, start, [*cells.values()], end), row_count(cells))

    async def insert(self, shape: Shape, cells: Cells, clash: Callable[[], Exception]) -> None:
        # A statement that can fail halfway would first copy each page that it changes to a journal.
        start, end = _insert_into(shape, cells), self._on_conflict(shape, ())

        def write(file: sqlite3.Connection) -> None:
            inserted = sum(done.rowcount for done in _on_values(file, start, [*cells.values()], end))
            if inserted < row_count(cells):
                raise clash()

        await self._write(write, row_count(cells))

    async def select_rows(self, shape: Shape, keys: Sequence[Row], expressions: Sequence[str]) -> list[Row]:
        start, end = f"SELECT {', '.join(expressions)} FROM (", f") {self._joined(shape)}"
        return await self._work(lambda file: _run_on_values(file, start, [*zip(*keys, strict=True)], end))

    async def delete_rows(self, shape: Shape, keys: Sequence[Row], condition: str) -> None:
        # `(a, b) IN (...)` would use only a part of the index.
        start = f"DELETE FROM {quoted(shape.name)} WHERE _rowid_ IN (SELECT own._rowid_ FROM ("
        end = f") {self._joined(shape)} WHERE {condition})"
        await self._work(lambda file: _run_on_values(file, start, [*zip(*keys, strict=True)], end))

    def _joined(self, shape: Shape) -> str:
        return f"AS given CROSS JOIN {quoted(shape.name)} AS own ON {self._same_key(shape)}"

    async def delete_keys(self, table: str, keys: Sequence[str], condition: str) -> None:
        def delete(file: sqlite3.Connection) -> None:
            for start, stop in _spans(file, len(keys), 1):
                part = keys[start:stop]
                marks = ",".join("?" * len(part))
                file.execute(f"DELETE FROM {quoted(table)} WHERE {condition} AND key IN ({marks})", part)

        await self._work(delete)

    async def close(self) -> None:
        closed = self._thread.submit(self._close)
        self._thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closed))

    async def _write(self, job: Callable[[sqlite3.Connection], object], rows: int) -> None:
        if rows > _PUT_OFF_ROWS_MAX or len(self._put_off) == _PUT_OFF_WRITES_MAX:
            await self._work(job)
        else:
            self._put_off.append(job)

    async def _work(self, job: Callable[[sqlite3.Connection], T]) -> T:
        earlier, self._put_off = self._put_off, []

        def in_order() -> T:
            file = self._opened()
            for write in earlier:
                write(file)
            return job(file)

        try:
            return await asyncio.wrap_future(self._thread.submit(in_order))
        except sqlite3.Error as error:
            raise self._explained(error) from None

    def _explained(self, error: sqlite3.Error) -> ShardstoreError:
        start = f"sink {self.place}: {error}."
        match _code(error):
            case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
                return InputError(f"{start} Name a writable file, in a writable folder that exists.")
            case sqlite3.SQLITE_NOTADB | sqlite3.SQLITE_CORRUPT:
                return StateError(f"{start} Name another file, or restore this one from a backup.")
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR | sqlite3.SQLITE_BUSY | sqlite3.SQLITE_NOMEM:
                return UnavailableError(f"{start} Check the disk and other users of the file, and run again.")
        return StateError(f"{start} Take back what was changed in the sink's tables, or open it again.")

    # The rest runs on the thread.

    def _opened(self) -> sqlite3.Connection:
        if self._file is None:
            self._file = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)
            self._configured = False
        return self._file

    def _begin(self, file: sqlite3.Connection) -> bool:
        try:
            if not self._configured:
                for setting in _SETTINGS:
                    file.execute(f"PRAGMA {setting}").fetchall()
                self._configured = True
            file.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY:
                raise
        return file.in_transaction

    def _roll_back(self) -> None:
        if self._file is not None:
            try:
                self._file.rollback()
            except sqlite3.Error:
                self._close()

    def _close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with suppress(sqlite3.Error):
                file.close()


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _execute(file: sqlite3.Connection, statement: str, arguments: Sequence[object]) -> list[Row]:
    return file.execute(statement, {str(number): one for number, one in enumerate(arguments, 1)}).fetchall()


def _insert_into(shape: Shape, cells: Cells) -> str:
    return f"INSERT INTO {quoted(shape.name)} AS own ({listed(cells)})"


def _run_on_values(
    file: sqlite3.Connection, opening: str, columns: Sequence[Sequence[Any]], ending: str
) -> list[Row]:
    return [row for done in _on_values(file, opening, columns, ending) for row in done] if columns else []


def _on_values(
    file: sqlite3.Connection, opening: str, columns: Sequence[Sequence[Any]], ending: str
) -> Iterator[sqlite3.Cursor]:
    width, count = len(columns), len(columns[0])
    cells: list[Any] = [None] * (width * count)
    for at, column in enumerate(columns):
        cells[at::width] = column
    one_row = f"({','.join('?' * width)})"
    for start, stop in _spans(file, count, width):
        statement = f"{opening} VALUES {','.join([one_row] * (stop - start))} {ending}"
        yield file.execute(statement, cells[start * width : stop * width])


def _spans(file: sqlite3.Connection, rows: int, width: int) -> Iterator[tuple[int, int]]:
    """Many rows to a statement: `executemany` would wait for the GIL after each row.

    The counts are powers of two, so that few statements need preparing.
    """
    most = min(_STATEMENT_ROWS_MAX, file.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // width)
    start = 0
    while start < rows:
        count = 1 << min(most, rows - start).bit_length() - 1
        yield start, start + count
        start += count
