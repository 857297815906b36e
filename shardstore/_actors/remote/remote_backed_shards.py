"""Remote shards over a base. Processes read it themselves; Dask shards are given their whole share."""

from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

from shardstore._actors.durable.backing import Backing, Call
from shardstore._actors.paging import paged
from shardstore._actors.remote.remote_shards import RemoteShards
from shardstore._core.shards.backed import WARMED_PAGE_KEYS, Pressure
from shardstore._core.shards.ranges import Entries, KeyRange, Page
from shardstore._core.shards.spread import places_by_shard
from shardstore._core.structures import Counts


class RemoteBackedShards(RemoteShards):
    async def start(self, catalog: object, backing: Backing, is_here: bool) -> None:
        base, count = backing.base, len(self._mailboxes)
        self.start_with(backing.counts)
        self._budget = backing.budget if is_here else None
        if is_here:
            common = (catalog, bytes(base.path), dict(base.ids), backing.budget // count, count)
            shares = {
                shard: (*common, shard, [own[shard] for own in backing.counts]) for shard in range(count)
            }
            await self.reads.ask("start_over_base", dict(shares))
            return
        await self._ask_each("start_whole", catalog)
        for schema in self._schemas:
            rest: KeyRange | None = KeyRange()
            while rest is not None:
                keys, values, rest = await backing.call(base.shelf(schema.name).page, rest, WARMED_PAGE_KEYS)
                await self.reads.ask("load", self._shares(schema.index, keys, values))

    def tidy(self) -> Pressure:
        """Each shard does that by itself."""
        each = [Pressure(*mailbox.pressure) for mailbox in self._mailboxes]
        return Pressure(
            list({store for own in each for store in own.cold_stores}), any(own.is_short for own in each)
        )

    def memory(self) -> tuple[int | None, int | None]:
        """The bytes in use, as of each shard's last reply, and their budget."""
        used = sum(Pressure(*mailbox.pressure).used_bytes for mailbox in self._mailboxes)
        return None if self._budget is None else used, self._budget

    def lend_memory(self, size: int) -> None:
        self._tell_all("lend", size // len(self._mailboxes))

    def remember(self, store: int, keys: list[str], values: list[object]) -> None:
        for shard, share in self._shares(store, keys, values).items():
            self._mailboxes[shard].send(None, "remember", *share)

    async def warm(self) -> bool:
        return any(await self._ask_each("warm"))

    async def begin_flush(self, seq: int, aside: Call) -> list[list[Counts]]:
        by_shard = await self._ask_each("begin_flush", seq)
        return [[Counts(*own[store]) for own in by_shard] for store in range(len(self._schemas))]

    def flushing_pages(self, pin: int, store: int) -> AsyncGenerator[Entries]:
        shards = range(len(self._mailboxes))
        return paged([partial(self._flushing_page, shard, pin, store) for shard in shards], KeyRange())

    def end_flush(self) -> None:
        self._tell_all("end_flush")
        for mailbox in self._mailboxes:
            mailbox.pressure = Pressure(*mailbox.pressure)._replace(is_short=False)

    def _shares(self, store: int, keys: list[str], values: list[object]) -> dict[int, tuple[object, ...]]:
        spread = places_by_shard(keys, self._schemas[store].seed, len(self._mailboxes))
        return {
            shard: (store, [keys[at] for at in places], [values[at] for at in places])
            for shard, places in spread.items()
        }

    async def _flushing_page(self, shard: int, pin: int, store: int, wanted: KeyRange, count: int) -> Page:
        ((keys, values, rest),) = await self.reads.ask("flushing_page", {shard: (pin, store, wanted, count)})
        return Page(keys, values, rest and KeyRange(*rest))

    async def _ask_each(self, method: str, *arguments: object) -> list[Any]:
        return await self.reads.ask(method, dict.fromkeys(range(len(self._mailboxes)), arguments))
