"""Sheets as Arrow data. It has no type for wide numbers, so each is a float and its digits."""

from collections.abc import Sequence
from typing import Any

from shardstore._api.sheets.cells import Batch
from shardstore._model.entities.layout import WIDE_KINDS, Column
from shardstore.errors import InputError

_TYPES = {"int64": "int64", "float64": "float64", "bytes": "binary", "bool": "bool"}  # the rest is text


class ArrowForm:
    def __init__(self, columns: Sequence[Column]) -> None:
        try:
            import pyarrow
        except ImportError:
            raise InputError("Arrow and Parquet need pyarrow. Run `pip install pyarrow`.") from None
        self._pyarrow = pyarrow
        self._columns = columns
        fields = []
        for column in columns:
            if column.kind in WIDE_KINDS:
                fields += [(column.name, "float64"), (column.exact_name, "string")]
            else:
                fields.append((column.name, _TYPES.get(column.kind, "string")))
        self.schema = pyarrow.schema(fields)

    def batch(self, batch: Batch) -> Any:
        arrays: Batch = []
        for column, cells in zip(self._columns, batch, strict=True):
            if column.kind in WIDE_KINDS:
                arrays.append([digits and float(digits) for digits in cells])
            arrays.append(cells)
        return self._pyarrow.record_batch(arrays, schema=self.schema)

    def table(self, batches: Sequence[Any]) -> Any:
        """Of what `batch` gave."""
        return self._pyarrow.Table.from_batches(batches, self.schema)
