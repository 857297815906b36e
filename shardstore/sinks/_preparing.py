"""Finds, creates or replaces a sink's tables when it opens."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from shardstore import Database, StateError, Store
from shardstore._model.entities.layout import EntityLayout
from shardstore.sinks._catalog import Catalog, Entry
from shardstore.sinks._connection import Connection, quoted
from shardstore.sinks._encoding import escaped
from shardstore.sinks._entities.presence import blanks_shape, may_be_blank
from shardstore.sinks._entities.table import EntityTable
from shardstore.sinks._names import table_name
from shardstore.sinks._staging import Staging
from shardstore.sinks._table import LIVE, SinkTable

ENTITY_POLICY = "entity"

_ALL_ROWS = "1 = 1"


class Wanted(NamedTuple):
    """What a sink is to write. Of the `optional` stores, it keeps up those that have a table already."""

    stores: Sequence[Store[Any]]
    optional: Sequence[Store[Any]]
    entities: Sequence[EntityLayout]
    keep_closed: bool
    prefix: str


class Preparation:
    """It runs in one transaction. The notes of `db` tell of its rebuilds."""

    def __init__(self, connection: Connection, catalog: Catalog, wanted: Wanted, db: Database) -> None:
        self.retyped: list[str] = []  # the tables that were dropped for a store of another kind
        self.rebuilt: list[str] = []  # those that were emptied, since a store of theirs was rebuilt
        self.outdated: list[str] = []  # those that keep closed rows from before a rebuild
        self.new_archives: list[SinkTable] = []  # those that keep closed windows from now on
        self._connection = connection
        self._catalog = catalog
        self._wanted = wanted
        self._db = db
        self._builds: Mapping[str, str] = db._notes.get("builds", {})
        self._coverage: Mapping[str, Mapping[str, Any]] = db._notes.get("coverage", {})
        self._staging = Staging(connection, wanted.prefix)

    async def tables(self) -> list[SinkTable | EntityTable]:
        self._entries = await self._catalog.entries()
        await self._forget_dropped_tables()
        self._origins = await self._catalog.origins()
        self._taken = {entry.table_name.lower() for entry in self._entries.values()}
        stores = [*self._wanted.stores, *filter(self._has_table, self._wanted.optional)]
        entities = [await self._entity_table(layout) for layout in self._wanted.entities]
        return [*[await self._store_table(store) for store in stores], *entities]

    async def _forget_dropped_tables(self) -> None:
        """Or their block would seem to stand still. One that is to be made again keeps its name."""
        wanted = {escaped(one.name) for own in (self._wanted.stores, self._wanted.entities) for one in own}
        for name, entry in list(self._entries.items()):
            if name not in wanted and await self._connection.columns_of(entry.table_name) is None:
                await self._catalog.remove(entry.table_name)
                del self._entries[name]

    def _has_table(self, store: Store[Any]) -> bool:
        entry = self._entries.get(escaped(store.name))
        return entry is not None and entry.policy != ENTITY_POLICY

    async def _place(self, kind: str, name: str) -> tuple[str, Entry | None]:
        """The table's name, and its entry if the table is there."""
        entry = self._entries.get(escaped(name))
        table = entry.table_name if entry else table_name(self._wanted.prefix, kind, name, self._taken)
        self._taken.add(table.lower())
        columns = await self._connection.columns_of(table)
        if columns is None:
            return table, None
        if entry is None or not self._columns_made(entry) <= set(columns):
            raise self._catalog.in_the_way(table)
        return table, entry

    def _columns_made(self, entry: Entry) -> set[str]:
        if entry.policy != ENTITY_POLICY:
            return set(SinkTable.COLUMNS)
        if "columns" not in self._origins.get(entry.table_name, {}):
            raise self._catalog.in_the_way(entry.table_name)
        return set(self._origins[entry.table_name]["columns"])

    async def _store_table(self, store: Store[Any]) -> SinkTable:
        name, entry = await self._place("store", store.name)
        is_rebuilt = entry is not None and self._is_rebuilt(name, [store])
        archives = bool(store.windows) and (self._wanted.keep_closed or store.keep_closed)
        same_types = entry is not None and entry[1:3] == (store.policy, store.value_type)
        had_archive = entry is not None and bool(entry.keep_closed) and entry.policy != ENTITY_POLICY
        was_backed = "backed" in self._origins.get(name, {})
        change = f"store {store.name!r} is now {store.policy}/{store.value_type}"
        if entry is not None and not is_rebuilt:
            self._protect_archive(entry, change, same_types)
        if entry is not None and had_archive and store.windows and not archives:
            raise hole_in_archive(self._connection.place, entry)

        staged, spared = None, None
        if archives and (entry is None or is_rebuilt):
            staged = await self._staging.finished(store, self._coverage.get(store.name, {}).get("position"))
        if entry is not None and is_rebuilt and had_archive and archives:
            spared = await self._irreplaceable(name, store, staged, was_backed)
            if spared:
                self._protect_archive(entry, change, same_types)
        goes_on = entry is not None and same_types and not is_rebuilt
        has_own_rows = bool(staged or spared or (goes_on and had_archive and not was_backed))
        is_backed = store.keep_closed and not has_own_rows
        await self._note_origin(name, [store], {"backed": True} if is_backed else {})
        table = SinkTable(self._connection, store, name, is_backed)
        if archives and not (staged or spared or (goes_on and had_archive)):
            self.new_archives.append(table)
        if goes_on:
            if archives:
                await self._catalog.start_keeping_closed(name)
            return table

        if entry is not None or staged:
            (self.rebuilt if is_rebuilt or staged else self.retyped).append(name)
        if same_types:
            where = f" WHERE NOT ({spared})" if spared else ""
            await self._connection.run(f"DELETE FROM {self._reference(name)}{where}")
        else:
            if entry is not None:
                await self._connection.run(f"DROP TABLE {self._reference(name)}")
            await self._connection.create(table.shape)
        former = await self._catalog.mark_of(name) if spared == _ALL_ROWS else None
        await self._catalog.enter(store.name, Entry(name, store.policy, store.value_type, int(archives)))
        if former:  # the refill must know which blocks these rows have missed
            await self._catalog.move([table], None, former.clock)
        if staged:
            await self._staging.move(staged, table, self._catalog)
        return table

    async def _irreplaceable(
        self, table: str, store: Store[Any], staged: SinkTable | None, was_backed: bool
    ) -> str | None:
        """The rows to spare, in SQL, if a rebuilt store's table has closed ones that are nowhere else."""
        coverage, closed = self._coverage.get(store.name, {}), f"closed_at != {LIVE}"
        spared = _ALL_ROWS  # the open ones too, as their windows may have closed since
        if staged or (store.keep_closed and coverage.get("keep_closed")):
            if was_backed:
                return None
            if coverage["first_block"] is not None:
                first, last = int(coverage["first_block"]), await self._last_covered(table, staged)
                closed += f" AND (closed_at <= {first} OR closed_at > {last})"
            spared = closed
        if not await self._connection.run(f"SELECT 1 FROM {self._reference(table)} WHERE {closed} LIMIT 1"):
            return None
        self.outdated.append(table)
        return spared

    async def _last_covered(self, table: str, staged: SinkTable | None) -> int:
        """Rows that closed after this block are from an earlier state, which had come further."""
        head = (await self._staging.mark_of(staged)).clock if staged else self._db.head
        last, reached = head.number if head else 0, (await self._catalog.mark_of(table)).block or 0
        # The rebuild may have undone orphans that the table still has.
        return reached if 0 < reached - last <= self._db._undo_blocks else last

    def _protect_archive(self, entry: Entry, change: str, same_types: bool) -> None:
        """Closed windows may be nowhere else, so their loss could not be made good."""
        if entry.keep_closed and entry.policy != ENTITY_POLICY and not same_types:
            raise StateError(
                f"{_keeps_closed(self._connection.place, entry)} of {entry.policy}/{entry.value_type}, "
                f"but {change}. Rename or drop the table, and the sink makes a new one."
            )

    async def _entity_table(self, layout: EntityLayout) -> EntityTable:
        connection = self._connection
        name, entry = await self._place(ENTITY_POLICY, layout.name)
        former = self._origins.get(name, {}) if entry and entry.policy == ENTITY_POLICY else {}
        blanks = blanks_shape(f"{self._wanted.prefix}shardstore_blanks")
        if may_be_blank(layout) and not await self._catalog.has_own(blanks):
            await connection.create(blanks)
        serial = former.get("serial") or os.urandom(8).hex()
        table = EntityTable(connection, layout, name, _meaning(layout), serial, blanks.name)
        shape = table.shape
        # A table that only gains columns stays, and with it the user's views, indexes and grants.
        stays = (
            former.get("key") == list(shape.primary_key)
            and former["columns"].items() <= shape.columns.items()
        )
        if entry is not None and not former:
            self._protect_archive(entry, f"{layout.name!r} is now an entity", same_types=False)
            self.retyped.append(name)
        if stays:
            for column in (column for column in shape.columns if column not in former["columns"]):
                definition = f"{quoted(column)} {connection.types[shape.columns[column]]}"
                await connection.run(f"ALTER TABLE {self._reference(name)} ADD COLUMN {definition}")
        else:
            if entry is not None:
                await connection.run(f"DROP TABLE {self._reference(name)}")
            await connection.create(shape)
        await table.indexes.prepare(list(map(tuple, former["indexes"])) if stays else [])
        origin = {
            "serial": serial,
            "key": list(shape.primary_key),
            "columns": dict(shape.columns),
            "indexes": list(map(list, layout.indexes)),
        }
        await self._note_origin(name, layout.stores, origin)
        if is_rebuilt := stays and self._is_rebuilt(name, layout.stores):
            self.rebuilt.append(name)
        if is_rebuilt or not stays or entry is None or entry.value_type != table.value_type:
            keeps_closed = int(layout.window is not None)
            await self._catalog.enter(layout.name, Entry(name, ENTITY_POLICY, table.value_type, keeps_closed))
        return table

    def _is_rebuilt(self, table: str, stores: Sequence[Store[Any]]) -> bool:
        known = self._origins.get(table, {}).get("builds", {})
        return any(known.get(name) != build for name, build in self._builds_of(stores).items())

    def _builds_of(self, stores: Sequence[Store[Any]]) -> dict[str, str]:
        return {store.name: self._builds[store.name] for store in stores if store.name in self._builds}

    async def _note_origin(self, table: str, stores: Sequence[Store[Any]], origin: dict[str, Any]) -> None:
        former = self._origins.get(table, {})
        if builds := former.get("builds", {}) | self._builds_of(stores):
            origin = origin | {"builds": builds}
        if origin != former:
            await self._catalog.keep_origin(table, origin)

    def _reference(self, table: str) -> str:
        return self._connection.reference(table)


def hole_in_archive(place: str, entry: Entry) -> StateError:
    return StateError(
        f"{_keeps_closed(place, entry)}, and this run would leave a hole in them. "
        "Pass keep_closed=True (--keep-closed), or rename or drop the table."
    )


def _keeps_closed(place: str, entry: Entry) -> str:
    return f"sink {place}: table {quoted(entry.table_name)} keeps closed windows"


def _meaning(layout: EntityLayout) -> str:
    """Differs whenever the same keys and values would give other rows."""
    parts = [
        [part.store.name, part.suffix, [[one.name, str(one.type), one.field] for one in part.columns]]
        for part in layout.parts
    ]
    window = layout.window and [layout.window.seconds, layout.window.keep]
    return hashlib.sha256(ascii([layout.entity.pattern, window, parts]).encode()).hexdigest()[:32]
