"""Makes a copy of a base that is open to read."""

import io
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from shardstore._storage.base.reading import Base
from shardstore._storage.layout import sync


def copy_base(base: Base, tables: Mapping[str, IO[bytes]], destination: Path) -> None:
    """`tables` are its table files, opened before a writer could delete them."""
    _start(base, destination)
    for name, source in tables.items():
        _write(source, destination / name)
    sync(destination)


def link_base(base: Base, destination: Path) -> None:
    """For a base that nobody writes. Table files never change, so the copy shares them where it can."""
    _start(base, destination)
    for name in base.table_files():
        with suppress(OSError):
            os.link(base.path / name, destination / name)
            continue
        with (base.path / name).open("rb") as source:
            _write(source, destination / name)
    sync(destination)


def _start(base: Base, destination: Path) -> None:
    shutil.rmtree(destination, ignore_errors=True)
    destination.mkdir()
    for name, content in base.lists.items():
        _write(io.BytesIO(content), destination / name)


def _write(source: IO[bytes], path: Path) -> None:
    with path.open("wb") as file:
        shutil.copyfileobj(source, file, 1 << 20)
    sync(path)
