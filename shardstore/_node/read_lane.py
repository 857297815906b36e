"""One connection's reads, and the views, scans and subscriptions that it holds open."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from shardstore._actors.engine import Engine
from shardstore._actors.interfaces import Feed, no_history
from shardstore._actors.startup import Running
from shardstore._core.blocks.chain import clock_to_wire
from shardstore._core.blocks.jobs import Event
from shardstore._core.blocks.queue import QUEUED_BLOCKS_MAX
from shardstore._core.shards.group import PUBLISHED
from shardstore._core.shards.ranges import Entries, KeyRange
from shardstore._core.wire.lists import WholeLists
from shardstore._model.values.appended import value_size
from shardstore._model.values.codec import pack
from shardstore._node import protocol
from shardstore._node.config import Limits
from shardstore._node.requests import Malformed, checked_store
from shardstore._system.wakeup import Wakeup
from shardstore.errors import HistoryError, LimitError, ShardstoreError

Spawn = Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"]


class _Handle:
    def __init__(self) -> None:
        self.used_at = time.monotonic()
        self.busy = False

    def close(self) -> None:
        raise NotImplementedError


H = TypeVar("H", bound=_Handle)


class _View(_Handle):
    def __init__(self, engine: Engine, pin: int) -> None:
        super().__init__()
        self.pin = pin
        self._engine = engine

    def close(self) -> None:
        self._engine.reads.unpin(self.pin)


class _Scan(_Handle):
    def __init__(self, pages: AsyncGenerator[Entries], view: int, spawn: Spawn) -> None:
        super().__init__()
        self.pages = pages
        self.view = view
        self.ahead: Entries | None = None
        self.closed = False
        self._spawn = spawn

    def close(self) -> None:
        self.closed = True
        if not self.busy:
            self._spawn(self.pages.aclose())


class _Subscription(_Handle):
    """Takes events out of the ring as they come, up to one burst, to bridge the client's round trips."""

    def __init__(self, feed: Feed, to_wire: Callable[[Event], object], spawn: Spawn) -> None:
        super().__init__()
        self._feed = feed
        self._to_wire = to_wire
        self._events: deque[Event] = deque()
        self._error: ShardstoreError | None = None
        self._changed = Wakeup()
        self._pump = spawn(self._take_events())

    async def _take_events(self) -> None:
        try:
            while (event := await self._feed.next()) is not None:
                self._events.append(event)
                self._changed.fire()
                while len(self._events) >= QUEUED_BLOCKS_MAX:
                    await self._changed.wait()
        except ShardstoreError as error:
            self._error = error
            self._changed.fire()

    async def next_events(self) -> list[bytes]:
        while not self._events:
            if self._error is not None:
                raise self._error
            await self._changed.wait()
        packed: list[bytes] = []
        size = 0
        while self._events and size < protocol.REPLY_BYTES:
            packed.append(pack(self._to_wire(self._events.popleft())))
            size += len(packed[-1])
        self._changed.fire()
        return packed

    def close(self) -> None:
        self._pump.cancel()
        self._events.clear()
        self._error = HistoryError("the subscription has ended.")
        self._changed.fire()


