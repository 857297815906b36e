"""Writes one entity's table. Only the cells that changed are sent, and nothing is read from the stores."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import aclosing
from typing import Any

from shardstore import ShardstoreError, Store, View
from shardstore._model.entities.layout import EntityLayout, Part
from shardstore._model.entities.pattern import RowKey
from shardstore._model.entities.unmatched import MANY_KEYS, UNMATCHED, Unmatched
from shardstore.sinks._connection import BATCH_ROWS_MAX, Cells, Connection, bounded
from shardstore.sinks._entities.cells import CellEncoder
from shardstore.sinks._entities.changes import PartChanges, grouped, part_changes
from shardstore.sinks._entities.indexes import Indexes
from shardstore.sinks._entities.presence import Presence
from shardstore.sinks._folding import Folds, KeyChanges
from shardstore.sinks._log import log
from shardstore.sinks._scanning import pages_of


class EntityTable:
    def __init__(
        self, connection: Connection, layout: EntityLayout, name: str, meaning: str, serial: str, blanks: str
    ) -> None:
        self.layout = layout
        self.name = name
        self.value_type = meaning
        self.stores = layout.stores
        self._connection = connection
        self._encoder = CellEncoder(connection, layout, name)
        self.shape = self._encoder.shape
        self.indexes = Indexes(connection, self.shape, layout.indexes, serial)
        self._presence = Presence(connection, layout, self._encoder, blanks)
        self._unmatched = Unmatched(layout)
        self._keeps_closed = layout.window is not None
        self._has_integers = any(column.kind == "int64" for column in layout.key_columns)

    async def write(self, folds: Folds) -> None:
        by_store = {store.name: folds.of(store, self._keeps_closed) for store in self.stores}
        await self._apply(by_store)
        for store in self.stores:
            await self._warn_of_unmatched(store, by_store[store.name].writes)

    async def refill(self, view: View) -> None:
        await self._connection.run(f"DELETE FROM {self._connection.reference(self.name)}")
        await self._presence.forget_all()
        for store in self.stores:
            async with aclosing(
                pages_of(view, store, self.layout.pattern.prefix, self._keeps_closed)
            ) as pages:
                async for page in pages:
                    await self._apply({store.name: KeyChanges(page, set(page), [], [], len(page))})
            if self._unmatched.has_any_of(store):
                await self._warn_of_unmatched(store, await _count(view[store.name].scan(limit=MANY_KEYS)))

    async def _apply(self, by_store: dict[str, KeyChanges]) -> None:
        changes = {}
        for part in self.layout.parts:
            if (keys := by_store.get(part.store.name)) is not None and keys.writes:
                changes[part] = part_changes(self.layout, part, keys)
                if part in self._unmatched and (
                    changes[part].values or self.layout.matches(part, keys.gone)[0]
                ):
                    self._unmatched.matched(part)
        # A row that gets all its keys at once is new. Inserting it is cheaper, and fails if it is not.
        new = (
            self._in_every_part([set(own.created) for own in changes.values()])
            if self.shape.primary_key
            else set()
        )
        await self._refuse_shared_cells(changes, new)
        await self._presence.note(changes)
        # A set's order would be dearer to sort, and to follow through memory.
        for rows in _batches(filter(new.__contains__, changes[self.layout.parts[0]].created) if new else ()):
            await self._insert(changes, rows)
        for parts, group in grouped({part: own.values.keys() - new for part, own in changes.items()}):
            for rows in _batches(group):
                await self._upsert(await self._cells(changes, parts, rows))
        await self._remove(changes)

    async def _remove(self, changes: dict[Part, PartChanges]) -> None:
        gone = self._in_every_part([own.deleted for own in changes.values()])
        for rows in _batches(gone):
            await self._presence.delete(rows, only_if_empty=False)
        emptied = {part: own.deleted - gone for part, own in changes.items()}
        for parts, group in grouped(emptied):
            columns = [column for part in parts for column in part.columns]
            for rows in _batches(group):
                await self._upsert(self._encoder.leading(rows) | self._encoder.empty(columns, len(rows)))
        for rows in _batches(set().union(*emptied.values())):
            await self._presence.delete(rows, only_if_empty=True)

    def _in_every_part(self, rows_by_part: list[set[RowKey]]) -> set[RowKey]:
        return set.intersection(*rows_by_part) if len(rows_by_part) == len(self.layout.parts) else set()

    async def _refuse_shared_cells(self, changes: dict[Part, PartChanges], new: set[RowKey]) -> None:
        """Only an integer can be written in two ways."""
        if not self._has_integers:
            return
        created = {part: own.created.keys() - new for part, own in changes.items()}
        parts = [part for part, rows in created.items() if rows]
        for rows in _batches(set().union(*created.values())):
            for part, row in await self._presence.present(parts, rows):
                if row in created[part]:
                    raise self.layout.shared_cell(part, [changes[part].created[row]])

    async def _insert(self, changes: dict[Part, PartChanges], rows: list[RowKey]) -> None:
        cells = await self._cells(changes, self.layout.parts, rows)
        for batch in bounded(self.shape, cells):
            await self._connection.insert(self.shape, batch, lambda: self._clash(changes, rows))

    def _clash(self, changes: dict[Part, PartChanges], rows: list[RowKey]) -> ShardstoreError:
        if not self._has_integers:
            return self._connection.foreign_row(self.name)
        part = self.layout.parts[0]
        return self.layout.shared_cell(part, [changes[part].created[row] for row in rows])

    async def _upsert(self, cells: Cells) -> None:
        updated = list(cells)[len(self.layout.leading_columns) :]
        for batch in bounded(self.shape, cells):
            await self._connection.upsert(self.shape, batch, updated)

    async def _cells(
        self, changes: dict[Part, PartChanges], parts: Sequence[Part], rows: list[RowKey]
    ) -> Cells:
        cells = self._encoder.leading(rows)
        for part in parts:
            own = changes[part]
            cells |= self._encoder.filled(part.columns, own.read(list(map(own.values.__getitem__, rows))))
        await self.indexes.make_room(cells)
        return cells

    async def _warn_of_unmatched(self, store: Store[Any], keys: int) -> None:
        suspects = self._unmatched.suspects(store, keys)
        # An earlier run may have matched them.
        if parts := [part for part in suspects if not await self._presence.holds_any(part)]:
            log.warning(UNMATCHED, **self._unmatched.details(parts))


def _batches(rows: Iterable[RowKey]) -> Iterator[list[RowKey]]:
    """In key order, each page of the index is visited once."""
    ordered = sorted(rows)
    return (ordered[start : start + BATCH_ROWS_MAX] for start in range(0, len(ordered), BATCH_ROWS_MAX))


async def _count(entries: AsyncIterator[object]) -> int:
    return sum([1 async for _ in entries])
