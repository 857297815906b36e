"""The placement that keeps the shards in this process.

Nothing else runs while a message is sent, so they are always idle, and take it at once. That needs no
mailbox and no turn of the event loop, and their changes come out in order, with nothing to merge.
"""

import itertools
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial

from shardstore._actors.interfaces import Listener, Shards, view_closed
from shardstore._actors.paging import paged
from shardstore._actors.status import Status, shard_lost
from shardstore._core.blocks.jobs import BlockJob, UndoJob
from shardstore._core.schema import Schema
from shardstore._core.shards import ledger
from shardstore._core.shards.group import PUBLISHED, ShardGroup
from shardstore._core.shards.ranges import Entries, KeyRange, Page
from shardstore._core.structures import Batch, Changes, Counts, WriteFailed
from shardstore.errors import StateError, UnavailableError


@asynccontextmanager
async def local_shards(schemas: list[Schema], count: int, status: Status) -> AsyncIterator[Shards]:
    yield LocalShards(ShardGroup(schemas, count), count, status)


class LocalShards:
    def __init__(self, group: ShardGroup, count: int, status: Status) -> None:
        self.group = group
        self.reads = LocalReads(self.group, status)
        self.publish = self.group.publish
        self._count = count
        self._status = status
        self._rolled_back = [[Counts()] * count for _ in group.maps]  # the maps count those writes too

    def _apply(self, job: BlockJob, store: int, batch: Batch, listener: Listener) -> Changes | None:
        try:
            changes = self.group.apply(job.seq, store, batch, job.drops.get(store))
            if changes.growth <= 0 or self._fits(job, store, batch.schema, listener):
                job.applied[store] = changes
                return changes
        except WriteFailed as failure:
            listener.refused(job, ledger.write_refused(job.link.number, batch.schema, failure))
        except BaseException as error:
            self._lose(error)
        return None

    seal = _apply

    def commit(self, job: BlockJob, unsealed: list[int], listener: Listener) -> None:
        try:
            for store in unsealed:
                if self._apply(job, store, job.batches[store], listener) is None:
                    return
            listener.applied(job)
        except BaseException as error:
            self._lose(error)

    def undo(self, job: UndoJob, listener: Listener) -> None:
        try:
            self.group.undo(job.seq, [link.seq for link in job.undone])
            listener.applied(job)
        except BaseException as error:
            self._lose(error)

    def roll_back(self, job: BlockJob) -> None:
        try:
            for store, changes in self.group.roll_back(job.seq):
                writes = ledger.only_writes(changes.counts())
                self._rolled_back[store] = ledger.combined(self._rolled_back[store], writes)
        except BaseException as error:
            self._lose(error)

    def counts(self) -> list[list[Counts]]:
        return [
            ledger.combined(self.group.published_counts(store), rolled_back, -1)
            for store, rolled_back in enumerate(self._rolled_back)
        ]

    def mailbox_depths(self) -> list[int]:
        return [0] * self._count

    def lend_memory(self, size: int) -> None:
        """Without a folder, no key can leave."""

    def _fits(self, job: BlockJob, store: int, schema: Schema, listener: Listener) -> bool:
        size = self.group.maps[store].size
        if schema.max_bytes is None or size <= schema.max_bytes:
            return True
        listener.refused(job, ledger.size_refused(job.link.number, schema, size, [self._largest(store)]))
        return False

    def _largest(self, store: int) -> ledger.Largest:
        return self.group.largest(store)

    def _lose(self, error: BaseException) -> None:
        """The maps may be half changed, so nothing more may be read from them."""
        if isinstance(error, StateError | UnavailableError):  # the base's
            self._status.stop(error)
        self._status.stop(shard_lost(f"a shard failed ({error!r})", error))
        if not isinstance(error, Exception):
            raise error


class LocalReads:
    def __init__(self, group: ShardGroup, status: Status) -> None:
        self.lookup = group.lookup
        self.unpin = group.unpin
        self._group = group
        self._status = status
        self._pin_numbers = itertools.count(1)

    async def make_room(self) -> None:
        """There is no mailbox to fill."""

    def pin(self, later_blocks: list[int], only_store: int | None = None) -> int:
        number = next(self._pin_numbers)
        self._group.pin(number, only_store, later_blocks)
        return number

    async def read(self, pin: int, store: int, keys: list[str]) -> list[object]:
        self._check(pin)
        return self._group.read(pin, store, keys)

    async def pages(self, pin: int, store: int, wanted: KeyRange) -> AsyncGenerator[Entries]:
        self._check(pin)
        pinned = self.pin([], store) if pin == PUBLISHED else pin
        try:
            async with aclosing(paged([partial(self._page, pinned, store)], wanted)) as pages:
                async for entries in pages:
                    yield entries
        finally:
            if pinned != pin:
                self.unpin(pinned)

    async def _page(self, pin: int, store: int, wanted: KeyRange, count: int) -> Page:
        self._check(pin)
        return self._group.page(pin, store, wanted, count)

    def _check(self, pin: int) -> None:
        self._status.check()
        if pin > 0 and pin not in self._group.pins:
            raise view_closed()