class ReadLane:
    """Each request is answered by the method of its name."""

    def __init__(self, database: Running, limits: Limits, spawn: Spawn) -> None:
        self._engine, self._coordinator = database
        self._limits = limits
        self._spawn = spawn
        self._handles: dict[int, _Handle] = {}
        self._numbers = itertools.count(1)

    def close(self) -> None:
        for number in list(self._handles):
            self.end(number)

    def end_idle(self, used_before: float) -> None:
        for number, handle in list(self._handles.items()):
            if handle.used_at < used_before and not handle.busy and not isinstance(handle, _Subscription):
                self.end(number)

    def end(self, number: int) -> None:
        if (handle := self._handles.pop(number, None)) is not None:
            handle.close()

    def subscribe(self, stores: list[Any], after: str | None, lists: WholeLists) -> list[int]:
        indexes = sorted({self._store(store) for store in stores})
        self._check_room()
        feed = self._coordinator.feed(indexes, after)
        to_wire = partial(
            protocol.event_to_wire, schemas=self._engine.layout.schemas, stores=indexes, lists=lists
        )
        return [self._keep(_Subscription(feed, to_wire, self._spawn)), feed.seq]

    async def watch(self) -> None:
        """Its reply brings the head, as every reply does."""

    async def get(self, view: int, store: int, keys: list[Any]) -> list[object]:
        return within_reply(
            await self._engine.reads.read(self._pin(view), self._store(store), checked_keys(keys))
        )

    async def get_closed(self, view: int, store: int, keys: list[Any]) -> list[object]:
        pin, index = self._handle(view, _View).pin, self._store(store)
        closed = self._engine.layout.schemas[index].store.keep_closed
        return within_reply(await self._engine.reads.read(pin, index, checked_keys(keys), closed))

    async def closing_blocks(self, view: int, store: int, keys: list[Any]) -> list[object]:
        pin, index, listed = self._handle(view, _View).pin, self._store(store), checked_keys(keys)
        if not self._engine.layout.schemas[index].store.keep_closed:
            return [None] * len(listed)
        return list(await self._engine.reads.closing_blocks(pin, index, listed))

    async def versions(
        self, view: int, store: int, key: str, start: int | None, stop: int | None
    ) -> list[object]:
        if not all(number is None or 0 <= number <= 2**63 for number in (start, stop)):
            raise Malformed("a block's number is out of range")
        pin, index = self._handle(view, _View).pin, self._store(store)
        if not self._engine.layout.schemas[index].store.keep_history:
            raise no_history(self._engine.layout.schemas[index].name, "versions")
        clocks, values, rest = await self._engine.reads.versions(pin, index, key, start, stop)
        return [list(map(clock_to_wire, clocks)), values, rest]

    async def view(self, block: int | None) -> list[object]:
        pin = await self._coordinator.pin(block)
        number = self._keep(_View(self._engine, pin.number))
        return [number, protocol.optional_clock_to_wire(pin.clock), pin.position]

    async def scan(self, view: int, store: int, *bounds: Any) -> list[object]:
        return await self._scan(view, self._pin(view), self._store(store), KeyRange(*bounds), False)

    async def scan_closed(self, view: int, store: int, *bounds: Any) -> list[object]:
        pin, index = self._handle(view, _View).pin, self._store(store)
        closed = self._engine.layout.schemas[index].store.keep_closed
        return await self._scan(view, pin, index, KeyRange(*bounds), closed)

    async def _scan(self, view: int, pin: int, store: int, wanted: KeyRange, closed: bool) -> list[object]:
        if wanted.limit is not None and wanted.limit < 0:
            raise Malformed("a scan's limit is negative")
        pages = self._engine.reads.pages(pin, store, wanted, closed)
        return await self.page(self._keep(_Scan(pages, view, self._spawn)))

    async def page(self, number: int) -> list[object]:
        """Reads a page ahead, so that the last one says so and a short scan takes one round trip."""
        scan = self._handle(number, _Scan)
        self._pin(scan.view)
        scan.busy = True
        try:
            entries = scan.ahead or await anext(scan.pages, None) or ([], [])
            scan.ahead = None
            scan.ahead = await anext(scan.pages, None)
        finally:
            scan.busy = False
            if scan.ahead is None or scan.closed:
                self._handles.pop(number, None)
                await scan.pages.aclose()
        return [*entries, 0 if scan.ahead is None else number]

    async def events(self, number: int) -> list[bytes]:
        subscription = self._handle(number, _Subscription)
        subscription.busy = True
        try:
            return await subscription.next_events()
        except ShardstoreError:
            self.end(number)
            raise
        finally:
            subscription.busy = False

    async def stats(self) -> dict[str, Any]:
        return await self._coordinator.stats()

    async def digest(self) -> str:
        return await self._coordinator.digest()

    def _store(self, store: object) -> int:
        return checked_store(store, len(self._engine.layout.schemas))

    def _pin(self, view: int) -> int:
        return PUBLISHED if view == 0 else self._handle(view, _View).pin

    def _check_room(self) -> None:
        if len(self._handles) >= self._limits.handles:
            raise LimitError(
                f"this connection has {len(self._handles)} views, scans and subscriptions open. "
                "Close some, or raise the node's limits.handles."
            )

    def _keep(self, handle: _Handle) -> int:
        try:
            self._check_room()
        except LimitError:
            handle.close()
            raise
        number = next(self._numbers)
        self._handles[number] = handle
        return number

    def _handle(self, number: int, kind: type[H]) -> H:
        handle = self._handles.get(number)
        if handle is None:
            raise HistoryError(
                f"the view or scan is closed, or was idle for over {self._limits.idle_seconds:g} seconds. "
                "Start it again, or raise the node's limits.idle_seconds."
            )
        if not isinstance(handle, kind) or handle.busy:
            raise Malformed("that handle is of another kind, or in use")
        handle.used_at = time.monotonic()
        return handle


def checked_keys(keys: list[Any]) -> list[str]:
    if len(keys) > protocol.GET_KEYS_MAX or not all(type(key) is str for key in keys):
        raise Malformed(f"a read takes up to {protocol.GET_KEYS_MAX} keys of text")
    return keys


def within_reply(values: list[object]) -> list[object]:
    size = 0
    for count, value in enumerate(values):
        if size > protocol.REPLY_BYTES:
            return values[:count]
        size += 0 if value is None else value_size(value)
    return values
