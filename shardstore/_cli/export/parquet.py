"""Rows as a Parquet file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from shardstore._api.sheets.arrow import ArrowForm
from shardstore._api.sheets.cells import Batch
from shardstore._model.entities.layout import Column

_ROW_GROUP_BYTES = 2**23


@contextmanager
def parquet_rows(stream: IO[bytes], columns: Sequence[Column]) -> Iterator[Callable[[Batch], None]]:
    """After an error the file gets no footer, so that no reader of a pipe takes it for whole."""
    form = ArrowForm(columns)
    from pyarrow.parquet import ParquetWriter

    outlet = _Outlet(stream)
    held: list[Any] = []

    def write(batch: Batch) -> None:
        held.append(form.batch(batch))
        if sum(one.nbytes for one in held) >= _ROW_GROUP_BYTES:
            flush()

    def flush() -> None:
        if held:
            writer.write_table(form.table(held))
            held.clear()

    with ParquetWriter(outlet, form.schema, compression="zstd") as writer:
        try:
            yield write
            flush()
        except BaseException:
            outlet.is_cut_off = True
            raise


class _Outlet:
    closed = is_cut_off = False

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def write(self, content: bytes) -> None:
        if not self.is_cut_off:
            self._stream.write(content)
