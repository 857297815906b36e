"""Which of a row's keys exist, as the tables tell it: a row goes with its last key.

Most keys show in a column that is never NULL while they exist. A record whose fields are all `None` shows in
none, so such keys are listed in a table of the sink's own.
"""

import hashlib
from collections.abc import Collection, Sequence

from shardstore._model.entities.layout import EntityLayout, Part
from shardstore._model.entities.pattern import RowKey
from shardstore._model.values.shapes import Maybe
from shardstore.sinks._connection import Connection, Row, Shape, cells_of, quoted
from shardstore.sinks._entities.cells import CellEncoder
from shardstore.sinks._entities.changes import PartChanges

_BLANKS_COLUMNS = {"table_name": "key", "cell": "key"}


def may_be_blank(layout: EntityLayout) -> list[Part]:
    """With one part, the row itself shows the key."""
    return [part for part in layout.parts if len(layout.parts) > 1 and _witness(part) is None]


def blanks_shape(name: str) -> Shape:
    return Shape(name, _BLANKS_COLUMNS, tuple(_BLANKS_COLUMNS))


class Presence:
    def __init__(
        self, connection: Connection, layout: EntityLayout, encoder: CellEncoder, blanks: str
    ) -> None:
        self._connection = connection
        self._layout = layout
        self._encoder = encoder
        self._shape = encoder.shape
        self._blanks = blanks_shape(blanks)
        self._may_be_blank = may_be_blank(layout)

    async def forget_all(self) -> None:
        if self._may_be_blank:
            blanks = self._connection.reference(self._blanks.name)
            await self._connection.run(f"DELETE FROM {blanks} WHERE table_name = $1", self._shape.name)

    async def note(self, changes: dict[Part, PartChanges]) -> None:
        blank, others = [], []
        for part in (part for part in self._may_be_blank if part in changes):
            values, created, deleted, read = changes[part]
            others += [self._blank_entry(part, row) for row in deleted]
            for row, value in zip(values, read(list(values.values())), strict=True):
                if all(column.cells([value])[0] is None for column in part.columns):
                    blank.append(self._blank_entry(part, row))
                elif row not in created:
                    others.append(self._blank_entry(part, row))
        if others:
            await self._connection.delete_rows(self._blanks, others, "1 = 1")
        if blank:
            await self._connection.upsert(self._blanks, cells_of(self._blanks, blank), ())

    async def present(self, parts: Sequence[Part], rows: Sequence[RowKey]) -> list[tuple[Part, RowKey]]:
        """Those of these parts of these rows whose keys exist."""
        by_key = dict(zip(self._encoder.keys(rows), rows, strict=True))
        names = [f"own.{quoted(name)}" for name in self._shape.primary_key]
        found = await self._connection.select_rows(
            self._shape, list(by_key), [*names, *map(self._shows, parts)]
        )
        return await self._present_but_blank(parts, rows) + [
            (part, by_key[cells[: len(names)]])
            for cells in found
            for part, shows in zip(parts, cells[len(names) :], strict=True)
            if shows
        ]

    async def holds_any(self, part: Part) -> bool:
        shows = "1 = 1" if part in self._may_be_blank else self._shows(part)
        return bool(await self._connection.run(f"SELECT 1 FROM {self._table} AS own WHERE {shows} LIMIT 1"))

    async def delete(self, rows: Sequence[RowKey], only_if_empty: bool) -> None:
        condition = "1 = 1"
        if only_if_empty:
            condition = f"NOT ({' OR '.join(map(self._shows, self._layout.parts))})"
            kept = {row for _, row in await self._present_but_blank(self._layout.parts, rows)}
            rows = [row for row in rows if row not in kept]
        if rows and self._shape.primary_key:
            await self._connection.delete_rows(self._shape, self._encoder.keys(rows), condition)
        elif rows:
            await self._connection.run(f"DELETE FROM {self._table} AS own WHERE {condition}")

    async def _present_but_blank(
        self, parts: Collection[Part], rows: Sequence[RowKey]
    ) -> list[tuple[Part, RowKey]]:
        own = [part for part in self._may_be_blank if part in parts]
        asked = {self._blank_entry(part, row): (part, row) for part in own for row in rows}
        if not asked:
            return []
        names = [f"own.{name}" for name in _BLANKS_COLUMNS]
        return [
            asked[entry] for entry in await self._connection.select_rows(self._blanks, list(asked), names)
        ]

    def _shows(self, part: Part) -> str:
        if len(self._layout.parts) == 1:
            return "1 = 1"
        witness = _witness(part)
        names = [column.name for column in part.columns] if witness is None else [witness]
        return " OR ".join(f"own.{quoted(name)} IS NOT NULL" for name in names) or "1 = 0"

    def _blank_entry(self, part: Part, row: RowKey) -> Row:
        return self._shape.name, hashlib.sha256(ascii((part.store.name, row)).encode()).hexdigest()[:32]

    @property
    def _table(self) -> str:
        return self._connection.reference(self._shape.name)


def _witness(part: Part) -> str | None:
    return next((column.name for column in part.columns if not isinstance(column.type, Maybe)), None)
