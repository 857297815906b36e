"""Creates a state file, and adds events to it."""

import sqlite3
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from shardstore._model.values.codec import pack
from shardstore._storage import layout
from shardstore._storage.layout import FILE_NAME, explained
from shardstore._storage.records import Manifest, Settings
from shardstore._storage.rows import sealed

PIECE_BYTES = 16 << 20  # a SQLite blob ends at 10**9 bytes
_FREE_PAGES_KEPT = 4096


class GroupSpan(NamedTuple):
    """Where a transaction's events start in the log, and the last of them."""

    first_row: int
    last_seq: int


class Transaction(NamedTuple):
    """Packed events up to `last_seq`, and the manifest of a flush that has reached the base."""

    events: list[bytes]
    last_seq: int
    manifest: Manifest | None


def place_file(folder: Path, fill: Callable[[sqlite3.Connection], None]) -> None:
    """The file gets its name only when it is whole and synced."""
    draft = folder / (FILE_NAME + ".new")
    with explained(folder):
        try:
            _remove_with_logs(draft)
            with closing(layout.connect(draft, "mode=rwc")) as connection:
                fill(connection)
                connection.execute("PRAGMA journal_mode = WAL")
            layout.sync(draft)
            _remove_with_logs(folder / FILE_NAME)  # a log of a deleted file would be replayed into this one
            draft.rename(folder / FILE_NAME)
            layout.sync(folder)
        finally:
            _remove_with_logs(draft)


def create_file(folder: Path, settings: Settings, manifest: Manifest) -> None:
    def fill(connection: sqlite3.Connection) -> None:
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        connection.execute("BEGIN")
        connection.execute(f"PRAGMA application_id = {layout.APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {layout.FORMAT_VERSION}")
        for table in layout.TABLES[layout.FORMAT_VERSION]:
            connection.execute(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, data BLOB NOT NULL)")
        _put_state(connection, settings, manifest, ())
        connection.execute("COMMIT")

    place_file(folder, fill)


class StateWriter:
    def __init__(self, folder: Path, log_end: int, groups: Iterable[GroupSpan] = ()) -> None:
        self._folder = folder
        self._groups = deque(groups)
        self._log_end = log_end
        with explained(folder):
            self._connection = layout.connect(folder / FILE_NAME, "mode=rw")
            try:
                for pragma in _PRAGMAS:
                    self._connection.execute(f"PRAGMA {pragma}")
            except BaseException:
                self.close()
                raise

    def start(self, settings: Settings) -> None:
        """This commit also syncs whatever a crashed writer wrote and never synced."""
        connection = self._connection
        with explained(self._folder):
            connection.execute("BEGIN IMMEDIATE")
            connection.execute("DELETE FROM meta WHERE id = ?", (layout.SETTINGS_ROW,))
            _put(connection, "meta", layout.SETTINGS_ROW, pack(settings.to_wire()))
            connection.execute("COMMIT")
            for statement in _ONE_STEP_APPEND:
                connection.execute(statement)

    def write_settings(self, settings: Settings) -> None:
        with explained(self._folder):
            _put(self._connection, "meta", layout.SETTINGS_ROW, pack(settings.to_wire()))

    def write(self, work: Transaction) -> None:
        """Returns once all of it is on disk. After an error, only `close` may be called."""
        connection = self._connection
        with explained(self._folder):
            rows = self._log_rows(work)
            if len(rows) == 1 and work.manifest is None:
                connection.execute(_APPEND, rows[0])
                return
            connection.execute("BEGIN IMMEDIATE")
            for row in rows:
                connection.execute(_APPEND, row)
            if work.manifest is not None:
                self._switch_to(work.manifest)
            connection.execute("COMMIT")
            if work.manifest is not None:
                self._give_back_space(_FREE_PAGES_KEPT)

    def leave_format_1(self, manifest: Manifest) -> None:
        """In one step. The base that `manifest` names must hold the chunks' keys."""
        connection = self._connection
        with explained(self._folder):
            connection.execute("BEGIN IMMEDIATE")
            connection.execute(f"PRAGMA user_version = {layout.FORMAT_VERSION}")
            connection.execute("DROP TABLE chunks")
            _put(connection, "meta", layout.MANIFEST_ROW, pack(manifest.to_wire()))
            connection.execute("COMMIT")
            self._give_back_space()

    def replace_all(self, settings: Settings, manifest: Manifest, events: Iterable[bytes]) -> None:
        """In one step."""
        connection = self._connection
        with explained(self._folder):
            connection.execute("BEGIN IMMEDIATE")
            connection.execute("DELETE FROM log")
            _put_state(connection, settings, manifest, events)
            connection.execute("COMMIT")
            self._give_back_space()

    def finish(self, manifest: Manifest | None) -> None:
        """Before a clean close."""
        if manifest is not None:
            self.write(Transaction([], 0, manifest))
        with explained(self._folder):
            self._give_back_space(_FREE_PAGES_KEPT // 16)

    def close(self) -> None:
        with suppress(sqlite3.Error):  # all that was acknowledged is synced already
            self._connection.close()

    def _log_rows(self, work: Transaction) -> list[tuple[int, bytes, bytes]]:
        if not work.events:
            return []
        self._groups.append(GroupSpan(self._log_end, work.last_seq))
        pieces = _pieces(work.events)
        first, self._log_end = self._log_end, self._log_end + len(pieces)
        log_end = sealed("meta", layout.LOG_END_ROW, pack(self._log_end))
        return [(row, sealed("log", row, piece), log_end) for row, piece in enumerate(pieces, first)]

    def _switch_to(self, manifest: Manifest) -> None:
        while self._groups and self._groups[0].last_seq <= manifest.seq:
            self._groups.popleft()
        first_row = self._groups[0].first_row if self._groups else self._log_end
        _put(
            self._connection,
            "meta",
            layout.MANIFEST_ROW,
            pack(manifest._replace(first_log_row=first_row).to_wire()),
        )
        self._connection.execute("DELETE FROM log WHERE id < ?", (first_row,))

    def _give_back_space(self, pages_kept: int = 0) -> None:
        """The log will use its free pages again, so a few are kept while it is being written."""
        (free,) = self._connection.execute("PRAGMA freelist_count").fetchone()
        if free > pages_kept:
            self._connection.executescript("PRAGMA incremental_vacuum")


_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",  # on macOS a plain fsync does not reach the medium
    "secure_delete = OFF",  # some builds would overwrite every trimmed row
    f"journal_size_limit = {4 << 20}",
    "temp_store = MEMORY",
)

