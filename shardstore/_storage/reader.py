"""Reads a state file at one instant, also while another process writes it. It changes nothing."""

import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from shardstore._model.values.codec import unpack
from shardstore._storage import layout
from shardstore._storage.events import LoggedEvent, event_from_wire
from shardstore._storage.layout import FILE_NAME, explained
from shardstore._storage.records import Manifest, Settings
from shardstore._storage.rows import Damage, unsealed
from shardstore.errors import InputError, StateError


class Group(NamedTuple):
    """The events of one transaction that the snapshot does not cover, each with its packed size."""

    first_row: int
    events: list[tuple[LoggedEvent, int]]


class StateReader:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with explained(folder):
            if not (folder / FILE_NAME).is_file():
                raise InputError(f"{folder} holds no shardstore state. Name the folder that a run wrote.")
            self.connection = _connect(folder)
        try:
            with explained(folder):
                self.connection.execute("BEGIN")
                self._check_header()
                self.settings = Settings.from_wire(unpack(self._row("meta", layout.SETTINGS_ROW)))
                self.manifest = Manifest.from_wire(unpack(self._row("meta", layout.MANIFEST_ROW)))
                self.log_end: int = unpack(self._row("meta", layout.LOG_END_ROW))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.connection.close()

    def check_pages(self) -> None:
        """Finds damage outside the rows, such as in the list of free pages, before a write trusts it."""
        with explained(self.folder):
            (verdict,) = self.connection.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise Damage(" ".join(str(verdict).split()))
            layouts = [self.connection.execute(f"PRAGMA table_info({name})") for name in layout.TABLES]
            for columns in layouts:
                if [column[1:] for column in columns] != _COLUMNS:
                    raise Damage("a table's definition has changed")

    def chunks(self) -> Iterator[Any]:
        """Each is a store's name, keys and values."""
        with explained(self.folder):
            for row in range(self.manifest.first_chunk, self.manifest.end_chunk):
                yield unpack(self._row("chunks", row))

    def groups(self) -> Iterator[Group]:
        last_seq = self.manifest.seq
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
                        group.events.append((event, unpacker.tell() - start))
                    start = unpacker.tell()
                yield group

    def _check_header(self) -> None:
        (application,) = self.connection.execute("PRAGMA application_id").fetchone()
        (version,) = self.connection.execute("PRAGMA user_version").fetchone()
        if application != layout.APPLICATION_ID or version < 1:
            raise layout.foreign(self.folder)
        if version > layout.FORMAT_VERSION:
            raise StateError(
                f"{self.folder} has the newer format {version}; this release reads up to format "
                f"{layout.FORMAT_VERSION}. Upgrade shardstore."
            )

    def _row(self, table: str, row: int) -> bytes:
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
    return layout.connect(file, "mode=rw" if os.access(folder, os.W_OK) else "immutable=1")
