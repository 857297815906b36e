"""How far an output of deltas is. It is kept in the state folder, so the lines need no field for it."""

import fcntl
import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_RECORD_BYTES = 512  # a sector: it is replaced whole or not at all, and needs no free space


class Bookmark(NamedTuple):
    position: str
    block: int | None
    size: int = 0  # of a file, at that position
    checksum: int = 0  # of the bytes just before `size`
    is_open: bool = False  # a stream may have been given more than this


class BookmarkFile:
    def __init__(self, state: Path, output: str) -> None:
        self._path = state / f"deltas-{hashlib.sha256(os.fsencode(output)).hexdigest()[:16]}.json"

    def read(self) -> Bookmark | None:
        """A damaged one counts as none."""
        try:
            found = Bookmark(**json.loads(self._path.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None
        is_sound = isinstance(found.position, str) and isinstance(found.size, int) and found.size >= 0
        return found if is_sound else None

    def write(self, bookmark: Bookmark) -> None:
        is_new = not self._path.exists()
        with open(self._path, "wb" if is_new else "r+b") as file:
            file.write(json.dumps(bookmark._asdict()).encode().ljust(_RECORD_BYTES))
            file.flush()
            sync(file.fileno())
        if is_new:
            sync_name(self._path)


def sync(descriptor: int) -> None:
    if hasattr(fcntl, "F_FULLFSYNC"):  # macOS, where fsync stops at the drive's cache
        with suppress(OSError):  # not every file system has it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_name(path: Path) -> None:
    """So that a new file is still found after a power cut."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        sync(folder)
    finally:
        os.close(folder)
