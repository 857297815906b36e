"""Names and numbers of the format, and errors in the words of the folder."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shardstore._storage.rows import Damage
from shardstore.errors import StateError, UnavailableError

FILE_NAME = "state.sqlite"
APPLICATION_ID = 0x53485354
FORMAT_VERSION = 2
TABLES = {1: ("meta", "chunks", "log"), 2: ("meta", "log")}  # by format
BASE_PREFIX = "state.base-"
SETTINGS_ROW, MANIFEST_ROW, LOG_END_ROW = 1, 2, 3

_OF_THE_MACHINE = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
)


def connect(file: Path, options: str) -> sqlite3.Connection:
    uri = f"{file.absolute().as_uri()}?{options}"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False, timeout=30)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def cannot_use(folder: Path, error: Exception) -> UnavailableError:
    return UnavailableError(
        f"{folder}: the disk refused ({error}). Check its free space and permissions, then open the state "
        "again. Every acknowledged block is kept."
    )


def damaged(folder: Path, what: object, name: str = FILE_NAME) -> StateError:
    return StateError(
        f"{folder / name} is damaged: {what}. Restore a backup, or index again into a new folder."
    )


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_use(folder, error) from error
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in _OF_THE_MACHINE:
            raise cannot_use(folder, error) from error
        raise (foreign(folder) if code == sqlite3.SQLITE_NOTADB else damaged(folder, error)) from None
    except (Damage, UnicodeDecodeError) as error:  # the latter from a changed byte in SQLite's schema
        raise damaged(folder, error) from None


def foreign(folder: Path) -> StateError:
    return StateError(
        f"{folder / FILE_NAME} is not a shardstore file, or its header is damaged. Use another folder."
    )
