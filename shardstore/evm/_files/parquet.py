"""Parquet files. This module needs pyarrow, so it is imported only when such a file is met."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

import pyarrow
import pyarrow.compute
import pyarrow.ipc
import pyarrow.parquet

from shardstore.evm._files.batch import Batch, Columns, File, Form
from shardstore.evm._files.columns import Checked, Reader
from shardstore.evm._files.content import CHUNK_BYTES
from shardstore.evm._files.fields import TOPIC_FIELDS, Fields, table_fields
from shardstore.evm._values import INTEGER_MAX, BadValue

_BATCH_ROWS = 8192
_HEX_SIZES = {"address": 20} | dict.fromkeys(
    (*TOPIC_FIELDS, "transaction_hash", "block_hash", "parent_hash"), 32
)
_INTEGERS = ("block_number", "log_index", "transaction_index")
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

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
    with suppress(UnicodeDecodeError, OverflowError):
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

    def columns(self, batch: Batch) -> Columns:
        table = batch.records.table
        return {field: _cells(field, table[field].combine_chunks()) for field in table.column_names}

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


class ParquetTable:
    """An open Parquet file."""

    def __init__(self, file: File, handle: IO[bytes]) -> None:
        self._file = file
        with _arrow_errors(file):
            # Without a buffer size, a whole row group is read at once.
            self._reader = pyarrow.parquet.ParquetFile(
                handle, buffer_size=CHUNK_BYTES, pre_buffer=False, page_checksum_verification=True
            )
            schema = self._reader.schema_arrow
        try:
            fields = table_fields(schema.names)
        except BadValue as error:
            raise file.error(str(error)) from None
        self._names = {field: name for field, name in zip(fields, schema.names, strict=True) if field}
        self._types = {field: _plain_type(schema.field(name).type) for field, name in self._names.items()}
        self.form = ArrowRows(tuple(self._names), tuple(self._types.values()))
        for field in ("block_number", "block_timestamp"):
            if self._types.get(field) in (pyarrow.float16(), pyarrow.float32()):
                raise file.error(
                    f"{field} is a column of short floats, which round it. Export it as integers."
                )

    def _batch_rows(self) -> int:
        """Fewer rows at a time where they are large."""
        metadata = self._reader.metadata
        size = sum(metadata.row_group(at).total_byte_size for at in range(metadata.num_row_groups))
        return int(max(1, min(_BATCH_ROWS, 4 * CHUNK_BYTES * metadata.num_rows // max(size, 1))))

    def batches(self, *only: str) -> Iterator[Batch]:
        fields, row = only or tuple(self._names), 1
        with _arrow_errors(self._file):
            names = [self._names[field] for field in fields]
            for part in self._reader.iter_batches(self._batch_rows(), columns=names, use_threads=False):
                if not part.num_rows:
                    continue
                table = pyarrow.table({f: part[self._names[f]].cast(self._types[f]) for f in fields})
                places = self._file.places(row, part.num_rows)
                size = part.nbytes / part.num_rows
                batch = Batch(self.form, _Records(table), [], places, self._file.labels, size)
                numbers = _cells("block_number", table["block_number"].combine_chunks())
                batch.numbers = list(Reader(batch, {"block_number": numbers}).block_numbers())
                yield batch
                row += part.num_rows

    def sorted_span(self) -> tuple[int, int, int] | None:
        """The first block, the last block and the number of rows, if there are rows and they are sorted."""
        first, last, count = None, 0, 0
        for batch in self.batches("block_number"):
            if batch.numbers[0] < last or not batch.is_sorted():
                return None
            first = batch.numbers[0] if first is None else first
            last, count = batch.numbers[-1], count + len(batch)
        return None if first is None else (first, last, count)
