"""Brings a folder of format 1 to format 2. Until its last step the folder is format 1, and whole."""

from collections.abc import Iterator
from contextlib import closing

from shardstore._core.schema import schemas_of
from shardstore._storage.base import rows
from shardstore._storage.base.counting import counted
from shardstore._storage.base.rows import Rows, key_rows, space_of
from shardstore._storage.base.writing import BaseWriter
from shardstore._storage.reader import StateReader
from shardstore._storage.writer import StateWriter


def migrate(reader: StateReader, shards: int) -> None:
    """The caller holds the folder's lock. The reader is closed afterwards."""
    for _ in reader.groups():  # a damaged folder is left as it is
        pass
    manifest = reader.manifest
    if reader.mark.block is not None:
        with closing(BaseWriter(manifest.base_path(reader.folder), reader.settings.ids)) as base:
            try:
                base.open_to_write(create=True)
                base.write_in_any_order(_rows_of_chunks(reader))
                counts = counted(base, schemas_of(reader.settings.catalog.stores), shards)
                base.write([reader.mark._replace(counts=counts).rows()])
                manifest = manifest._replace(base=1, checksums=base.checksums({}))
            except BaseException:
                base.remove()
                raise
    reader.close()
    with closing(StateWriter(reader.folder, reader.log_end)) as writer:
        writer.leave_format_1(manifest)


def _rows_of_chunks(reader: StateReader) -> Iterator[Rows]:
    for name, keys, values in reader.chunks():
        yield key_rows(space_of(rows.KEYS, reader.settings.ids[name]), keys, values)
