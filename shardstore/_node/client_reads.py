"""A client's reads."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import Any

from shardstore._actors.interfaces import Pin, Versions
from shardstore._actors.remote.cached_reads import CachedReads
from shardstore._actors.status import Status
from shardstore._core.shards.group import PUBLISHED, TIP, Lookup, nowhere
from shardstore._core.shards.ranges import Entries, KeyRange
from shardstore._model.clock import Clock
from shardstore._model.values.limits import KEY_BYTES_MAX
from shardstore._node import protocol
from shardstore._node.channel import Channel

_KEY_CHARACTERS_PER_GET = protocol.READ_FRAME_BYTES_MAX // 8


class ClientReads:
    def __init__(self, channel: Channel, status: Status, stores: int, hurry: Callable[[], None]) -> None:
        self.at_tip = CachedReads(stores)
        self._channel = channel
        self._status = status
        self._hurry = hurry
        self._room = asyncio.Semaphore(protocol.READS_IN_FLIGHT_MAX - 1)  # so no subscribe is held up

    async def ask(self, *request: object, if_unwanted: Callable[[Any], None] | None = None) -> Any:
        """A cancelled request counts until the node has answered it. `if_unwanted` then gets the result."""
        await self._room.acquire()
        try:
            self._status.check()
            reply = self._channel.ask(*request)
        except BaseException:
            self._room.release()
            raise
        reply.add_done_callback(lambda _: self._room.release())
        try:
            return await asyncio.shield(reply)
        except asyncio.CancelledError:
            if if_unwanted is not None:
                reply.add_done_callback(lambda _: reply.exception() or if_unwanted(reply.result()))
            raise

    def lookup(self, pin: int, store: int) -> Lookup:
        return partial(self.at_tip.get, store) if pin == TIP else nowhere

    async def read(self, pin: int, store: int, keys: list[str], closed: bool = False) -> list[object]:
        if pin != TIP:
            return await self._fetch(pin, store, keys, "get_closed" if closed else "get")
        while self.at_tip.unsettled and self._status.stopped is None:
            self._hurry()  # the node answers a block only once it is synced
            await self._status.progress.wait()
        self._status.check()
        return await self.at_tip.read(store, keys, partial(self._fetch, TIP, store))

    async def pin(self, block: int | None) -> Pin:
        number, clock, position = await self.ask("view", block, if_unwanted=self._end_view)
        return Pin(number, protocol.optional_clock(clock), position)

    def unpin(self, pin: int) -> None:
        self._channel.tell("end", pin)

    async def pages(
        self, pin: int, store: int, wanted: KeyRange, closed: bool = False
    ) -> AsyncGenerator[Entries]:
        # A bound longer than any key orders keys as its first characters do.
        start, stop = wanted.start[: KEY_BYTES_MAX + 1], wanted.stop and wanted.stop[: KEY_BYTES_MAX + 1]
        request = ("scan_closed" if closed else "scan", pin, store, start, stop, wanted.reverse, wanted.limit)
        keys, values, scan = await self.ask(*request, if_unwanted=self._end_scan)
        try:
            yield keys, values
            while scan:
                keys, values, scan = await self.ask("page", scan)
                yield keys, values
        finally:
            if scan:
                self.unpin(scan)

    async def closing_blocks(self, pin: int, store: int, keys: list[str]) -> list[Any]:
        return await self._fetch(pin, store, keys, "closing_blocks")

    async def versions(self, pin: int, store: int, key: str, start: int | None, stop: int | None) -> Versions:
        key = key if len(key) <= KEY_BYTES_MAX else ""  # neither can have been present
        clocks, values, rest = await self.ask("versions", pin, store, key, start, stop)
        return Versions([Clock(*clock) for clock in clocks], values, rest)

    def _end_view(self, reply: Any) -> None:
        handle, _, _ = reply
        self.unpin(handle)

    def _end_scan(self, reply: Any) -> None:
        _, _, handle = reply
        self.unpin(handle)

    async def _fetch(self, pin: int, store: int, keys: list[str], verb: str = "get") -> list[object]:
        keys = [key if len(key) <= KEY_BYTES_MAX else "" for key in keys]  # neither can be present
        values: list[object] = []
        count = protocol.GET_KEYS_MAX
        while len(values) < len(keys):
            asked = _fitting(keys[len(values) : len(values) + count])
            request = ("tip",) if pin == TIP else (verb, pin)
            got = await self.ask(*request, store, asked)
            if pin == PUBLISHED and len(got) < len(keys):
                return await self._fetch_pinned(store, keys)
            values += got
            count = min(2 * len(got), protocol.GET_KEYS_MAX)
        return values

    async def _fetch_pinned(self, store: int, keys: list[str]) -> list[object]:
        """Too much for one reply, and yet it must all be of one block."""
        pin = await self.pin(None)
        try:
            return await self._fetch(pin.number, store, keys)
        finally:
            self.unpin(pin.number)


def _fitting(keys: list[str]) -> list[str]:
    characters = 0
    for count, key in enumerate(keys):
        characters += len(key) + 1
        if characters > _KEY_CHARACTERS_PER_GET:
            return keys[:count]
    return keys
