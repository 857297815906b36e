"""One writer to a folder."""

import fcntl
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

from shardstore._storage.layout import sync
from shardstore.errors import StateError


class FolderLock:
    """`flock` on the folder itself: it needs no file, and ends with the process however that dies."""

    def __init__(self, folder: Path) -> None:
        _make(folder)
        self._holder = folder / "holder"
        self._descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(self._descriptor)
            if not isinstance(error, BlockingIOError):
                raise
            raise StateError(
                f"{folder} is being written by {self._read(self._holder) or 'another process'}. "
                "A folder has one writer: stop that one, or use another folder."
            ) from None
        self._left_by_crash = self._read(self._holder)
        program = Path(sys.argv[0]).name if sys.argv else "python"
        self._write(f"process {os.getpid()} ({program}) on {socket.gethostname()}")

    def release(self, untouched: bool = False) -> None:
        if untouched and self._left_by_crash:
            self._write(self._left_by_crash)
        else:
            with suppress(OSError):
                self._holder.unlink()
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # closing is not enough if the process has forked
        os.close(self._descriptor)

    def _write(self, holder: str) -> None:
        with suppress(OSError):  # the name is a courtesy; a full disk gets its own error
            self._holder.write_text(holder, errors="replace")

    @staticmethod
    def _read(file: Path) -> str:
        try:
            return file.read_text(errors="replace")[:300]
        except OSError:
            return ""


def _make(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise StateError(f"{folder} is a file. State is kept in a folder: name one, or a path that is free.")
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for path in missing:
        sync(path.parent)
