"""Checks every stored byte of a folder, in bounded memory."""

from contextlib import suppress

from shardstore._core.schema import schemas_of
from shardstore._storage.base import rows
from shardstore._storage.base.counting import counted
from shardstore._storage.base.reading import Base
from shardstore._storage.base.writing import checksum
from shardstore._storage.layout import damaged, explained
from shardstore._storage.reader import StateReader


def check_file(reader: StateReader) -> None:
    reader.check_pages()
    for pieces in (reader.chunks(), reader.groups()):
        for _ in pieces:
            pass


def check_base(reader: StateReader, base: Base) -> None:
    """`base` is the reader's, or a copy of it."""
    known = reader.manifest.checksums
    for name in base.table_files().keys() & known.keys():
        with explained(reader.folder), suppress(FileNotFoundError):  # a writer has compacted it away since
            if checksum(base.path / name) != known[name]:
                raise damaged(reader.folder, f"{name} fails its checksum", base.path.name)
    for _ in base.all_rows(rows.BLOCKS, rows.KEYS):
        pass
    for schema in schemas_of(reader.settings.catalog.stores):
        wanted = reader.mark.counts.get(schema.name)
        if wanted and counted(base, [schema], len(wanted))[schema.name] != wanted:
            raise damaged(reader.folder, f"store {schema.name!r} does not match its counts", base.path.name)
