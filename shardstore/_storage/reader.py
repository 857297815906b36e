"""Reads a state folder at one instant, also while another process writes it. It changes nothing."""

import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from shardstore._core.blocks.chain import link_from_wire
from shardstore._model.position import position_text
from shardstore._model.values.codec import unpack
from shardstore._storage import layout
from shardstore._storage.base.reading import Base
from shardstore._storage.base.rows import Mark
from shardstore._storage.events import LoggedEvent, deflated_bytes, event_from_wire
from shardstore._storage.layout import FILE_NAME, explained
from shardstore._storage.records import Manifest, Settings
from shardstore._storage.rows import Damage, unsealed
from shardstore.errors import InputError, StateError

_OPENINGS_MAX = 100
_FIELDS_OF_FORMAT_1 = 7  # in its manifest


class Group(NamedTuple):
    """The events of one transaction that the base does not cover, each with its packed size."""

    first_row: int
    events: list[tuple[LoggedEvent, int]]


class StateReader:
    """The state is the base, whose block `mark` names, and then the log. Format 1 has chunks for a base."""

    version: int
    settings: Settings
    manifest: Manifest
    mark: Mark
    log_end: int

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.base = Base(folder, {})
        self._chunk_rows = range(0)
        self._copied: dict[tuple[str, int], bytes] | None = None
        with explained(folder):
            if not (folder / FILE_NAME).is_file():
                raise InputError(f"{folder} holds no shardstore state. Name the folder that a run wrote.")
            self.connection = _connect(folder)
        try:
            with explained(folder):
                self._open()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.connection.close()
        self.base.close()

    def let_go(self) -> None:
        """Copies its rows, still compressed. A lasting transaction would keep a writer's WAL growing."""
        wanted = {"chunks": self._chunk_rows, "log": range(self.manifest.first_log_row, self.log_end)}
        with explained(self.folder):
            self._copied = {
                (table, row): data
                for table, rows in wanted.items()
                if rows
                for row, data in self.connection.execute(
                    f"SELECT id, data FROM {table} WHERE id >= ? AND id < ?", (rows.start, rows.stop)
                )
            }
        self.connection.close()

    def check_pages(self) -> None:
        """Finds damage outside the rows, such as in the list of free pages, before a write trusts it."""
        with explained(self.folder):
            (verdict,) = self.connection.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise Damage(" ".join(str(verdict).split()))
            layouts = [
                self.connection.execute(f"PRAGMA table_info({name})") for name in layout.TABLES[self.version]
            ]
            for columns in layouts:
                if [column[1:] for column in columns] != _COLUMNS:
                    raise Damage("a table's definition has changed")

    def chunks(self) -> Iterator[Any]:
        """Of format 1. Each is a store's name, keys and values."""
        with explained(self.folder):
            for row in self._chunk_rows:
                yield unpack(self._row("chunks", row))

    def groups(self) -> Iterator[Group]:
        mark, last_seq = self.mark, self.manifest.seq
        row = self.manifest.first_log_row
        with explained(self.folder):
            while row < self.log_end:
                group = Group(row, [])
                unpacker = msgpack.Unpacker(max_buffer_size=0)
                goes_on = True
                while goes_on:
                    piece = self._row("log", row)
                    goes_on = piece[0] == 1
                    unpacker.feed(memoryview(piece)[1:])
                    row += 1
                start = 0
                for wire in unpacker:
                    event = event_from_wire(wire)
                    if event.seq > self.manifest.seq:
                        if event.seq != last_seq + 1:
                            raise Damage(f"event {event.seq} follows event {last_seq} in the log")
                        last_seq = event.seq
                        if event.seq == mark.seq and position_text(event.epoch, event.seq) != mark.position:
                            raise self._of_another_state()
                        if event.seq > mark.seq:
                            group.events.append((event, unpacker.tell() - start + deflated_bytes(wire)))
                    start = unpacker.tell()
                yield group
            if last_seq < mark.seq:
                raise self._of_another_state()

    def _open(self) -> None:
        """A flush reaches the base first, and then the manifest. So the log is read after the base."""
        self._begin()
        for _ in range(_OPENINGS_MAX):
            before, problem = self.manifest, None
            self.base = Base(before.base_path(self.folder), self.settings.ids)
            if not before.base:
                return
            try:
                self.base.open_to_read()
                mark = self.base.mark()
            except StateError as error:
                problem = error
            self._begin()
            seq, position, base, *_ = self.manifest
            if problem is None and base == before.base and (mark.seq > seq or mark.position == position):
                self.mark = mark
                return
            if self.manifest == before:
                raise problem or self._of_another_state()
        raise BlockingIOError("it keeps changing")

    def _begin(self) -> None:
        if self.connection.in_transaction:
            self.connection.execute("ROLLBACK")
        self.connection.execute("BEGIN")
        self.version = self._checked_version()
        self.settings = Settings.from_wire(unpack(self._row("meta", layout.SETTINGS_ROW)))
        self.log_end = unpack(self._row("meta", layout.LOG_END_ROW))
        wire = unpack(self._row("meta", layout.MANIFEST_ROW))
        if (len(wire) == _FIELDS_OF_FORMAT_1) != (self.version == 1):
            raise Damage("its format number has changed")
        if self.version == 1:
            seq, position, block, first_number, first_chunk, end_chunk, first_log_row = wire
            self.manifest = Manifest(seq, position, 0, first_log_row)
            self.mark = Mark(seq, position, block and link_from_wire(block), first_number)
            self._chunk_rows = range(first_chunk, end_chunk)
        else:
            self.manifest = Manifest(*wire)
            self.mark, self._chunk_rows = Mark(self.manifest.seq, self.manifest.position), range(0)

    def _of_another_state(self) -> StateError:
        return layout.damaged(self.folder, f"it does not belong with this {FILE_NAME}", self.base.path.name)

    def _checked_version(self) -> int:
        (application,) = self.connection.execute("PRAGMA application_id").fetchone()
        (version,) = self.connection.execute("PRAGMA user_version").fetchone()
        if application != layout.APPLICATION_ID or version < 1:
            raise layout.foreign(self.folder)
        if version > layout.FORMAT_VERSION:
            raise StateError(
                f"{self.folder} has the newer format {version}; this release reads up to format "
                f"{layout.FORMAT_VERSION}. Upgrade shardstore."
            )
        return int(version)

    def _row(self, table: str, row: int) -> bytes:
        if self._copied is not None:
            return unsealed(table, row, self._copied.get((table, row)))
        found = self.connection.execute(f"SELECT data FROM {table} WHERE id = ?", (row,)).fetchone()
        return unsealed(table, row, found and found[0])


_COLUMNS = [("id", "INTEGER", 0, None, 1), ("data", "BLOB", 1, None, 0)]


def _connect(folder: Path) -> sqlite3.Connection:
    """Picks the mode that leaves the folder as it is.

    A read-only connection would leave `-wal` and `-shm` files in a folder that has none, and a writable
    one would fold an existing `-wal` into the file.
    """
    file = folder / FILE_NAME
    if file.stat().st_size == 0:
        raise Damage("the file is empty")
    if file.with_name(FILE_NAME + "-wal").exists():
        return layout.connect(file, "mode=ro")
    is_writable = os.access(folder, os.W_OK) and os.access(file, os.W_OK)
    return layout.connect(file, "mode=rw" if is_writable else "immutable=1")
