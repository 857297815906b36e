"""Makes a new state folder from something other than blocks."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from shardstore._core.blocks.chain import Link
from shardstore._model.clock import Clock
from shardstore._model.position import new_epoch, position_text
from shardstore._storage.layout import FILE_NAME, explained
from shardstore._storage.lock import FolderLock
from shardstore._storage.reader import StateReader
from shardstore._storage.records import CHUNK_KEYS, Manifest, Settings, packed_chunk
from shardstore._storage.writer import create_file, place_file
from shardstore.errors import InputError


@contextmanager
def _new_folder(folder: Path) -> Iterator[None]:
    _refuse_existing(folder)
    with explained(folder):
        lock = FolderLock(folder)
    try:
        _refuse_existing(folder)
        yield
    finally:
        lock.release()


def _refuse_existing(folder: Path) -> None:
    if os.path.exists(folder / FILE_NAME):
        raise InputError(f"{folder} already holds state, which would be lost. Name a new folder.")


def back_up(folder: Path, destination: Path) -> None:
    """Checks every row, and copies that same instant, while a writer may go on."""
    with closing(StateReader(folder)) as reader:
        reader.check_pages()
        for rows in (reader.chunks(), reader.groups()):
            for _ in rows:
                pass
        with _new_folder(destination):
            place_file(destination, reader.connection.backup)


def create_from_values(
    folder: Path, settings: Settings, first: int, head: int, stores: dict[str, dict[str, object]]
) -> None:
    """As if blocks `first` to `head` had been applied, and were too old to undo."""

    def chunks() -> Iterator[bytes]:
        for name, values in stores.items():
            keys = sorted(values)
            for start in range(0, len(keys), CHUNK_KEYS):
                run = keys[start : start + CHUNK_KEYS]
                yield packed_chunk(name, run, [values[key] for key in run])

    position = position_text(new_epoch(), 1)
    with _new_folder(folder):
        create_file(
            folder, settings, Manifest(1, position, Link(1, position, Clock(head), None, -1), first), chunks()
        )
