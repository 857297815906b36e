"""Puts a database together from its shards, coordinator and journal, and takes it apart again."""

import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from shardstore._actors.coordinator import CommitObserver, Coordinator, Recorder
from shardstore._actors.engine import Engine, Layout
from shardstore._actors.interfaces import Shards
from shardstore._actors.kept_reads import KeptReads
from shardstore._actors.local_shards import local_shards
from shardstore._actors.status import Status
from shardstore._core.blocks.chain import Chain
from shardstore._core.blocks.history import History
from shardstore._core.blocks.queue import BlockQueue
from shardstore._core.blocks.turns import Resized, WindowTurns
from shardstore._core.kept.archive import Archive
from shardstore._core.schema import Schema, schemas_of
from shardstore._model.catalog import Catalog
from shardstore._model.checks import shown
from shardstore._model.position import new_epoch, position_text
from shardstore._system.log import logger
from shardstore._system.memory import default_memory_bytes
from shardstore.errors import InputError

if TYPE_CHECKING:
    from shardstore._actors.durable.backing import BackedShards, Backing

DEFAULT_UNDO_BLOCKS = 128

Placement = Callable[[list[Schema], int, Status, "Backing | None"], AbstractAsyncContextManager[Shards]]


class Options(NamedTuple):
    """Without `undo_blocks`, a folder keeps its own."""

    catalog: Catalog
    folder: Path | None
    shards: int
    placement: Placement
    undo_blocks: int | None
    memory_bytes: int | None = None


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
        return _shards_here
    if placement == "processes":
        from shardstore._actors.remote.process_shards import process_shards

        return process_shards
    if is_dask_client(placement):
        from shardstore._actors.remote.dask_shards import dask_shards

        return partial(dask_shards, placement)
    raise InputError(f"placement must be 'tasks', 'processes' or a Dask Client, not {shown(placement)}.")


def _shards_here(
    schemas: list[Schema], count: int, status: Status, backing: "Backing | None"
) -> AbstractAsyncContextManager[Shards]:
    if backing is None:
        return local_shards(schemas, count, status)
    from shardstore._actors.durable.backed_shards import backed_shards

    return backed_shards(schemas, count, status, backing)


def _assembled(
    layout: Layout,
    history: History,
    shards: Shards,
    backing: "Backing | None",
    status: Status,
    undo_blocks: int,
    epoch: str,
    recorder: Recorder | None = None,
    observe_commit: CommitObserver | None = None,
) -> Running:
    queue = BlockQueue(
        history, WindowTurns(layout.catalog.stores, layout.resized, layout.closed_floors), undo_blocks, epoch
    )
    reads = KeptReads(shards.reads, layout.schemas, backing)
    coordinator = Coordinator(layout, queue, history, status, shards, reads, recorder, observe_commit)
    return Running(Engine(layout, queue, status, coordinator, reads), coordinator)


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
    stack: AsyncExitStack, options: Options, schemas: list[Schema], status: Status, backing: "Backing | None"
) -> Shards:
    shards = await stack.enter_async_context(options.placement(schemas, options.shards, status, backing))
    stack.callback(status.stop)  # before the shards end, so that their end is no failure
    return shards


async def _in_memory(
    stack: AsyncExitStack, options: Options, status: Status, epoch: str, observe_commit: CommitObserver | None
) -> Running:
    layout = Layout(
        options.catalog, schemas_of(options.catalog.stores), options.shards, {}, {}, options.memory_bytes
    )
    shards = await _started_shards(stack, options, layout.schemas, status, None)
    history = History(Chain(), 0, position_text(epoch, 0), Archive(layout.schemas, {}, -1, {}))
    undo_blocks = DEFAULT_UNDO_BLOCKS if options.undo_blocks is None else options.undo_blocks
    return _assembled(layout, history, shards, None, status, undo_blocks, epoch, None, observe_commit)


async def _in_folder(
    stack: AsyncExitStack, options: Options, status: Status, epoch: str, observe_commit: CommitObserver | None
) -> Running:
    from shardstore._actors.durable.backing import Backing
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
    budget = default_memory_bytes() if options.memory_bytes is None else options.memory_bytes
    backing = Backing(folder.base, folder.call, [folder.mark.counts[one.name] for one in schemas], budget)
    shards = cast("BackedShards", await _started_shards(stack, options, schemas, status, backing))
    recovered = await recover(catalog, shards, status, folder, budget)
    history = recovered.history
    latest = -1 if history.chain.head is None else history.chain.head.latest
    settings = found.reopened(catalog, options.shards, options.undo_blocks, history.seq, latest)
    _warn_of_resized_windows(settings.resized(), history)
    _warn_of_what_is_no_longer_kept(found.catalog, catalog)
    _warn_of_windows_closed_before(found.catalog, catalog, history)
    history.archive.keep(settings.keeping)
    shards.publish(history.seq, history.trim(settings.undo_blocks))
    writer = await folder.start_writing(settings, recovered.groups)
    journal = Journal(folder, writer, settings, recovered.weight, shards, status, schemas, epoch)
    layout = Layout(catalog, schemas, options.shards, settings.resized(), settings.closed_floors(), budget)
    database = _assembled(
        layout, history, shards, backing, status, settings.undo_blocks, epoch, journal, observe_commit
    )
    database.coordinator.notes = dict(settings.notes)
    await stack.enter_async_context(journal.writing(database.coordinator))
    return database


def _warn_of_what_is_no_longer_kept(before: Catalog, now: Catalog) -> None:
    for store in now.stores:
        earlier = before.stores[before.index(store.name)]
        for option in ("keep_closed", "keep_history"):
            if getattr(earlier, option) and not getattr(store, option):
                logger("shardstore").warning(
                    f"{option} was turned off, so the next block leaves a gap in what the store has kept",
                    store=store.name,
                    remedy=f"To keep it whole, open the folder with {option} before any block is applied.",
                )


def _warn_of_windows_closed_before(before: Catalog, now: Catalog, history: History) -> None:
    for store in now.stores if history.chain.head is not None else ():
        if store.keep_closed and store.windows and not before.stores[before.index(store.name)].keep_closed:
            logger("shardstore").warning(
                "keep_closed starts now, so the folder, its entities and new sinks lack any window that has "
                "closed already",
                store=store.name,
                remedy="To get those, change the store's version= and run with --rebuild.",
            )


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
