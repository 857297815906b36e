"""Tables that take the closed windows of a rebuild, where no folder will keep them.

They lie beside the sink's own, which stay as they are. Once the rebuild has taken effect, the sink's next
opening moves their rows over in its one transaction.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

from shardstore import Store
from shardstore.sinks._catalog import Catalog, Mark
from shardstore.sinks._connection import Connection, listed
from shardstore.sinks._encoding import escaped
from shardstore.sinks._table import SinkTable


def staging_prefix(prefix: str) -> str:
    """By a hash, as the sink's own may leave no room in a name."""
    return f"rebuilding_{hashlib.sha256(prefix.encode()).hexdigest()[:8]}_"


class Staging:
    """Its methods run inside a transaction. `prefix` is the sink's own."""

    def __init__(self, connection: Connection, prefix: str) -> None:
        self._connection = connection
        self._catalog = Catalog(connection, staging_prefix(prefix))

    async def finished(self, store: Store[Any], position: str | None) -> SinkTable | None:
        """The store's table, if it has followed the rebuild that ended at `position`."""
        if position is None or (table := await self._table(store)) is None:
            return None
        return table if (await self.mark_of(table)).position == position else None

    async def mark_of(self, staged: SinkTable) -> Mark:
        return await self._catalog.mark_of(staged.name)

    async def move(self, staged: SinkTable, table: SinkTable, catalog: Catalog) -> None:
        """`table` takes the rows and the position. `catalog` lists it."""
        mark = await self.mark_of(staged)
        columns, reference = listed(table.shape.columns), self._connection.reference
        await self._connection.run(
            f"INSERT INTO {reference(table.name)} ({columns}) SELECT {columns} FROM {reference(staged.name)}"
        )
        await catalog.move([table], mark.position, mark.clock)
        await self.discard([table.store])

    async def discard(self, stores: Sequence[Store[Any]]) -> None:
        if not await self._catalog.exists():
            return
        entries = await self._catalog.entries()
        for store in stores:
            if (entry := entries.pop(escaped(store.name), None)) is not None:
                await self._connection.run(
                    f"DROP TABLE IF EXISTS {self._connection.reference(entry.table_name)}"
                )
                await self._catalog.remove(entry.table_name)
        if not entries:
            await self._catalog.drop()

    async def _table(self, store: Store[Any]) -> SinkTable | None:
        entry = (
            (await self._catalog.entries()).get(escaped(store.name)) if await self._catalog.exists() else None
        )
        if entry is None or entry[1:3] != (store.policy, store.value_type):
            return None
        is_there = await self._connection.columns_of(entry.table_name) is not None
        return SinkTable(self._connection, store, entry.table_name, is_backed=False) if is_there else None
