"""Puts a coordinator, its shards and its journal together, and takes them apart again."""

import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from shardstore._actors.coordinator import Coordinator
from shardstore._actors.mailbox import Mailbox, OnLost, task_shards
from shardstore._core.schema import Schema
from shardstore._model.checks import shown
from shardstore._model.store import Catalog
from shardstore.errors import InputError

Placement = Callable[[list[Schema], int, OnLost], AbstractAsyncContextManager[list[Mailbox]]]


def is_dask_client(value: object) -> bool:
    distributed = sys.modules.get("distributed")  # nobody has a client without having imported it
    if distributed is None or not isinstance(value, distributed.Client):
        return False
    if not value.asynchronous:
        raise InputError("the Dask client must be asynchronous. Use `await Client(..., asynchronous=True)`.")
    return True


def placement_of(placement: object) -> Placement:
    if placement == "tasks":
        return task_shards
    if placement == "processes":
        from shardstore._actors.process_shards import process_shards

        return process_shards
    if is_dask_client(placement):
        from shardstore._actors.dask_shards import dask_shards

        return partial(dask_shards, placement)
    raise InputError(f"placement must be 'tasks', 'processes' or a Dask Client, not {shown(placement)}.")


@asynccontextmanager
async def running(
    catalog: Catalog, shards: int, placement: Placement, undo_blocks: int, folder: Path | None
) -> AsyncIterator[Coordinator]:
    coordinator = Coordinator(catalog, shards, undo_blocks)
    async with AsyncExitStack() as stack:
        if folder is not None:
            from shardstore._actors.journal import Journal

            journal = await stack.enter_async_context(Journal(coordinator, folder))
        mailboxes = await stack.enter_async_context(placement(coordinator.schemas, shards, coordinator.stop))
        coordinator.attach(mailboxes)
        stack.callback(coordinator.stop)  # before the shards end, so that their end is no failure
        await coordinator.greet_shards()
        if folder is not None:
            await stack.enter_async_context(journal.recovered())
        try:
            yield coordinator
            await coordinator.finish()
        except BaseException:
            coordinator.stop()
            raise
