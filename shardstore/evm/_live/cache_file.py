"""The cache's SQLite file. Its methods block, and are called from one thread.

Every value carries a checksum of itself and of its key, so damage anywhere can only make it unreadable.
A file that SQLite finds damaged is left for the next *generation*, as another process may have it open.
"""

import re
import secrets
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from shardstore._system.compression import zstd

HISTORIES_MAX = 8
_NAME = re.compile(r"rpc-1\.([0-9]{1,9})\.sqlite")
_BUSY_SECONDS = 30
_CHECKSUM_BYTES = 8
_COMPRESSED_BYTES_MIN = 512
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS histories (chain TEXT, name BLOB PRIMARY KEY, top BLOB, used REAL)",
    "CREATE TABLE IF NOT EXISTS items (key BLOB PRIMARY KEY, value BLOB)",
)


class History(NamedTuple):
    """One line of blocks, by its top. Test chains and forks share a chain id and genesis, but not this.

    Names sort by age.
    """

    name: bytes
    number: int
    id: str


def _checksum(key: bytes, body: bytes) -> bytes:
    return blake2b(len(key).to_bytes(4) + key + body, digest_size=_CHECKSUM_BYTES).digest()


def _sealed(key: bytes, value: bytes) -> bytes:
    body = b"z" + zstd.compress(value, 1) if len(value) >= _COMPRESSED_BYTES_MIN else b"-" + value
    return _checksum(key, body) + body


def _opened(key: object, sealed: object) -> bytes | None:
    if not isinstance(key, bytes) or not isinstance(sealed, bytes):
        return None
    body = sealed[_CHECKSUM_BYTES:]
    if _checksum(key, body) != sealed[:_CHECKSUM_BYTES]:
        return None
    return zstd.decompress(body[1:]) if body[:1] == b"z" else body[1:]


def is_damage(error: Exception) -> bool:
    """As against a disk that is full or a lock that is held."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    damages = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_READONLY)
    return isinstance(error, sqlite3.Error | UnicodeError) and code in (*damages, sqlite3.SQLITE_CONSTRAINT)


class CacheFile:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._generation = 0
        self._open: sqlite3.Connection | None = None

    def _path(self, suffix: str = "") -> Path:
        return self._folder / f"rpc-1.{self._generation}.sqlite{suffix}"

    @property
    def _db(self) -> sqlite3.Connection:
        if self._open is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            found = [
                int(match[1]) for path in self._folder.iterdir() if (match := _NAME.fullmatch(path.name))
            ]
            self._generation = max([self._generation, *found])
            self._open = sqlite3.connect(self._path(), timeout=_BUSY_SECONDS, isolation_level=None)
            self._open.text_factory = bytes
            self._use_wal(self._open)
            self._open.execute("PRAGMA synchronous = NORMAL")
            for statement in _SCHEMA:
                self._open.execute(statement)
        return self._open

    @staticmethod
    def _use_wal(db: sqlite3.Connection) -> None:
        """SQLite does not wait for this lock, which two processes that start together both want."""
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                db.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def close(self) -> None:
        db, self._open = self._open, None
        if db is not None:
            db.close()

    def discard(self) -> None:
        self.close()
        for suffix in ("", "-wal", "-shm"):
            self._path(suffix).unlink(missing_ok=True)
        self._generation += 1

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._db as db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def histories(self, chain: str) -> list[History]:
        """The most recently used first."""
        rows = self._db.execute("SELECT name, top FROM histories WHERE chain = ? ORDER BY used DESC", [chain])
        return [
            History(name, *msgpack.unpackb(top)) for name, sealed in rows if (top := _opened(name, sealed))
        ]

    def extend(
        self, chain: str, seen: Sequence[History], name: bytes | None, number: int, id: str
    ) -> History | None:
        """Sets the top of a history, or starts one. `None` if another process changed any since `seen`."""
        with self._writing() as db:
            now = self.histories(chain)
            if {one for one in now if name in (None, one.name)} != {
                one for one in seen if name in (None, one.name)
            }:
                return None
            if name is None:
                for old in now[HISTORIES_MAX - 1 :]:
                    db.execute("DELETE FROM histories WHERE name = ?", [old.name])
                    db.execute("DELETE FROM items WHERE key BETWEEN ? AND ?", [old.name, old.name + b"\xff"])
            name = name or (time.time_ns() // 10**6).to_bytes(6) + secrets.token_bytes(4)
            top = _sealed(name, msgpack.packb([number, id]))
            db.execute(
                "INSERT OR REPLACE INTO histories VALUES (?, ?, ?, ?)", [chain, name, top, time.time()]
            )
            return History(name, number, id)

    def keys(self, prefix: bytes) -> list[bytes]:
        """Unchecked: a damaged key is found out when its value is read."""
        after = (int.from_bytes(prefix) + 1).to_bytes(len(prefix))
        rows = self._db.execute("SELECT key FROM items WHERE key >= ? AND key < ?", [prefix, after])
        return [key for (key,) in rows if isinstance(key, bytes) and key.startswith(prefix)]

    def read(self, keys: Iterable[bytes]) -> list[Any]:
        db = self._db
        rows = [(key, db.execute("SELECT value FROM items WHERE key = ?", [key]).fetchone()) for key in keys]
        return [row and _opened(key, row[0]) for key, row in rows]

    def write(self, items: Iterable[tuple[bytes, bytes]]) -> None:
        rows = [(key, _sealed(key, value)) for key, value in items]
        with self._writing() as db:
            db.executemany("INSERT OR REPLACE INTO items VALUES (?, ?)", rows)

    def delete(self, keys: Iterable[bytes]) -> None:
        with self._writing() as db:
            db.executemany("DELETE FROM items WHERE key = ?", [(key,) for key in keys])
