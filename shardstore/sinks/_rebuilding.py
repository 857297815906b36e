"""A sink's part in a rebuild: it follows the side folder into staging tables."""

from collections.abc import Sequence

from shardstore import Database, HistoryError, View
from shardstore.sinks._catalog import Catalog
from shardstore.sinks._connection import Connection
from shardstore.sinks._encoding import escaped
from shardstore.sinks._preparing import ENTITY_POLICY, Wanted, hole_in_archive
from shardstore.sinks._staging import Staging, staging_prefix
from shardstore.sinks._tables import SqlTables


class StagingTables(SqlTables):
    """Of those stores in `wanted` whose closed windows the sink is to keep.

    Raises `HistoryError` if they have missed a block of `side`, which must then start over.
    """

    def __init__(self, connection: Connection, side: Database, wanted: Wanted) -> None:
        super().__init__(connection, side, wanted._replace(prefix=staging_prefix(wanted.prefix)))
        self._of_sink = wanted

    async def prepare(self) -> None:
        wanted, catalog = self._of_sink, Catalog(self._connection, self._of_sink.prefix)
        entries = await catalog.entries() if await catalog.exists() else {}
        own = {name: entry for name, entry in entries.items() if entry.policy != ENTITY_POLICY}
        stores = [*wanted.stores, *(one for one in wanted.optional if escaped(one.name) in own)]
        if not wanted.keep_closed:
            for store in stores:
                if (entry := own.get(escaped(store.name))) and entry.keep_closed:
                    raise hole_in_archive(self.place, entry)
        elif stores:
            if self._db.head is None:
                await Staging(self._connection, wanted.prefix).discard(stores)
            self._wanted = self._wanted._replace(stores=stores, optional=())
            await super().prepare()

    async def positions(self) -> set[str | None]:
        return await super().positions() if self._tables else set()

    async def skip_to(self, position: str | None, view: View, is_own: bool) -> None:
        if view.clock is not None:
            raise HistoryError(f"sink {self.place} has missed blocks of the rebuild. Run it again.")
        for table in self._at(position):
            await self._connection.run(f"DELETE FROM {self._connection.reference(table.name)}")
        await self._catalog.move(list(self._at(position)), view.position, None)

    async def _warn_of_late_archives(self, new_archives: Sequence[object]) -> None:
        """Late ones make the rebuild start over."""
