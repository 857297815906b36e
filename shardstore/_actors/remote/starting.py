"""Starts shards that are outside this process."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import anyio

from shardstore._actors.interfaces import Shards
from shardstore._actors.remote.mailbox import Mailbox
from shardstore._actors.remote.remote_shards import RemoteShards
from shardstore._actors.status import Status
from shardstore._core.schema import Schema
from shardstore._model.catalog import Catalog

if TYPE_CHECKING:
    from shardstore._actors.durable.backing import Backing


@asynccontextmanager
async def remote_shards(
    schemas: list[Schema], mailboxes: list[Mailbox], status: Status, backing: "Backing | None", is_here: bool
) -> AsyncIterator[Shards]:
    """`is_here` says whether they are on this machine, and so can read the folder themselves."""
    async with anyio.create_task_group() as tasks:
        for mailbox in mailboxes:
            tasks.start_soon(mailbox.watch, name=f"shardstore shard {mailbox.number}")
        catalog = Catalog(schema.store for schema in schemas).to_wire()
        if backing is None:
            shards = RemoteShards(schemas, mailboxes, status)
            await shards.reads.ask("start", {mailbox.number: (catalog,) for mailbox in mailboxes})
        else:
            from shardstore._actors.remote.remote_backed_shards import RemoteBackedShards

            shards = RemoteBackedShards(schemas, mailboxes, status)
            await shards.start(catalog, backing, is_here)
        yield shards
        tasks.cancel_scope.cancel()
