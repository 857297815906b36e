"""A client's subscription."""

import asyncio
from collections import deque
from contextlib import suppress
from typing import Any

from shardstore._core.blocks.jobs import Event
from shardstore._core.schema import Schema
from shardstore._core.wire.lists import ListReceiver
from shardstore._model.values.codec import unpack
from shardstore._node import protocol
from shardstore._node.channel import Channel
from shardstore.errors import ShardstoreError


class RemoteFeed:
    """Asks for events only when it has none, so a slow consumer fills no buffer here."""

    def __init__(self, channel: Channel, schemas: list[Schema], stores: list[int], after: str | None) -> None:
        self._channel = channel
        self._schemas = schemas
        self._lists = ListReceiver()
        self._loop = asyncio.get_running_loop()
        self._events: deque[bytes] = deque()
        self._received = 0
        self._subscribed = channel.ask("subscribe", stores, after and after[:256])
        self._request: asyncio.Future[Any] | None = None
        self._is_complete = False  # it has every event from before the client closed
        self._closed = False

    async def next(self) -> Event | None:
        try:
            while not (self._events or self._closed or self._is_complete):
                await self._fetch()
        except ShardstoreError:
            if not (self._closed or self._is_complete):
                raise
        if self._events and not self._closed:
            return protocol.event_from_wire(unpack(self._events.popleft()), self._schemas, self._lists)
        return None

    async def fetch_until(self, last_seq: int) -> None:
        """If this fails, `next` raises why, after the events that it has."""
        with suppress(ShardstoreError):
            _, first_seq = await asyncio.shield(self._subscribed)
            while first_seq + self._received < last_seq and not self._closed:
                await self._fetch()
            self._is_complete = True

    async def _fetch(self) -> None:
        if self._request is None:
            number, _ = await asyncio.shield(self._subscribed)
            self._request = self._request or self._channel.ask("events", number)
        request = self._request
        events = await asyncio.shield(request)
        if self._request is request:
            self._request = None
            self._events.extend(events)
            self._received += len(events)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._subscribed.add_done_callback(self._end)

    def _end(self, subscribed: "asyncio.Future[Any]") -> None:
        if subscribed.exception() is None:
            self._channel.tell("end", subscribed.result()[0])

    def abandon(self) -> None:
        if not self._closed and self._channel.lost is None and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self.close)
