"""Parquet files. This module needs pyarrow, so it is imported only when such a file is met."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from typing import IO, Any

import pyarrow
import pyarrow.compute
import pyarrow.ipc
import pyarrow.parquet

from shardstore.evm._files.batch import Columns, File, Form, RawBatch
from shardstore.evm._files.columns import Checked, Reader
from shardstore.evm._files.content import CHUNK_BYTES
from shardstore.evm._files.fields import (
    LOG_WORDS,
    TOPIC_FIELDS,
    Fields,
    fields_of,
    missing_for_logs,
    table_fields,
)
from shardstore.evm._files.parquet_sizes import BATCH_ROWS, rows_at_once
from shardstore.evm._values import INTEGER_MAX, BadValue

_HEX_SIZES = {"address": 20} | dict.fromkeys(
    (*TOPIC_FIELDS, "transaction_hash", "block_hash", "parent_hash"), 32
)
_INTEGERS = ("block_number", "log_index", "transaction_index")
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

_NUMBER_TEXT = re.compile(rb"[0-9]+|0x[0-9a-fA-F]+")

# Some writers do not mark their text as such.
_TEXT_TYPES = pyarrow.large_string(), pyarrow.large_binary(), pyarrow.large_list(pyarrow.large_string())

_types = pyarrow.types


class _Records:
    """An Arrow table. Pickled as it is, a slice would take along all the data that it was cut from."""

    def __init__(self, table: Any) -> None:
        self.table = table

    def __getitem__(self, cut: slice) -> "_Records":
        return _Records(self.table[cut])

    def __getstate__(self) -> bytes:
        sink = pyarrow.BufferOutputStream()
        with pyarrow.ipc.new_stream(sink, self.table.schema) as writer:
            writer.write_table(self.table.combine_chunks())
        return bytes(sink.getvalue())

    def __setstate__(self, state: bytes) -> None:
        self.table = pyarrow.ipc.open_stream(state).read_all()


def _hex_texts(column: Any, size: int) -> Checked | None:
    """Hex text for a binary column whose values all have `size` bytes. Equal values share one text."""
    encoded = column.dictionary_encode()
    distinct = encoded.dictionary
    texts: list[str | None] = []
    if len(distinct):
        try:
            fixed = distinct.cast(pyarrow.binary(size))
        except pyarrow.ArrowInvalid:
            return None
        raw = memoryview(fixed.buffers()[1])[fixed.offset * size :][: len(fixed) * size]
        texts += ("0x" + raw.hex(" ", size).replace(" ", " 0x")).split(" ")
    texts.append(None)
    return Checked(map(texts.__getitem__, encoded.indices.fill_null(len(distinct)).to_pylist()))


def _python_values(column: Any) -> list[Any]:
    """A damaged cell becomes a mark that no field accepts, so that the error names its row."""
    with suppress(ValueError, OverflowError):
        return list(column.to_pylist())
    if len(column) == 1:
        return ["(damaged)"]
    return [value for at in range(len(column)) for value in _python_values(column[at : at + 1])]


def _cells(field: str, column: Any) -> list[Any]:
    kind = column.type
    if _types.is_timestamp(kind):
        ticks, per_second = column.cast(pyarrow.int64()).to_pylist(), _PER_SECOND[kind.unit]
        return [None if tick is None else tick // per_second for tick in ticks]
    if _types.is_large_binary(kind) and field in _HEX_SIZES:
        return _hex_texts(column, _HEX_SIZES[field]) or column.to_pylist()
    cells = _python_values(column)
    # Bytes that all spell numbers may be text or big-endian, and stay to be refused.
    if (
        field in _INTEGERS
        and _types.is_large_binary(kind)
        and not all(map(_NUMBER_TEXT.fullmatch, filter(None, cells)))
    ):
        return [None if cell is None else int.from_bytes(cell) for cell in cells]
    if column.null_count:
        return cells
    if field in _INTEGERS and _types.is_integer(kind):
        bounds = pyarrow.compute.min_max(column).as_py()
        return Checked(cells) if bounds["min"] >= 0 and bounds["max"] <= INTEGER_MAX else cells
    if field == "data" and _types.is_large_binary(kind) and not all(cell[:2] == b"0x" for cell in cells):
        return Checked(cells)
    return cells


@dataclass(frozen=True)
class ArrowRows(Form):
    fields: Fields
    types: tuple[Any, ...]

    def columns(self, batch: RawBatch) -> Columns:
        table = batch.records.table
        return {field: _cells(field, table[field].combine_chunks()) for field in table.column_names}

    def topic_columns(self, batch: RawBatch) -> Columns:
        table = batch.records.table
        topics = table.select([field for field in self.fields if field in ("topics", *TOPIC_FIELDS)])
        return self.columns(replace(batch, records=_Records(topics)))

    def join(self, parts: list[_Records]) -> _Records:
        return _Records(pyarrow.concat_tables([part.table for part in parts]))

    def pick(self, records: _Records, order: list[int]) -> _Records:
        return _Records(records.table.take(pyarrow.array(order, pyarrow.int64())))


def _plain_type(kind: Any) -> Any:
    """The type that holds the same values, and that every Arrow function takes."""
    if _types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if _types.is_string(kind) or _types.is_string_view(kind):
        return pyarrow.large_string()
    if _types.is_binary(kind) or _types.is_binary_view(kind) or _types.is_fixed_size_binary(kind):
        return pyarrow.large_binary()
    if _types.is_list(kind) or _types.is_large_list(kind):
        return pyarrow.large_list(_plain_type(kind.value_type))
    return kind


@contextmanager
def _arrow_errors(file: File) -> Iterator[None]:
    try:
        yield
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        problem = str(error).strip().split("\n")[0][:200]
        raise file.error(f"the Parquet data is cut off or damaged ({problem}). Export it again.") from None


class ParquetReader:
    """An open Parquet file."""

    def __init__(self, file: File, handle: IO[bytes]) -> None:
        self.file = file
        self._handle = handle
        with _arrow_errors(file):
            self._reader = self._open()
            self.schema = self._reader.schema_arrow
            self._paths = self._reader.reader.column_paths

    def _open(self, **options: Any) -> Any:
        # Without a buffer size, a whole row group is read at once.
        return pyarrow.parquet.ParquetFile(
            self._handle,
            buffer_size=CHUNK_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
            **options,
        )

    def parts(self, names: Sequence[str], is_flat: bool = False) -> Iterator[Any]:
        """Record batches of these columns, none of them empty or vast."""
        metadata = self._reader.metadata
        leaves = [leaf for leaf, path in enumerate(self._paths) if path[0] in names]
        as_dictionaries = cache(lambda: self._open(metadata=metadata, read_dictionary=leaves))
        with _arrow_errors(self.file):
            groups = [
                group for group in range(metadata.num_row_groups) if metadata.row_group(group).num_rows > 0
            ]
            for group in groups:
                try:
                    rows = rows_at_once(metadata, group, leaves, as_dictionaries, is_flat)
                except BadValue as error:
                    raise self.file.error(str(error)) from None
                yield from filter(
                    len, self._reader.reader.iter_batches(rows, [group], leaves, use_threads=False)
                )

    def has_nested_logs(self) -> bool:
        """Whether its rows are blocks, receipts or envelopes, with logs in a nested column or as JSON."""
        with suppress(BadValue):
            fields = fields_of(self.schema.names)
            if "data" in fields and "topics" not in missing_for_logs(fields + tuple(dict(self.file.cells))):
                return False
        if any(LOG_WORDS.search(name) for path in self._paths for name in path[1:]):
            return True
        texts = [one.name for one in self.schema if _plain_type(one.type) in _TEXT_TYPES]
        with _arrow_errors(self.file):
            for part in self.parts(texts) if texts else ():
                for column in part.columns:
                    column = column.cast(_plain_type(column.type))
                    cells = column.flatten() if _types.is_nested(column.type) else column
                    if pyarrow.compute.match_substring_regex(cells, f"(?i){LOG_WORDS.pattern}").true_count:
                        return True
        return False

    def values(self) -> Iterator[tuple[Any, int]]:
        """Each row as an object, with its number."""
        rows = (row for part in self.parts(self.schema.names) for row in _python_values(part))
        return zip(rows, count(1))


class ParquetTable:
    """A Parquet file with a log or a header in each row."""

    def __init__(self, reader: ParquetReader) -> None:
        self._reader = reader
        file, schema = reader.file, reader.schema
        try:
            fields = table_fields(schema.names, file)
        except BadValue as error:
            raise file.error(str(error)) from None
        self._names = {field: name for field, name in zip(fields, schema.names, strict=False) if field}
        self._from_path = {str(field): dict(file.cells)[str(field)] for field in fields[len(schema.names) :]}
        self._types = {field: _plain_type(schema.field(name).type) for field, name in self._names.items()}
        self._types |= dict.fromkeys(self._from_path, pyarrow.large_string())
        self.form = ArrowRows(tuple(self._types), tuple(self._types.values()))
        for field in ("block_number", "block_timestamp"):
            if self._types.get(field) in (pyarrow.float16(), pyarrow.float32()):
                raise file.error(
                    f"{field} is a column of short floats, which round it. Export it as integers."
                )

    def _tables(self, fields: Sequence[str]) -> Iterator[Any]:
        """Small parts are joined, since each batch costs as much as a hundred rows."""
        names = [self._names[field] for field in fields if field in self._names]
        parts, rows, size = [], 0, 0
        for part in self._reader.parts(names or [next(iter(self._names.values()))], is_flat=True):
            if any(_types.is_dictionary(kind) for kind in part.schema.types):
                part = pyarrow.record_batch(
                    {n: part[n].cast(_plain_type(part[n].type)) for n in part.schema.names}
                )
            parts.append(part)
            rows, size = rows + len(part), size + part.get_total_buffer_size()
            if 2 * rows >= BATCH_ROWS or size >= CHUNK_BYTES:
                yield pyarrow.Table.from_batches(parts)
                parts, rows, size = [], 0, 0
        if parts:
            yield pyarrow.Table.from_batches(parts)

    def _column(self, table: Any, field: str) -> Any:
        if field in self._from_path:
            return pyarrow.repeat(pyarrow.scalar(self._from_path[field], self._types[field]), len(table))
        return table[self._names[field]].cast(self._types[field])

    def batches(self, *only: str) -> Iterator[RawBatch]:
        file, fields, row = self._reader.file, only or tuple(self._types), 1
        with _arrow_errors(file):
            for read in self._tables(fields):
                table = pyarrow.table({field: self._column(read, field) for field in fields})
                places, size = file.places(row, len(table)), table.nbytes / len(table)
                batch = RawBatch(self.form, _Records(table), [], places, file.labels, size)
                numbers = _cells("block_number", table["block_number"].combine_chunks())
                batch.numbers = list(Reader(batch, {"block_number": numbers}).block_numbers())
                yield batch
                row += len(table)

    def sorted_span(self) -> tuple[int, int, int] | None:
        """The first block, the last block and the number of rows, if there are rows and they are sorted."""
        first, last, rows = None, 0, 0
        for batch in self.batches("block_number"):
            if batch.numbers[0] < last or not batch.is_sorted():
                return None
            first = batch.numbers[0] if first is None else first
            last, rows = batch.numbers[-1], rows + len(batch)
        return None if first is None else (first, last, rows)
