"""Looks at folders from outside."""

import sqlite3
from contextlib import closing


def files_of(folder):
    """Each file's bytes and time of change, apart from SQLite's scratch index."""
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.endswith("-shm"))
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def format_of(folder):
    with closing(sqlite3.connect(f"file:{folder / 'state.sqlite'}?mode=ro", uri=True)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]
