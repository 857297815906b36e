"""A sink's SQL tables, as one output."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from shardstore import Clock, Commit, Database, StateError, Store, Undo, View
from shardstore.sinks._catalog import Catalog, Mark
from shardstore.sinks._changes import Changes
from shardstore.sinks._connection import Connection
from shardstore.sinks._log import log
from shardstore.sinks._output import Output
from shardstore.sinks._table import SinkTable
from shardstore.sinks._windows import closes_any


class SqlTables(Output):
    def __init__(
        self, connection: Connection, db: Database, stores: Sequence[Store[Any]], keep_closed: bool
    ) -> None:
        self.place = connection.place
        self.stores = stores
        self._connection = connection
        self._db = db
        self._keep_closed = keep_closed
        self._catalog = Catalog(connection)
        self._tables: list[SinkTable] = []
        self._marks: dict[SinkTable, Mark] = {}  # as this transaction found them

    def transaction(self) -> AbstractAsyncContextManager[None]:
        return self._connection.transaction()

    async def prepare(self) -> None:
        self._tables = await self._catalog.prepare(self.stores, self._keep_closed)
        if self._catalog.retyped:
            log.warning(
                "replacing tables whose stores now have another policy or type. If another database "
                "writes them, give each database a file or schema of its own",
                sink=self.place,
                tables=self._catalog.retyped,
            )
        await self._warn_of_late_archives()

    async def positions(self) -> set[str | None]:
        self._marks = dict(zip(self._tables, await self._catalog.marks(self._tables), strict=True))
        return {mark.position for mark in self._marks.values()}

    async def write(self, position: str | None, events: Sequence[Commit | Undo]) -> None:
        marks = self._at(position)
        for table, mark in marks.items():
            changes = Changes(table.store, mark.keep_closed, mark.timestamp)
            for event in events:
                changes.add(event)
            await table.write(changes)
        await self._catalog.move(list(marks), events[-1].position, events[-1].clock)

    async def skip_to(self, position: str | None, view: View, is_own: bool) -> None:
        marks = self._at(position)
        if position is not None:
            self._log_refill(marks, view.clock, is_own)
        for table, mark in marks.items():
            await table.refill(view, mark.keep_closed)
        await self._catalog.move(list(marks), view.position, view.clock)

    def taken_over(self, position: str | None) -> Exception:
        table = next(iter(self._at(position)))
        return StateError(
            f"sink {self.place}: another writer has taken over table {table.name!r}. "
            "Give each database a file or schema of its own, or stop the other and open this sink again."
        )

    async def close(self) -> None:
        await self._connection.close()

    def _at(self, position: str | None) -> dict[SinkTable, Mark]:
        return {table: mark for table, mark in self._marks.items() if mark.position == position}

    def _log_refill(self, marks: dict[SinkTable, Mark], head: Clock | None, is_own: bool) -> None:
        block = next(iter(marks.values())).block
        details: dict[str, Any] = {"sink": self.place, "sink_block": block, "head": head and head.number}
        if is_own or block is None:
            report, text = log.info, "refilling the sink: it fell behind the kept events"
        else:
            details["tables"] = [table.name for table in marks]
            report, text = (
                log.warning,
                "refilling the sink, which replaces its rows: they are of another database, or older than "
                "the kept events. Give each database a file or schema of its own",
            )
        archives = [table.name for table, mark in marks.items() if mark.keep_closed]
        if archives and (head is not None or block is not None):
            details["may_miss_closed_windows"] = archives
            report = log.warning
            text += ". Windows that closed meanwhile are missing or partial until the chain is indexed again"
        report(text, **details)

    async def _warn_of_late_archives(self) -> None:
        history = self._db.history
        if not history or not self._catalog.new_archives:
            return
        from_the_start = (await self._db.stats())["undoable_blocks"] >= len(history)
        late = [
            table.name
            for table in self._catalog.new_archives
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
