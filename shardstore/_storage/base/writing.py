"""Adds to a base. Rows go into a sorted file of their own, which the base then takes in one step."""

import shutil
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from rocksdict import DBCompressionType, IngestExternalFileOptions, SstFileWriter

from shardstore._storage.base import rocks
from shardstore._storage.base.reading import Base
from shardstore._storage.base.rocks import explaining
from shardstore._storage.base.rows import Rows, end_of
from shardstore._storage.layout import sync

_INCOMING = "incoming"
_UNCOMPACTED_FILES_MAX = 16  # each costs every cold read a look
_COMPACTION_POLL_SECONDS = 0.01
_RUN_BYTES = 32 << 20
_BYTES_OF_A_ROW = 160


class BaseWriter(Base):
    """`add` and `finish` may run beside reads. Reads must not overtake `ingest`."""

    def __init__(self, path: Path, ids: Mapping[str, int]) -> None:
        super().__init__(path, ids)
        self.is_writable = False
        self._incoming: SstFileWriter | None = None
        self._name = ""
        self._naming = ExitStack()

    @explaining
    def open_to_write(self, create: bool) -> None:
        self.close()
        if create:
            self.remove()
        self._name = self._naming.enter_context(rocks.named_in_utf8(self.path))
        self.rocks, self.is_writable = rocks.opened_to_write(self._name, create), True
        (self.path / _INCOMING).unlink(missing_ok=True)
        sync(self.path.parent)

    def close(self) -> None:
        self._incoming = None
        if self.is_writable and self.rocks is not None:
            with suppress(Exception):  # all that counts was synced when it was ingested
                self.rocks.close()
            with suppress(OSError):
                (self.path / _INCOMING).unlink()
        self.rocks, self.is_writable = None, False
        self._naming.close()

    def remove(self) -> None:
        self.close()
        shutil.rmtree(self.path, ignore_errors=True)

    @explaining
    def add(self, rows: Rows) -> None:
        """Keys must rise from call to call, until `finish`."""
        keys, values = rows
        if keys and self._incoming is None:
            chosen = rocks.options()
            chosen.set_bottommost_compression_type(DBCompressionType.lz4())  # which such a file would get
            self._incoming = SstFileWriter(chosen)
            self._incoming.open(f"{self._name}/{_INCOMING}")
        if (file := self._incoming) is not None:
            for key, value in zip(keys, values, strict=True):
                if value is None:
                    del file[key]
                else:
                    file[key] = value

    @explaining
    def finish(self, is_given_up: Callable[[], object] = bool) -> None:
        """Syncs the file, and waits if compaction has fallen behind."""
        assert self._incoming is not None and self.rocks is not None
        self._incoming.finish()
        self._incoming = None
        while (
            int(self.rocks.property_value("rocksdb.num-files-at-level0") or 0) >= _UNCOMPACTED_FILES_MAX
            and not self.rocks.property_int_value("rocksdb.background-errors")
            and not is_given_up()
        ):
            time.sleep(_COMPACTION_POLL_SECONDS)

    @explaining
    def ingest(self) -> None:
        """Returns once it is durable."""
        assert self.rocks is not None
        moving = IngestExternalFileOptions()
        moving.set_move_files(True)
        self.rocks.ingest_external_file([f"{self._name}/{_INCOMING}"], moving)

    def write(self, pages: Iterable[Rows]) -> None:
        """All three steps."""
        for rows in pages:
            self.add(rows)
        if self._incoming is not None:
            self.finish()
            self.ingest()

    def write_in_any_order(self, pages: Iterable[Rows]) -> None:
        """In several steps, and in bounded memory. Of two rows with one key, the later holds."""
        run: dict[bytes, bytes | None] = {}
        size = 0
        for keys, values in pages:
            run.update(zip(keys, values, strict=True))
            size += sum(map(len, keys)) + sum(map(len, filter(None, values))) + _BYTES_OF_A_ROW * len(keys)
            if size >= _RUN_BYTES:
                self._write_run(run)
                size = 0
        self._write_run(run)

    @explaining
    def discard(self, spaces: Iterable[bytes]) -> None:
        assert self.rocks is not None
        for space in spaces:
            self.rocks.delete_range(space, end_of(space))
        self.rocks.flush()

    @explaining
    def stop_compacting(self) -> None:
        if self.is_writable and self.rocks is not None:
            self.rocks.cancel_all_background(True)

    @explaining
    def checksums(self, known: Mapping[str, int]) -> dict[str, int]:
        """Of the table files. RocksDB checks each block that it reads, but passes over a damaged filter."""
        found = {}
        for name in self.table_files():
            with suppress(FileNotFoundError):  # it was compacted away
                found[name] = known[name] if name in known else checksum(self.path / name)
        return found

    def _write_run(self, run: dict[bytes, bytes | None]) -> None:
        keys = sorted(run)
        self.write([(keys, list(map(run.__getitem__, keys)))])
        run.clear()


def checksum(file: Path) -> int:
    crc = 0
    with file.open("rb", buffering=0) as stream:
        while piece := stream.read(1 << 20):
            crc = zlib.crc32(piece, crc)
    return crc
