"""Shards in this process, over a base. A job that needs cold keys waits while a thread fetches them."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

import anyio

from shardstore._actors.durable.backing import Backing, Call
from shardstore._actors.interfaces import Listener, Shards
from shardstore._actors.local_shards import LocalReads, LocalShards
from shardstore._actors.paging import paged
from shardstore._actors.status import Status
from shardstore._core.blocks.jobs import BlockJob
from shardstore._core.schema import Schema
from shardstore._core.shards import ledger
from shardstore._core.shards.backed import WARMED_PAGE_KEYS, BackedGroup, Pressure
from shardstore._core.shards.cold import Needs, Shelf, Supply, fetched
from shardstore._core.shards.group import TIP
from shardstore._core.shards.ranges import Entries, KeyRange, Page
from shardstore._core.structures import Batch, Changes, Counts


@asynccontextmanager
async def backed_shards(
    schemas: list[Schema], count: int, status: Status, backing: Backing
) -> AsyncIterator[Shards]:
    shards = LocalBackedShards(schemas, count, status, backing)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(shards.fetch_forever, name="shardstore cold keys")
        yield shards
        tasks.cancel_scope.cancel()


class _Waiting(NamedTuple):
    """A seal or a commit. `needs` are by store."""

    job: BlockJob
    stores: list[int]
    listener: Listener
    is_commit: bool
    needs: dict[int, Needs]


class LocalBackedShards(LocalShards):
    """Nothing is evicted while `status.is_fetching`, so what a waiting job found in memory stays there."""

    group: BackedGroup

    def __init__(self, schemas: list[Schema], count: int, status: Status, backing: Backing) -> None:
        group = BackedGroup(schemas, count, backing.budget)
        group.start_outside(backing.counts)
        super().__init__(group, count, status)
        self._shelves: list[Shelf] = [backing.base.shelf(schema.name) for schema in schemas]
        self.reads = BackedReads(group, status, self._shelves, backing.call)
        self._call, self._budget = backing.call, backing.budget
        self._waiting: deque[_Waiting] = deque()
        self._arrival = asyncio.Event()

    def seal(self, job: BlockJob, store: int, batch: Batch, listener: Listener) -> Changes | None:
        may_wait = self.group.maps[store].outside_keys or self._status.is_fetching
        if may_wait and self._waits(job, [store], listener, False):
            return None
        return self._apply(job, store, batch, listener)

    def commit(self, job: BlockJob, unsealed: list[int], listener: Listener) -> None:
        if not self._waits(job, unsealed, listener, True):
            LocalShards.commit(self, job, unsealed, listener)

    def roll_back(self, job: BlockJob) -> None:
        while self._waiting and self._waiting[-1].job.seq >= job.seq:
            self._waiting.pop()
        super().roll_back(job)

    async def fetch_forever(self) -> None:
        status = self._status
        try:
            while True:
                await self._arrival.wait()
                while self._waiting and status.stopped is None:
                    await self._fetch_and_apply()
                self._arrival.clear()
                status.is_fetching = False
                self.tidy()
                status.progress.fire()
        except Exception as error:
            self._lose(error)

    def memory(self) -> tuple[int, int]:
        """The bytes in use, and their budget."""
        return sum(residence.memory() for residence in self.group.residences), self._budget

    def lend_memory(self, size: int) -> None:
        self.group.lend(size)

    def tidy(self) -> Pressure:
        if not self._status.is_fetching:
            self.group.tidy()
        return self.group.pressure

    def remember(self, store: int, keys: list[str], values: list[object]) -> None:
        self.group.residences[store].remember(keys, values)

    async def warm(self) -> bool:
        group = self.group
        if (next_up := group.next_to_warm()) is not None:
            (store, rest), flushes = next_up, group.flushes
            page = await self._call(self._shelves[store].page, rest, WARMED_PAGE_KEYS)
            if flushes == group.flushes:
                group.warm(store, page)
        return next_up is not None

    async def begin_flush(self, seq: int, aside: Call) -> list[list[Counts]]:
        counts = self.group.begin_flush(seq)
        await aside(self.group.sort_flushing)
        return counts

    def flushing_pages(self, pin: int, store: int) -> AsyncGenerator[Entries]:
        async def page(rest: KeyRange, count: int) -> Page:
            self._status.check()
            return self.group.flushing_page(pin, store, rest, count)

        return paged([page], KeyRange())

    def end_flush(self) -> None:
        self.group.end_flush()

    def _waits(self, job: BlockJob, stores: list[int], listener: Listener, is_commit: bool) -> bool:
        needs, maps = {}, self.group.maps
        for store in stores:
            if maps[store].outside_keys:
                own = self.group.residences[store].needs(job.batches[store], job.drops.get(store))
                if own is not None:
                    needs[store] = own
        if not needs and not self._status.is_fetching:
            return False
        self._waiting.append(_Waiting(job, stores, listener, is_commit, needs))
        self._status.is_fetching = True
        self._arrival.set()
        return True

    async def _fetch_and_apply(self) -> None:
        """For all that wait now, in one call. Any of them may be rolled back meanwhile."""
        taken = list(self._waiting)
        asked = [pair for waiting in taken for pair in waiting.needs.items()]
        for store, supply in await self._call(self._fetch, asked) if asked else ():
            self.group.residences[store].supply(supply)
        for waiting in taken:
            if self._waiting and self._waiting[0] is waiting and self._status.stopped is None:
                job, stores, listener, is_commit, _ = self._waiting.popleft()
                if is_commit:
                    LocalShards.commit(self, job, stores, listener)
                else:
                    self._apply(job, stores[0], job.batches[stores[0]], listener)
        self._status.progress.fire()

    def _fetch(self, asked: list[tuple[int, Needs]]) -> list[tuple[int, Supply]]:
        by_store: dict[int, list[Needs]] = {}
        for store, needs in asked:
            by_store.setdefault(store, []).append(needs)
        return [(store, fetched(self._shelves[store], Needs.joined(own))) for store, own in by_store.items()]

    def _largest(self, store: int) -> ledger.Largest:
        return self.group.largest_over(store, self._shelves[store])


class BackedReads(LocalReads):
    _group: BackedGroup

    def __init__(self, group: BackedGroup, status: Status, shelves: list[Shelf], call: Call) -> None:
        super().__init__(group, status)
        self._shelves = shelves
        self._call = call

    async def read(self, pin: int, store: int, keys: list[str]) -> list[object]:
        """Memory is read first. No change made after that can reach the base before this call does."""
        group, status = self._group, self._status
        while pin == TIP and status.is_fetching and status.stopped is None:
            await status.progress.wait()
        values = await super().read(pin, store, keys)
        residence, flushes = group.residences[store], group.flushes
        if residence.maps.outside_keys and (places := residence.cold(keys, values)):
            cold = list(dict.fromkeys([keys[at] for at in places]))
            found = await self._call(self._shelves[store].get_many, cold)
            if flushes == group.flushes:
                residence.remember(cold, found)
                if not status.is_fetching:
                    group.tidy()
            by_key = dict(zip(cold, found, strict=True))
            for at in places:
                values[at] = by_key[keys[at]]
        return values

    async def _page(self, pin: int, store: int, wanted: KeyRange, count: int) -> Page:
        group = self._group
        self._check(pin)
        while group.maps[store].outside_keys:
            flushes = group.flushes
            cold = await self._call(self._shelves[store].page, wanted, count)
            self._check(pin)
            if flushes == group.flushes:
                return group.page_over(pin, store, wanted, count, cold)
        return group.page(pin, store, wanted, count)
