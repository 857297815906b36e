"""Brings each row's keys together, in bounded memory.

Scans cannot simply be merged: `a1:x` sorts before `a:x` but `a1` after `a`, and 7 may be written 007.
"""

import marshal
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from typing import Any

from shardstore._api.sheets.cells import Batch
from shardstore._model.entities.layout import EntityLayout, Part
from shardstore._model.entities.pattern import RowKey
from shardstore.errors import UnavailableError

_BATCH_CELLS_MAX = 2**17
_BATCH_BYTES_MAX = 2**23
_CACHE_KIB = 16_384


class RowSorter:
    """A nameless SQLite database, which goes to a temporary file only once it outgrows its cache."""

    def __init__(self, layout: EntityLayout) -> None:
        self._layout = layout
        self._order = [*(f"segment{at}" for at in range(len(layout.key_columns))), "part"]
        self._file = sqlite3.connect("")
        self._file.executescript(
            f"PRAGMA temp_store = FILE; PRAGMA journal_mode = OFF; PRAGMA cache_size = -{_CACHE_KIB};"
            f" CREATE TABLE parts ({', '.join(self._order)}, packed)"
        )

    def add(self, part: Part, keys: Sequence[str], rows: Sequence[RowKey], cells: Batch) -> None:
        packed = map(marshal.dumps, zip(keys, *cells, strict=True))
        entries = zip(*zip(*rows, strict=True), repeat(self._layout.parts.index(part)), packed)
        with _explaining():
            self._file.executemany(f"INSERT INTO parts VALUES ({'?, ' * len(self._order)}?)", entries)

    def batches(self) -> Iterator[Batch]:
        """In the order of the primary key."""
        rows_max = _BATCH_CELLS_MAX // len(self._layout.columns)
        rows: dict[RowKey, list[Any]] = {}  # each part's key and cells
        size = 0
        with _explaining():
            for entry in self._file.execute(f"SELECT * FROM parts ORDER BY {', '.join(self._order)}"):
                row, at, own = entry[:-2], entry[-2], marshal.loads(entry[-1])
                if row not in rows:
                    if len(rows) >= rows_max or size > _BATCH_BYTES_MAX:
                        yield self._batch(rows)
                        rows, size = {}, 0
                    rows[row] = [None] * len(self._layout.parts)
                if rows[row][at] is not None:
                    raise self._layout.shared_cell(self._layout.parts[at], own[:1], rows[row][at][0])
                rows[row][at] = own
                size += len(entry[-1])
        if rows:
            yield self._batch(rows)

    def close(self) -> None:
        self._file.close()

    def _batch(self, rows: dict[RowKey, list[Any]]) -> Batch:
        layout = self._layout
        cells = {
            column.name: [parts[at] and parts[at][place] for parts in rows.values()]
            for at, part in enumerate(layout.parts)
            for place, column in enumerate(part.columns, 1)
        }
        filled = layout.columns[len(layout.leading_columns) :]
        return [*layout.leading_cells(list(rows)), *(cells[column.name] for column in filled)]


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise UnavailableError(
            f"an entity's rows could not be sorted in a temporary file: {error}. "
            "Set TMPDIR to a folder with room for them."
        ) from None