# Every statement gives up the GIL, and must win it back from a busy event loop. Through this trigger, which
# is not stored in the file, the usual transaction is a single statement.
_ONE_STEP_APPEND = (
    "CREATE TEMP VIEW appending (id, data, log_end) AS SELECT 0, 0, 0",
    f"""CREATE TEMP TRIGGER append INSTEAD OF INSERT ON appending BEGIN
        INSERT OR REPLACE INTO log VALUES (NEW.id, NEW.data);
        INSERT OR REPLACE INTO meta VALUES ({layout.LOG_END_ROW}, NEW.log_end);
    END""",
)
_APPEND = "INSERT INTO appending VALUES (?, ?, ?)"


def _pieces(events: list[bytes]) -> list[bytes]:
    whole = b"".join([b"\0", *events])
    if len(whole) <= PIECE_BYTES:
        return [whole]
    group = memoryview(whole)[1:]
    return [
        (b"\1" if start + PIECE_BYTES < len(group) else b"\0") + group[start : start + PIECE_BYTES]
        for start in range(0, len(group), PIECE_BYTES)
    ]


def _put_state(
    connection: sqlite3.Connection, settings: Settings, manifest: Manifest, events: Iterable[bytes]
) -> None:
    row = manifest.first_log_row
    for event in events:
        for piece in _pieces([event]):
            _put(connection, "log", row, piece)
            row += 1
    _put(connection, "meta", layout.SETTINGS_ROW, pack(settings.to_wire()))
    _put(connection, "meta", layout.MANIFEST_ROW, pack(manifest.to_wire()))
    _put(connection, "meta", layout.LOG_END_ROW, pack(row))


def _put(connection: sqlite3.Connection, table: str, row: int, content: bytes) -> None:
    connection.execute(f"INSERT OR REPLACE INTO {table} VALUES (?, ?)", (row, sealed(table, row, content)))


def _remove_with_logs(file: Path) -> None:
    for suffix in ("", "-journal", "-wal", "-shm"):
        file.with_name(file.name + suffix).unlink(missing_ok=True)
