"""Reads of remote shards: point reads, pins and merged scans."""

import asyncio
import itertools
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any

from shardstore._actors.interfaces import view_closed
from shardstore._actors.paging import paged
from shardstore._actors.remote.cached_reads import CachedReads
from shardstore._actors.remote.mailbox import Mailbox
from shardstore._actors.status import Status
from shardstore._core.schema import Schema
from shardstore._core.shards.group import PUBLISHED, TIP, Lookup, nowhere
from shardstore._core.shards.ranges import Entries, KeyRange, Page, prefix_end
from shardstore._core.shards.routing import shard_of
from shardstore._core.shards.spread import places_by_shard

READS_IN_FLIGHT_MAX = 256


class RemoteReads:
    def __init__(self, schemas: list[Schema], mailboxes: list[Mailbox], status: Status) -> None:
        self.at_head = CachedReads(len(schemas))
        self.at_tip = CachedReads(len(schemas))
        self._schemas = schemas
        self._mailboxes = mailboxes
        self._status = status
        self._pins: dict[int, list[int]] = {}
        self._pin_numbers = itertools.count(1)
        self._room = asyncio.Semaphore(READS_IN_FLIGHT_MAX)
        self._unanswered: set[asyncio.Future[Any]] = set()
        status.on_stop(self._abandon)

    async def ask(self, method: str, arguments: dict[int, tuple[object, ...]]) -> list[Any]:
        """Sends each shard its message at once, and waits for all the replies."""
        self._status.check()
        futures = []
        for shard, own in arguments.items():
            futures.append(future := asyncio.get_running_loop().create_future())
            self._unanswered.add(future)
            self._mailboxes[shard].send(partial(self._answer, future), method, *own)
        replies = [await future for future in futures]
        self._status.check()
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    def lookup(self, pin: int, store: int) -> Lookup:
        return nowhere if pin > 0 else partial((self.at_tip if pin == TIP else self.at_head).get, store)

    async def read(self, pin: int, store: int, keys: list[str]) -> list[object]:
        async with self._room:
            while pin == TIP and self.at_tip.unsettled and self._status.stopped is None:
                await self._status.progress.wait()
            self._check(pin)
            if pin > 0:
                return await self._fetch(pin, store, keys)
            cached = self.at_tip if pin == TIP else self.at_head
            return await cached.read(store, keys, partial(self._fetch, pin, store))

    async def make_room(self) -> None:
        for mailbox in self._mailboxes:
            if mailbox.depth > READS_IN_FLIGHT_MAX:
                async with self._room:
                    await self.ask("ping", {mailbox.number: ()})

    def pin(self, later_blocks: list[int], store: int | None = None, shards: list[int] | None = None) -> int:
        number = next(self._pin_numbers)
        self._pins[number] = list(range(len(self._mailboxes))) if shards is None else shards
        for shard in self._pins[number]:
            self._mailboxes[shard].send(None, "pin", number, store, later_blocks)
        return number

    def unpin(self, pin: int) -> None:
        for shard in self._pins.pop(pin, ()):
            self._mailboxes[shard].send(None, "unpin", pin)

    async def pages(self, pin: int, store: int, wanted: KeyRange) -> AsyncGenerator[Entries]:
        self._check(pin)
        shards = self._shards_holding(store, wanted)
        pinned = self.pin([], store, shards) if pin == PUBLISHED else pin
        try:
            async with aclosing(
                paged([partial(self._page, one, pinned, store) for one in shards], wanted)
            ) as pages:
                async for entries in pages:
                    yield entries
        finally:
            if pinned != pin:
                self.unpin(pinned)

    async def _page(self, shard: int, pin: int, store: int, wanted: KeyRange, count: int) -> Page:
        async with self._room:
            self._check(pin)
            ((keys, values, rest),) = await self.ask("page", {shard: (pin, store, wanted, count)})
        return Page(keys, values, rest and KeyRange(*rest))

    def _shards_holding(self, store: int, wanted: KeyRange) -> list[int]:
        """One shard has the whole range if it lies within one first segment."""
        segment, colon, _ = wanted.start.partition(":")
        if colon and wanted.stop is not None and wanted.stop <= (prefix_end(segment + colon) or ""):
            return [shard_of(segment, self._schemas[store].seed, len(self._mailboxes))]
        return list(range(len(self._mailboxes)))

    async def _fetch(self, pin: int, store: int, keys: list[str]) -> list[object]:
        # Each key once, or one large value that is asked for many times could fill a shard's memory.
        distinct = list(dict.fromkeys(keys))
        spread = places_by_shard(distinct, self._schemas[store].seed, len(self._mailboxes))
        asked = {shard: [distinct[at] for at in places] for shard, places in spread.items()}
        replies = await self.ask("read", {shard: (pin, store, own) for shard, own in asked.items()})
        found = dict(zip(itertools.chain(*asked.values()), itertools.chain(*replies), strict=True))
        return [found[key] for key in keys]

    def _check(self, pin: int) -> None:
        self._status.check()
        if pin > 0 and pin not in self._pins:
            raise view_closed()

    def _answer(self, future: "asyncio.Future[Any]", shard: int, reply: object) -> None:
        self._unanswered.discard(future)
        if not future.done():
            future.set_result(reply)

    def _abandon(self, error: Exception) -> None:
        for future in list(self._unanswered):
            self._answer(future, -1, None)
