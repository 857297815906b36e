"""Puts a database together from its shards, coordinator and journal, and takes it apart again."""

import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from shardstore._actors.coordinator import CommitObserver, Coordinator, Recorder
from shardstore._actors.engine import Engine, Layout
from shardstore._actors.interfaces import Shards
from shardstore._actors.local_shards import local_shards
from shardstore._actors.status import Status
from shardstore._core.blocks.chain import Chain
from shardstore._core.blocks.history import History
from shardstore._core.blocks.queue import BlockQueue
from shardstore._core.blocks.turns import Resized, WindowTurns
from shardstore._core.schema import Schema, schemas_of
from shardstore._model.catalog import Catalog
from shardstore._model.checks import shown
from shardstore._model.position import new_epoch, position_text
from shardstore._system.log import logger
from shardstore.errors import InputError

DEFAULT_UNDO_BLOCKS = 128

Placement = Callable[[list[Schema], int, Status], AbstractAsyncContextManager[Shards]]


class Options(NamedTuple):
    """Without `undo_blocks`, a folder keeps its own."""

    catalog: Catalog
    folder: Path | None
    shards: int
    placement: Placement
    undo_blocks: int | None


class Running(NamedTuple):
    engine: Engine
    coordinator: Coordinator


def is_dask_client(value: object) -> bool:
    distributed = sys.modules.get("distributed")  # nobody has a client without having imported it
    if distributed is None or not isinstance(value, distributed.Client):
        return False
    if not value.asynchronous:
        raise InputError("the Dask client must be asynchronous. Use `await Client(..., asynchronous=True)`.")
    return True


def placement_of(placement: object) -> Placement:
    if placement == "tasks":
        return local_shards
    if placement == "processes":
        from shardstore._actors.remote.process_shards import process_shards

        return process_shards
    if is_dask_client(placement):
        from shardstore._actors.remote.dask_shards import dask_shards

        return partial(dask_shards, placement)
    raise InputError(f"placement must be 'tasks', 'processes' or a Dask Client, not {shown(placement)}.")


def assembled(
    layout: Layout,
    history: History,
    shards: Shards,
    status: Status,
    undo_blocks: int,
    epoch: str,
    recorder: Recorder | None = None,
    observe_commit: CommitObserver | None = None,
) -> Running:
    queue = BlockQueue(history, WindowTurns(layout.catalog.stores, layout.resized), undo_blocks, epoch)
    coordinator = Coordinator(layout, queue, history, status, shards, recorder, observe_commit)
    return Running(Engine(layout, queue, status, coordinator, shards.reads), coordinator)


@asynccontextmanager
async def running(options: Options, observe_commit: CommitObserver | None = None) -> AsyncIterator[Running]:
    status, epoch = Status(), new_epoch()
    opening = _in_memory if options.folder is None else _in_folder
    async with AsyncExitStack() as stack:
        database = await opening(stack, options, status, epoch, observe_commit)
        try:
            yield database
            await database.engine.finish()
        except BaseException:
            status.stop()
            raise


async def _started_shards(
    stack: AsyncExitStack, options: Options, schemas: list[Schema], status: Status
) -> Shards:
    shards = await stack.enter_async_context(options.placement(schemas, options.shards, status))
    stack.callback(status.stop)  # before the shards end, so that their end is no failure
    return shards


async def _in_memory(
    stack: AsyncExitStack, options: Options, status: Status, epoch: str, observe_commit: CommitObserver | None
) -> Running:
    layout = Layout(options.catalog, schemas_of(options.catalog.stores), options.shards, {})
    shards = await _started_shards(stack, options, layout.schemas, status)
    history = History(Chain(), 0, position_text(epoch, 0))
    undo_blocks = DEFAULT_UNDO_BLOCKS if options.undo_blocks is None else options.undo_blocks
    return assembled(layout, history, shards, status, undo_blocks, epoch, None, observe_commit)


async def _in_folder(
    stack: AsyncExitStack, options: Options, status: Status, epoch: str, observe_commit: CommitObserver | None
) -> Running:
    from shardstore._actors.durable.folder import HeldFolder
    from shardstore._actors.durable.journal import Journal
    from shardstore._actors.durable.recovery import recover
    from shardstore._storage.records import Settings

    assert options.folder is not None
    depth = DEFAULT_UNDO_BLOCKS if options.undo_blocks is None else options.undo_blocks
    if_new = Settings(options.catalog, options.shards, depth)
    folder = await stack.enter_async_context(HeldFolder(options.folder, if_new, position_text(epoch, 0)))
    found = folder.reader.settings
    catalog = options.catalog.with_shapes_of(found.catalog)
    schemas = schemas_of(catalog.stores)
    shards = await _started_shards(stack, options, schemas, status)
    recovered = await recover(catalog, shards, status, folder.disk, folder.reader)
    history = recovered.history
    settings = found.reopened(catalog, options.shards, options.undo_blocks, history.seq)
    _warn_of_resized_windows(settings.resized(), history)
    shards.publish(history.seq, history.trim(settings.undo_blocks))
    writer = await folder.start_writing(settings, recovered.groups)
    journal = Journal(folder, writer, settings, recovered.weight, status, schemas, epoch)
    layout = Layout(catalog, schemas, options.shards, settings.resized())
    database = assembled(
        layout, history, shards, status, settings.undo_blocks, epoch, journal, observe_commit
    )
    database.coordinator.notes = dict(settings.notes)
    await stack.enter_async_context(journal.writing(database.coordinator))
    return database


def _warn_of_resized_windows(resized: Resized, history: History) -> None:
    for store, by_segment in resized.items():
        for segment, since in by_segment.items():
            if history.chain.head is not None and history.chain.head.seq <= since:
                remedy = "To keep them, open the folder with the earlier seconds before any block is applied."
                logger("shardstore").warning(
                    "a window's seconds changed, so the next block drops all its periods",
                    store=store,
                    window=segment,
                    remedy=remedy,
                )
