"""Reads a state folder without becoming its writer."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from pathlib import Path

from shardstore._actors.durable.recovery import recover
from shardstore._actors.engine import Engine, Layout
from shardstore._actors.local_shards import LocalShards
from shardstore._actors.startup import assembled
from shardstore._actors.status import Status
from shardstore._core.schema import schemas_of
from shardstore._model.catalog import Catalog
from shardstore._model.position import new_epoch
from shardstore._storage.reader import StateReader
from shardstore._system.disk import DiskThread


@asynccontextmanager
async def inspecting(folder: Path, only_store: str | None, thorough: bool) -> AsyncIterator[Engine]:
    """A copy in memory of a folder as it is now. It takes no lock, so a writer may go on."""
    disk, resources, status = DiskThread(), ExitStack(), Status()
    try:
        reader = await disk.run(lambda: resources.enter_context(closing(StateReader(folder))))
        if thorough:
            await disk.run(reader.check_pages)
        settings = reader.settings
        catalog = settings.catalog
        if only_store is not None:
            catalog = Catalog([catalog.stores[catalog.index(only_store)]])
        layout = Layout(catalog, schemas_of(catalog.stores), settings.shards, {})
        shards = LocalShards(layout.schemas, settings.shards, status)
        history = (await recover(catalog, shards, status, disk, reader)).history
        shards.publish(history.seq, history.trim(settings.undo_blocks))
        await disk.run(resources.close)  # an open reader would keep the writer's WAL growing
        database = assembled(layout, history, shards, status, settings.undo_blocks, new_epoch())
        database.coordinator.notes = dict(settings.notes)
        yield database.engine
    finally:
        status.stop()
        await disk.close(resources.close)
