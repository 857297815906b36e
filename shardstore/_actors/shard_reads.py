"""The coordinator's reads: point reads, pins and merged scans."""

import asyncio
import itertools
from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

from shardstore._actors.engine import Entries, KeyRange
from shardstore._actors.mailbox import Mailbox, Message
from shardstore._actors.scan_merge import ShardRun, merge_ready
from shardstore._actors.sequencer import Sequencer
from shardstore._core import shard as messages
from shardstore._core.key_index import prefix_end
from shardstore._core.read_cache import UNKNOWN, ReadCache
from shardstore._core.routing import shard_of
from shardstore._core.shard import PUBLISHED
from shardstore._core.spread import places_by_shard
from shardstore.errors import HistoryError

READS_IN_FLIGHT_MAX = 256
_FIRST_PAGE_KEYS = 128  # many scans stop early
_PAGE_KEYS = 2048


def view_closed() -> HistoryError:
    return HistoryError("the view is closed. Read inside its `async with`.")


class ShardReads:
    def __init__(self, owner: Sequencer, mailboxes: list[Mailbox]) -> None:
        self.caches = [ReadCache() for _ in owner.schemas]
        self._owner = owner
        self._mailboxes = mailboxes
        self._pins: dict[int, list[int]] = {}
        self._pin_numbers = itertools.count(1)
        self._room = asyncio.Semaphore(READS_IN_FLIGHT_MAX)
        self._unanswered: set[asyncio.Future[Any]] = set()

    def abandon(self) -> None:
        """The database has stopped."""
        for future in self._unanswered:
            if not future.done():
                future.set_result(None)

    async def ask(self, requests: dict[int, Message]) -> list[Any]:
        """Send each shard its message at once, and wait for all the replies."""
        self._owner.check_running()
        futures = [self._request(shard, message) for shard, message in requests.items()]
        replies = [await future for future in futures]
        self._owner.check_running()
        return replies

    async def get_many(self, pin: int, store: int, keys: list[str]) -> list[object]:
        owner = self._owner
        if owner.gate.shards:
            self._check_pin(pin)
            return owner.gate.get_many(pin, store, owner.schemas[store].seed, keys)
        async with self._room:
            self._check_pin(pin)
            if pin != PUBLISHED:
                return await self._get_remote(pin, store, keys)
            cache, published = self.caches[store], owner.gate.published
            values = [cache.get(key) for key in keys]
            missing = [at for at, value in enumerate(values) if value is UNKNOWN]
            if missing:
                fetched = await self._get_remote(pin, store, [keys[at] for at in missing])
                for at, value in zip(missing, fetched, strict=True):
                    values[at] = value
                    if published == owner.gate.published:
                        cache.put(keys[at], value)
            return values

    async def wait_for_room(self) -> None:
        """Pins get no reply to wait for, so a loop that only makes them is held back here."""
        for mailbox in self._mailboxes:
            if mailbox.shard is None and mailbox.depth > READS_IN_FLIGHT_MAX:
                async with self._room:
                    await self.ask({mailbox.number: (messages.FORGET, [], 0)})

    def pin(self, later_blocks: list[int], store: int | None = None, shards: list[int] | None = None) -> int:
        number = next(self._pin_numbers)
        self._pins[number] = list(range(len(self._mailboxes))) if shards is None else shards
        for shard in self._pins[number]:
            self._tell(shard, (messages.PIN, number, store, later_blocks, self._owner.gate.published))
        return number

    def unpin(self, number: int) -> None:
        for shard in self._pins.pop(number, ()):
            self._tell(shard, (messages.UNPIN, number))

    async def page(self, shard: int, pin: int, store: int, wanted: KeyRange, count: int) -> Any:
        """One shard's keys, their values, and where to go on."""
        message = (messages.PAGE, pin, store, wanted.start, wanted.stop, wanted.reverse, count)
        local = self._mailboxes[shard].shard
        if local is not None:
            self._owner.check_running()
            self._check_pin(pin)
            return local.handle(message)
        async with self._room:
            self._check_pin(pin)
            return (await self.ask({shard: message}))[0]

    async def pages(self, pin: int, store: int, wanted: KeyRange) -> AsyncGenerator[Entries]:
        self._owner.check_running()
        self._check_pin(pin)
        shards = self._shards_holding(store, wanted)
        own_pin = self.pin([], store, shards) if pin == PUBLISHED else None
        runs = [ShardRun(shard, wanted) for shard in shards]
        left = wanted.limit
        size = _FIRST_PAGE_KEYS
        try:
            while runs and left != 0:
                count = size if left is None else min(size, left)
                for run in runs:
                    if not run.keys and run.rest is not None:
                        run.fill(*await self.page(run.shard, own_pin or pin, store, run.rest, count))
                keys, values = merge_ready(runs, wanted.reverse)
                runs = [run for run in runs if run.keys or run.rest is not None]
                if left is not None:
                    keys, values = keys[:left], values[:left]
                    left -= len(keys)
                yield keys, values
                size = min(size * 2, _PAGE_KEYS)
                if self._owner.gate.must_yield(len(keys) + 1 if keys else count):
                    await asyncio.sleep(0)
        finally:
            if own_pin is not None:
                self.unpin(own_pin)

    def _shards_holding(self, store: int, wanted: KeyRange) -> list[int]:
        """One shard has the whole range if it lies within one first segment."""
        segment, colon, _ = wanted.start.partition(":")
        if colon and wanted.stop is not None and wanted.stop <= (prefix_end(segment + colon) or ""):
            return [shard_of(segment, self._owner.schemas[store].seed, len(self._mailboxes))]
        return list(range(len(self._mailboxes)))

    async def _get_remote(self, pin: int, store: int, keys: list[str]) -> list[object]:
        if len(keys) > 1 and len(distinct := list(dict.fromkeys(keys))) < len(keys):
            # Or one large value, asked for many times, could fill a shard's memory with its reply.
            found = dict(zip(distinct, await self._get_remote(pin, store, distinct), strict=True))
            return [found[key] for key in keys]
        owner = self._owner
        spread = places_by_shard(keys, owner.schemas[store].seed, len(self._mailboxes))
        requests = {
            shard: (messages.READ, pin, owner.gate.published, store, [keys[at] for at in places])
            for shard, places in enumerate(spread)
            if places
        }
        values: list[object] = [None] * len(keys)
        for shard, reply in zip(requests, await self.ask(requests), strict=True):
            for at, value in zip(spread[shard], reply, strict=True):
                values[at] = value
        return values

    def _check_pin(self, pin: int) -> None:
        if pin > 0 and pin not in self._pins:
            raise view_closed()

    def _tell(self, shard: int, message: Message) -> None:
        mailbox = self._mailboxes[shard]
        if mailbox.shard is not None:
            mailbox.shard.handle(message)  # local reads bypass the mailbox, so their pins must too
        elif self._owner.stopped is None:
            mailbox.send(message)

    def _request(self, shard: int, message: Message) -> "asyncio.Future[Any]":
        future = asyncio.get_running_loop().create_future()
        self._unanswered.add(future)
        self._mailboxes[shard].send(message, partial(self._answer, future))
        return future

    def _answer(self, future: "asyncio.Future[Any]", shard: int, reply: object) -> None:
        self._unanswered.discard(future)
        if not future.done():
            future.set_result(reply)
