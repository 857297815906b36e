"""Turns pages of keys and values into batches of rows. The caller scans, with or without a loop."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shardstore._api.sheets.cells import Batch, plain_cells
from shardstore._api.sheets.sorting import RowSorter
from shardstore._model.checks import shown
from shardstore._model.entities.declaration import recorded_entities
from shardstore._model.entities.layout import Column, EntityLayout, value_column
from shardstore._model.entities.unmatched import MANY_KEYS, UNMATCHED, Unmatched
from shardstore._model.store import Store
from shardstore._system.log import logger
from shardstore.errors import InputError


class Wanted(NamedTuple):
    """A scan of a store. One with a `limit` is a sample, whose keys are only counted."""

    store: Store[Any]
    prefix: str
    closed: bool = False
    limit: int | None = None


class Sheet:
    """Give `take` every page of each of `scans`, in order. Then ask for the `rest`, and close it."""

    columns: Sequence[Column]

    def scans(self) -> Iterator[Wanted]:
        raise NotImplementedError

    def take(self, scan: Wanted, page: Mapping[str, Any]) -> list[Batch]:
        """The rows that this page completes."""
        raise NotImplementedError

    def rest(self) -> Iterator[Batch]:
        return iter(())

    def close(self) -> None:
        """Frees what it keeps on disk."""


class StoreSheet(Sheet):
    def __init__(self, store: Store[Any], prefix: str, closed: bool) -> None:
        self.columns = [Column("key", "str"), value_column("value", store)]
        self._scan = Wanted(store, prefix, closed)

    def scans(self) -> Iterator[Wanted]:
        yield self._scan

    def take(self, scan: Wanted, page: Mapping[str, Any]) -> list[Batch]:
        return [[list(page), plain_cells(self.columns[1], list(page.values()))]]


class EntitySheet(Sheet):
    def __init__(self, layout: EntityLayout, prefix: str) -> None:
        self.columns = layout.columns
        self._layout = layout
        self._prefix = prefix
        self._sorter = RowSorter(layout)
        self._unmatched = Unmatched(layout)

    def scans(self) -> Iterator[Wanted]:
        layout = self._layout
        shorter, longer = sorted([self._prefix, layout.pattern.prefix], key=len)
        for store in layout.stores if longer.startswith(shorter) else ():
            yield Wanted(store, longer, closed=layout.window is not None)
            if not self._prefix and self._unmatched.has_any_of(store):
                yield Wanted(store, "", limit=MANY_KEYS)

    def take(self, scan: Wanted, page: Mapping[str, Any]) -> list[Batch]:
        if scan.limit is not None:
            if parts := self._unmatched.suspects(scan.store, len(page)):
                logger("shardstore").warning(UNMATCHED, **self._unmatched.details(parts))
            return []
        for part in (part for part in self._layout.parts if part.store is scan.store):
            keys, rows = self._layout.matches(part, page)
            if rows:
                self._unmatched.matched(part)
                values = [page[key] for key in keys]
                self._sorter.add(part, keys, rows, [plain_cells(one, values) for one in part.columns])
        return []

    def rest(self) -> Iterator[Batch]:
        return self._sorter.batches()

    def close(self) -> None:
        self._sorter.close()


def store_or_entity(
    name: object, stores: Sequence[Store[Any]], notes: Mapping[str, Any]
) -> Store[Any] | EntityLayout:
    entities = recorded_entities(notes)
    for store in (store for store in stores if store.name == name):
        return store
    for entity in (entity for entity in entities if entity.name == name):
        return EntityLayout(entity, stores)
    listed = [", ".join(shown(one.name) for one in own) or "none" for own in (stores, entities)]
    raise InputError(
        f"there is no store or entity {shown(name)}. The stores are: {listed[0]}. "
        f"The entities that the last run recorded are: {listed[1]}."
    )


def sheet_of(found: Store[Any] | EntityLayout, prefix: str, closed: bool) -> Sheet:
    """An entity's pattern says whether it has closed rows."""
    return StoreSheet(found, prefix, closed) if isinstance(found, Store) else EntitySheet(found, prefix)
