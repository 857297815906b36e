"""Which files `dev` watches: the child tells it each one that loading the pipeline reads."""

import json
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import cache_from_source, source_from_cache
from pathlib import Path
from typing import Any

from shardstore._pipeline.change.ownership import is_library_file

_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/")


def _stamp(path: str | Path) -> list[int]:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return []
    return [status.st_ino, status.st_size, status.st_mtime_ns]


class Watch:
    """It polls, which for a few dozen known files costs nothing, and works on any file system."""

    def __init__(self, pipeline: Path, child: socket.socket) -> None:
        self._folder = pipeline.absolute().parent
        self._neighbours = set(self._folder.glob("*.py"))  # one that is missing is never opened
        self._stamps = {pipeline.absolute(): _stamp(pipeline)}
        self._child = child
        self._received = b""
        child.setblocking(False)

    def changed_file(self) -> Path | None:
        with suppress(BlockingIOError):
            while more := self._child.recv(1 << 16):
                self._received += more
        *lines, self._received = self._received.split(b"\n")
        for name, stamp in map(json.loads, lines):
            self._stamps.setdefault(Path(name), stamp)
        changed = [path for path, stamp in self._stamps.items() if _stamp(path) != stamp]
        for path in changed:
            if path.suffix == ".py":  # Python would miss a second save within the second
                with suppress(OSError):
                    os.unlink(cache_from_source(str(path)))
        added = {
            path for path in self._folder.glob("*.py") if not path.name.startswith(".")
        } - self._neighbours
        return next(iter([*changed, *added]), None)


@contextmanager
def telling_of_reads(parent: socket.socket) -> Iterator[None]:
    """Each file is told with its stamp from before it was read, so no save goes unseen."""
    is_telling = True

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if not is_telling or event != "open" or isinstance(arguments[0], int):
            return
        path = os.path.abspath(os.fsdecode(arguments[0]))
        with suppress(ValueError):
            path = source_from_cache(path) if path.endswith(".pyc") else path
        is_read = arguments[2] & os.O_ACCMODE == os.O_RDONLY and not os.path.isdir(path)
        if is_read and not is_library_file(path) and not path.startswith(_SYSTEM_FOLDERS):
            parent.sendall(json.dumps([path, _stamp(path)]).encode() + b"\n")

    sys.addaudithook(on_event)
    try:
        yield
    finally:
        is_telling = False  # a hook cannot be removed
