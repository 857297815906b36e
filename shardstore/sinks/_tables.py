"""A sink's SQL tables, as one output."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from shardstore import Clock, Commit, Database, Store, Undo, View
from shardstore.sinks._catalog import Catalog, Mark
from shardstore.sinks._connection import Connection
from shardstore.sinks._entities.table import EntityTable
from shardstore.sinks._folding import Folds
from shardstore.sinks._log import log
from shardstore.sinks._output import Output
from shardstore.sinks._preparing import Preparation, Wanted
from shardstore.sinks._table import SinkTable
from shardstore.sinks._windows import closes_any

AnyTable = SinkTable | EntityTable


class SqlTables(Output):
    def __init__(self, connection: Connection, db: Database, wanted: Wanted) -> None:
        self.place = connection.place
        self.stores: Sequence[Store[Any]] = ()  # until the tables are known
        self._connection = connection
        self._db = db
        self._wanted = wanted
        self._catalog = Catalog(connection, wanted.prefix)
        self._tables: list[AnyTable] = []
        self._follows_rebuild = False
        self._marks: dict[AnyTable, Mark] = {}  # as this transaction found them

    def transaction(self) -> AbstractAsyncContextManager[None]:
        return self._connection.transaction()

    async def prepare(self) -> None:
        preparation = Preparation(self._connection, self._catalog, self._wanted, self._db)
        self._tables = await preparation.tables()
        used = {store.name for table in self._tables for store in table.stores}
        self.stores = [store for store in self._db.stores if store.name in used]
        if graft := self._db._notes.get("graft"):  # the tables of rebuilt stores have no position by now
            await self._catalog.rename_position(self._tables, *graft)
        if preparation.rebuilt:
            self._follows_rebuild = True
            log.info("refilling the tables of rebuilt stores", sink=self.place, tables=preparation.rebuilt)
        if preparation.outdated:
            log.warning(
                "the rebuild gave the sink no closed windows to replace some of its own, so those stay as "
                "the earlier code made them. Any past the head are replaced as the run reaches them. To "
                "renew the others, change the store's version=, and rebuild from their first block: with "
                "this sink and --keep-closed, or with keep_closed=True on the store",
                sink=self.place,
                outdated_closed_windows=preparation.outdated,
            )
        if preparation.retyped:
            log.warning(
                "replacing tables whose stores now have another policy or type. If another database "
                "writes them, give each database a prefix, file or schema of its own",
                sink=self.place,
                tables=preparation.retyped,
            )
        await self._warn_of_late_archives(preparation.new_archives)

    async def positions(self) -> set[str | None]:
        self._marks = dict(zip(self._tables, await self._catalog.marks(self._tables), strict=True))
        return {mark.position for mark in self._marks.values()}

    async def write(self, position: str | None, events: Sequence[Commit | Undo]) -> None:
        marks = self._at(position)
        folds = Folds(events)
        for table, mark in marks.items():
            if isinstance(table, EntityTable):
                await table.write(folds)
            else:
                await table.write(folds, mark.keep_closed, mark.timestamp)
        await self._catalog.move(list(marks), events[-1].position, events[-1].clock)

    async def skip_to(self, position: str | None, view: View, is_own: bool) -> None:
        marks = self._at(position)
        behind = {
            table: mark
            for table, mark in marks.items()
            if (position, mark.block) != (None, None)
            and not (self._follows_rebuild and mark.is_at(view.clock))
        }
        if behind:
            self._log_refill(behind, view.clock, is_own or self._follows_rebuild)
        for table, mark in marks.items():
            await (table.refill(view) if isinstance(table, EntityTable) else table.refill(view, mark))
        await self._catalog.move(list(marks), view.position, view.clock)

    def taken_over(self, position: str | None) -> Exception:
        return self._catalog.taken_over(next(iter(self._at(position))).name)

    async def close(self) -> None:
        await self._connection.close()

    def _at(self, position: str | None) -> dict[AnyTable, Mark]:
        return {table: mark for table, mark in self._marks.items() if mark.position == position}

    def _log_refill(self, marks: dict[AnyTable, Mark], head: Clock | None, is_own: bool) -> None:
        block = next(iter(marks.values())).block
        details: dict[str, Any] = {"sink": self.place, "sink_block": block, "head": head and head.number}
        if is_own or block is None:
            report, text = log.info, "refilling the sink: it fell behind the kept events"
        else:
            details["tables"] = [table.name for table in marks]
            report, text = (
                log.warning,
                "refilling the sink, which replaces its rows: they are of another database, or older than "
                "the kept events. Give each database a prefix, file or schema of its own",
            )
        archives = [
            table.name
            for table, mark in marks.items()
            if mark.keep_closed and not table.stores[0].keep_closed
        ]
        if archives and (head is not None or block is not None):
            details["may_miss_closed_windows"] = archives
            report = log.warning
            text += ". Windows that closed meanwhile are missing or partial until the chain is indexed again"
        report(text, **details)

    async def _warn_of_late_archives(self, new_archives: Sequence[SinkTable]) -> None:
        history = self._db.history
        new_archives = [table for table in new_archives if not table.store.keep_closed]
        if not history or not new_archives:
            return
        from_the_start = (await self._db.stats())["undoable_blocks"] >= len(history)
        late = [
            table.name
            for table in new_archives
            if not from_the_start or closes_any(table.store.windows, history[0], history[-1])
        ]
        if late:
            log.warning(
                "keep_closed starts after blocks were indexed, so the sink lacks any window that has closed "
                "already. To get those, index the chain again from its start, into a new state and this sink",
                sink=self.place,
                head=history[-1].number,
                may_miss_closed_windows=late,
            )
