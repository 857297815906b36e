"""An entity's columns and cells as one SQL database holds them. No I/O."""

from collections.abc import Sequence
from typing import Any

from shardstore import InputError
from shardstore._model.entities.layout import WIDE_KINDS, Column, EntityLayout
from shardstore._model.entities.pattern import RowKey
from shardstore._model.values.shapes import Maybe
from shardstore.sinks._connection import SIZED_KINDS, Cells, Connection, Row, Shape
from shardstore.sinks._encoding import all_escaped, column_encoder, cut_to_bytes
from shardstore.sinks._log import log

_AS_THEY_ARE = ("int64", "float64", "bytes", "bool")
_COLUMN_OVERHEAD_BYTES = 16


class CellEncoder:
    def __init__(self, connection: Connection, layout: EntityLayout, table: str) -> None:
        self._layout = layout
        self._place = connection.place
        self._splits_wide = not connection.has_wide_numbers
        self._has_cut = False
        kinds = {name: kind for column in layout.columns for name, kind in self._kinds(column).items()}
        for name in (name for name in kinds if name.lower() in connection.reserved_columns):
            raise InputError(
                f"sink {connection.place}: {layout.place} has a column {name!r}, and this database keeps "
                "that name for itself. Rename it."
            )
        self.shape = Shape(table, kinds, tuple(column.name for column in layout.key_columns))
        self._segment_bytes_max = share_of_entry(connection, self.shape, self.shape.primary_key)

    def keys(self, rows: Sequence[RowKey]) -> list[Row]:
        """Each row's primary key."""
        cells = self.leading(rows)
        return list(zip(*(cells[name] for name in self.shape.primary_key), strict=True))

    def leading(self, rows: Sequence[RowKey]) -> Cells:
        pairs = zip(self._layout.leading_columns, self._layout.leading_cells(rows), strict=True)
        return {one.name: self._segments(own) if one.kind == "string" else own for one, own in pairs}

    def filled(self, columns: Sequence[Column], values: Sequence[Any]) -> Cells:
        cells: Cells = {}
        for column in columns:
            own = column.cells(values)
            if column.kind not in _AS_THEY_ARE:
                encode = column_encoder(column)
                if isinstance(column.type, Maybe):
                    present = iter(encode([cell for cell in own if cell is not None]))
                    own = [None if cell is None else next(present) for cell in own]
                else:
                    own = encode(own)
            cells[column.name] = own
            if self._splits_wide and column.kind in WIDE_KINDS:
                # From the text, so that what is too large for a float is infinite, and no error.
                cells[column.name] = [text and float(text) for text in own]
                cells[column.exact_name] = own
        return cells

    def empty(self, columns: Sequence[Column], count: int) -> Cells:
        return {name: [None] * count for column in columns for name in self._kinds(column)}

    def _kinds(self, column: Column) -> dict[str, str]:
        if self._splits_wide and column.kind in WIDE_KINDS:
            return {column.name: "float64", column.exact_name: "string"}
        return {column.name: "key" if column.kind == "string" else column.kind}

    def _segments(self, texts: Sequence[str]) -> Sequence[str]:
        cells, most = all_escaped(texts), self._segment_bytes_max
        if most is None or not is_any_longer(cells, most):
            return cells
        if not self._has_cut:
            self._has_cut = True
            log.warning(
                "a key's segment is too long for a primary key, so its cell holds its start and a hash. "
                "To have all of it in the table, put it in the value too",
                sink=self._place,
                entity=self._layout.name,
                bytes_max=most,
            )
        return [cut_to_bytes(cell, most) for cell in cells]


def share_of_entry(connection: Connection, shape: Shape, index: Sequence[str]) -> int | None:
    """How many bytes each cell of no fixed size may have in this index; `None` if there is no limit."""
    sized = sized_columns(shape, index)
    if connection.index_entry_bytes_max is None or not sized:
        return None
    return (connection.index_entry_bytes_max - _COLUMN_OVERHEAD_BYTES * len(index)) // len(sized)


def sized_columns(shape: Shape, names: Sequence[str]) -> list[str]:
    return [name for name in names if shape.columns[name] in SIZED_KINDS]


def is_any_longer(cells: Sequence[str | bytes | None], bytes_max: int) -> bool:
    if max(map(len, filter(None, cells)), default=0) * 4 <= bytes_max:
        return False
    return any(len(cell.encode() if isinstance(cell, str) else cell) > bytes_max for cell in cells if cell)
