"""The first pass: tells each file's format by its content, and sorts its records by block."""

import logging
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, TYPE_CHECKING

from shardstore.errors import InputError
from shardstore.evm._files.batch import File, RawBatch
from shardstore.evm._files.branches import Branches
from shardstore.evm._files.content import Content, Origin, read_errors
from shardstore.evm._files.csv_tables import scan_csv
from shardstore.evm._files.fields import are_of_blocks
from shardstore.evm._files.json_lines import scan_json
from shardstore.evm._files.lines import Reread
from shardstore.evm._files.partitions import cells_in_path
from shardstore.evm._files.runs import Run, Sorter
from shardstore.evm._files.spool import no_room
from shardstore.evm._files.walker import Walker
from shardstore.evm._logging import report

if TYPE_CHECKING:
    from shardstore.evm._files.parquet import ParquetReader

_JSON_START = re.compile(rb'\{|\[\s*(?:[\[\]{"0-9]|null|$)')


def _open_parquet(file: File, handle: IO[bytes]) -> "ParquetReader":
    try:
        from shardstore.evm._files.parquet import ParquetReader
    except ImportError:
        raise file.error(
            'reading Parquet needs pyarrow. Run `pip install pyarrow`, or `pip install ".[parquet]"` in '
            "shardstore's checkout."
        ) from None
    return ParquetReader(replace(file, unit="row"), handle)


class Scan:
    """The runs that it returns can be read until it is closed."""

    def __init__(self, paths: list[str]) -> None:
        self._paths = paths
        self._sorter = Sorter()
        self._branches = Branches()
        self._total_bytes = sum(os.path.getsize(path) for path in paths if os.path.isfile(path))
        self._finished_bytes = 0
        self._content: Content | None = None

    def close(self) -> None:
        self._sorter.close()
        self._branches.close()

    def progress(self) -> float:
        content = self._content
        done = self._finished_bytes + (content.bytes_read if content else 0)
        return min(1.0, done / max(self._total_bytes, 1))

    def runs(self) -> list[Run]:
        files = (File(index, path, cells=cells_in_path(path)) for index, path in enumerate(self._paths))
        blank = [file.name for file in files if not self._scan(file)]
        if len(blank) == len(self._paths):
            raise InputError(f"{blank[0]}: the file is empty. Export or download it again.")
        for path in blank:
            # Exporters leave an empty file for a range with no logs.
            report(logging.WARNING, "a log file is empty", path=path)
        if self._sorter.is_empty:
            report(logging.WARNING, "the files hold no logs", first_path=self._paths[0])
        for batch in self._branches.verdicts():
            self._sorter.add(batch)
        return self._sorter.finish()

    def _scan(self, file: File) -> bool:
        """Says whether the file holds anything."""
        with read_errors(file):
            handle = open(file.name, "rb")  # noqa: SIM115
        with handle:
            content = self._content = Content(file, handle)
            start = content.head.removeprefix(b"\xef\xbb\xbf").lstrip()
            if content.head.startswith(b"PAR1"):
                self._scan_parquet(content, handle)
            elif start and not _JSON_START.match(start):
                for batch, reread in scan_csv(content):
                    self._add(batch, reread)
            elif start or len(content.head) > 2**16:
                scan_json(content, self._add)
            self._content = None
            self._finished_bytes += os.fstat(handle.fileno()).st_size
        return bool(start) or len(content.head) > 2**16

    def _add(self, batch: RawBatch, reread: Reread | None = None) -> None:
        fields = batch.form.fields
        is_blocks = are_of_blocks(fields)
        if is_blocks or ("parent_hash" in fields and "block_hash" in fields):
            self._branches.add(batch)
        if not is_blocks:
            self._sorter.add(batch, reread)

    def _scan_parquet(self, content: Content, handle: IO[bytes]) -> None:
        file = content.file
        if not content.is_verbatim:
            # Parquet is read from its end, which a pipe or gzip does not allow.
            try:
                with tempfile.TemporaryFile() as copy:
                    copy.writelines(content.blocks())
                    self._add_parquet(_open_parquet(file, copy), None)
            except OSError as error:
                raise no_room(error) from None
        else:
            self._add_parquet(_open_parquet(file, handle), content.origin())

    def _add_parquet(self, reader: "ParquetReader", origin: Origin | None) -> None:
        from shardstore.evm._files.parquet import ParquetTable

        file = reader.file
        if reader.has_nested_logs():
            Walker(file, self._add).read(reader.values())
            return
        table = ParquetTable(reader)
        fields = table.form.fields
        if (
            not origin
            or are_of_blocks(fields)
            or "parent_hash" in fields
            or not (span := table.sorted_span())
        ):
            for batch in table.batches():
                self._add(batch)
            return

        def load() -> Iterator[RawBatch]:
            with origin.open() as reopened:
                yield from ParquetTable(_open_parquet(file, reopened)).batches()

        self._sorter.add_run(Run(table.form, *span, [load]))
