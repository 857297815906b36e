"""`shardstore.open`."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal

from shardstore._actors.engine import Engine
from shardstore._actors.startup import Options, placement_of, running
from shardstore._api.database import Database
from shardstore._core.shards.routing import SHARDS_MAX
from shardstore._model.catalog import Catalog
from shardstore._model.checks import shown, whole_number
from shardstore._model.store import Store
from shardstore._system.log import logger
from shardstore._system.owner import Owner, stop_after
from shardstore.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

DEFAULT_SHARDS = 4


class Opening(AbstractAsyncContextManager[Database, None]):
    def __init__(self, engine: Callable[[], AbstractAsyncContextManager[Engine]]) -> None:
        self._start_engine = engine

    async def __aenter__(self) -> Database:
        self._owner = Owner(self._start_engine())
        self._engine = await self._owner.start()
        return Database(self._engine)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._engine.before_closing()
        await stop_after(self._owner, error)


def open(
    stores: Iterable[Store[Any]],
    path: str | os.PathLike[str] | None = None,
    *,
    shards: int = DEFAULT_SHARDS,
    placement: Literal["tasks", "processes"] | Client = "tasks",
    undo_blocks: int | None = None,
    memory_bytes: int | None = None,
) -> AbstractAsyncContextManager[Database, None]:
    """Run a database for the length of an `async with`. Leaving it waits for queued blocks.

    `path` is a folder that keeps the state; without one it is in memory only. The `shards` run as tasks,
    as processes, or as actors of an asynchronous Dask client, which changes no result. The last
    `undo_blocks` blocks can be undone: by default as many as the folder was last opened with, or 128.
    Keys and values may take `memory_bytes` of memory, by default a quarter of the machine's; the rest is read
    from the folder.
    """
    options = checked_options(stores, path, shards, placement, undo_blocks, memory_bytes)
    return Opening(lambda: _running_engine(options))


def checked_options(
    stores: object,
    path: object,
    shards: object,
    placement: object,
    undo_blocks: object,
    memory_bytes: object = None,
) -> Options:
    catalog = Catalog(stores)
    count = whole_number("shards", shards, 1, SHARDS_MAX)
    depth = None if undo_blocks is None else whole_number("undo_blocks", undo_blocks, 0)
    place = placement_of(placement)
    if path is not None and (not isinstance(path, str | os.PathLike) or path == ""):
        raise InputError(f"path must name a folder, not {shown(path)}. Leave it out to stay in memory.")
    budget = None if memory_bytes is None else whole_number("memory_bytes", memory_bytes, 1)
    if path is None:
        _check_needs_no_folder(catalog, budget)
    return Options(catalog, None if path is None else Path(path).absolute(), count, place, depth, budget)


def _check_needs_no_folder(catalog: Catalog, memory_bytes: int | None) -> None:
    for store in catalog.stores:
        if store.keep_closed or store.keep_history:
            raise InputError(
                f"store {shown(store.name)} has {'keep_closed' if store.keep_closed else 'keep_history'}, "
                "which needs a folder. Give a path, or on the command line --state DIR."
            )
    if memory_bytes is not None:
        logger("shardstore").warning("memory_bytes has no effect without a path: all keys stay in memory")


@asynccontextmanager
async def _running_engine(options: Options) -> AsyncIterator[Engine]:
    async with running(options) as database:
        yield database.engine
