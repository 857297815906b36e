"""Makes a new state folder from something other than blocks."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO

from shardstore._core.blocks.chain import Link
from shardstore._core.schema import schemas_of
from shardstore._core.shards.ranges import Entries
from shardstore._model.clock import Clock
from shardstore._model.position import new_epoch, position_text
from shardstore._storage.base import rows
from shardstore._storage.base.copying import copy_base
from shardstore._storage.base.counting import counted
from shardstore._storage.base.reading import Base
from shardstore._storage.base.rows import Mark, key_rows, space_of
from shardstore._storage.base.writing import BaseWriter
from shardstore._storage.checking import check_base, check_file
from shardstore._storage.layout import FILE_NAME, cannot_use, explained
from shardstore._storage.lock import FolderLock
from shardstore._storage.reader import StateReader
from shardstore._storage.records import Manifest, Settings
from shardstore._storage.writer import create_file, place_file
from shardstore.errors import InputError

_OPENINGS_MAX = 50


@contextmanager
def _new_folder(folder: Path) -> Iterator[None]:
    _refuse_existing(folder)
    is_made_here = not folder.exists()
    with explained(folder):
        lock = FolderLock(folder)
    try:
        _refuse_existing(folder)
        yield
    finally:
        lock.release()
        if is_made_here:
            with suppress(OSError):
                folder.rmdir()  # which it is empty enough for only after a failure


def _refuse_existing(folder: Path) -> None:
    if os.path.exists(folder / FILE_NAME):
        raise InputError(f"{folder} already holds state, which would be lost. Name a new folder.")


def back_up(folder: Path, destination: Path) -> None:
    """Copies one instant, while a writer may go on, and checks every byte of the copy."""
    with ExitStack() as stack:
        reader, tables = _opened_with_tables(folder, stack)
        check_file(reader)
        stack.enter_context(_new_folder(destination))
        copy = Base(reader.manifest.base_path(destination), reader.settings.ids)
        try:
            if reader.manifest.base:
                with explained(destination):
                    copy_base(reader.base, tables, copy.path)
                with closing(copy):
                    copy.open_to_read()
                    check_base(reader, copy)
            place_file(destination, reader.connection.backup)
        except BaseException:
            shutil.rmtree(copy.path, ignore_errors=True)
            raise


def _opened_with_tables(folder: Path, stack: ExitStack) -> tuple[StateReader, dict[str, IO[bytes]]]:
    """The base's table files are opened at once, since a writer may delete them."""
    for _ in range(_OPENINGS_MAX):
        with ExitStack() as attempt, explained(folder), suppress(FileNotFoundError):
            reader = attempt.enter_context(closing(StateReader(folder)))
            names = reader.base.table_files()
            tables: dict[str, IO[bytes]] = {
                name: attempt.enter_context((reader.base.path / name).open("rb")) for name in names
            }
            stack.enter_context(attempt.pop_all())
            return reader, tables
    raise cannot_use(folder, BlockingIOError("it keeps changing"))


def create_from_entries(
    folder: Path, settings: Settings, first: int, head: int, stores: Mapping[str, Iterable[Entries]]
) -> dict[str, int]:
    """As if blocks `first` to `head` had been applied, and were too old to undo. Counts each store's keys."""
    position = position_text(new_epoch(), 1)
    settings = settings.reopened(settings.catalog, settings.shards, None, 1)
    manifest = Manifest(1, position, 1)
    with _new_folder(folder), closing(BaseWriter(manifest.base_path(folder), settings.ids)) as base:
        try:
            base.open_to_write(create=True)
            for name, pages in stores.items():
                space = space_of(rows.KEYS, settings.ids[name])
                base.write_in_any_order(key_rows(space, keys, values) for keys, values in pages)
            counts = counted(base, schemas_of(settings.catalog.stores), settings.shards)
            base.write([Mark(1, position, Link(1, position, Clock(head), None, -1), first, counts).rows()])
            base.stop_compacting()
            create_file(folder, settings, manifest._replace(checksums=base.checksums({})))
        except BaseException:
            base.remove()
            raise
    return {name: sum(own.keys for own in by_shard) for name, by_shard in counts.items()}
