"""Reads a state folder without becoming its writer."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from pathlib import Path

from shardstore._actors.coordinator import Coordinator
from shardstore._actors.disk import DiskThread
from shardstore._actors.mailbox import task_shards
from shardstore._actors.recovery import recover
from shardstore._model.store import Catalog
from shardstore._storage.reader import StateReader


@asynccontextmanager
async def inspecting(folder: Path, only_store: str | None, thorough: bool) -> AsyncIterator[Coordinator]:
    """A copy in memory of a folder as it is now. It takes no lock, so a writer may go on."""
    disk, resources = DiskThread(), ExitStack()
    try:
        reader = await disk.run(lambda: resources.enter_context(closing(StateReader(folder))))
        if thorough:
            await disk.run(reader.check_pages)
        catalog, shards, undo_blocks = reader.settings
        if only_store is not None:
            catalog = Catalog([catalog.stores[catalog.index(only_store)]])
        coordinator = Coordinator(catalog, shards, undo_blocks)
        async with task_shards(coordinator.schemas, shards, coordinator.stop) as mailboxes:
            coordinator.attach(mailboxes)
            try:
                await recover(coordinator, disk, reader, lambda group: None)
                await disk.run(resources.close)  # an open reader would keep the writer's WAL growing
                yield coordinator
            finally:
                coordinator.stop()
    finally:
        await disk.close(resources.close)
