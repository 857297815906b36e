"""`shardstore.open`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal

from shardstore._actors.engine import Engine
from shardstore._actors.owner import Owner
from shardstore._actors.startup import placement_of, running
from shardstore._api.database import Database
from shardstore._core.routing import SHARDS_MAX
from shardstore._model.checks import shown, whole_number
from shardstore._model.store import Catalog, Store
from shardstore.errors import InputError, ShardstoreError

if TYPE_CHECKING:
    from distributed import Client

DEFAULT_SHARDS = 4
DEFAULT_UNDO_BLOCKS = 128


class Opening(AbstractAsyncContextManager[Database, None]):
    def __init__(self, engine: Callable[[], AbstractAsyncContextManager[Engine]]) -> None:
        self._engine = engine

    async def __aenter__(self) -> Database:
        self._owner = Owner(self._engine())
        return Database(await self._owner.start())

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            await self._owner.stop()
        except ShardstoreError as late:
            if error is None:
                raise
            if late is not error:  # the caller's exception comes out as itself
                error.add_note(f"While closing the database: {late}")


def open(
    stores: Iterable[Store[Any]],
    path: str | os.PathLike[str] | None = None,
    *,
    shards: int = DEFAULT_SHARDS,
    placement: Literal["tasks", "processes"] | Client = "tasks",
    undo_blocks: int = DEFAULT_UNDO_BLOCKS,
) -> AbstractAsyncContextManager[Database, None]:
    """Run a database for the length of an `async with`. Leaving it waits for queued blocks.

    `path` is a folder that keeps the state; without one it is in memory only. The `shards` run as tasks,
    as processes, or as actors of an asynchronous Dask client, which changes no result. The last
    `undo_blocks` blocks can be undone.
    """
    catalog = Catalog(stores)
    count = whole_number("shards", shards, 1, SHARDS_MAX)
    depth = whole_number("undo_blocks", undo_blocks, 0)
    place = placement_of(placement)
    if path is not None and (not isinstance(path, str | os.PathLike) or path == ""):
        raise InputError(f"path must name a folder, not {shown(path)}. Leave it out to stay in memory.")
    folder = None if path is None else Path(path).absolute()
    return Opening(lambda: running(catalog, count, place, depth, folder))
