"""The engine behind `shardstore.connect`. It routes and packs its writes, and mirrors the node's chain."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from ssl import SSLContext
from typing import Any
from weakref import WeakSet

from shardstore._actors.engine import Engine, Entries, Feed, KeyRange, Pin
from shardstore._actors.frames import FRAME_BYTES_MAX
from shardstore._actors.jobs import BlockChanges, Event, Job
from shardstore._core.batch import Batch, empty_batch
from shardstore._core.chain import clock_to_wire
from shardstore._core.merge import applied_to
from shardstore._core.schema import KEY_BYTES_MAX
from shardstore._core.shard import PUBLISHED, TIP
from shardstore._model.store import Catalog
from shardstore._node import protocol
from shardstore._node.address import Address
from shardstore._node.channel import CONNECT_SECONDS, Channel
from shardstore._node.remote_feed import RemoteFeed
from shardstore.errors import LimitError, ShardstoreError, UnavailableError

_KEY_CHARACTERS_PER_GET = protocol.READ_FRAME_BYTES_MAX // 8


@asynccontextmanager
async def connected(
    address: Address, token: str | None, ssl: SSLContext | bool | None
) -> AsyncIterator[Engine]:
    channel = Channel(address)
    try:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await channel.open(ssl)
                client = Client(channel, await channel.ask("hello", protocol.VERSION, token))
                await channel.ask("watch")
        except OSError as error:
            raise UnavailableError(
                f"cannot connect to {address}: {error or 'it did not answer'}. "
                "Check that a node listens there, and whether it wants TLS."
            ) from None
        try:
            yield client
            await client.finish()
        finally:
            await client.leave()
    finally:
        channel.close()


class Client(Engine):
    def __init__(self, channel: Channel, welcome: dict[str, Any]) -> None:
        super().__init__(Catalog.from_wire(welcome["stores"]), welcome["shards"], welcome["undo_blocks"], "")
        self._channel = channel
        self._write_bytes_max: int = welcome["frame_bytes"]
        self._is_writer = False
        self._unanswered_writes = 0
        self._hurried = True
        self._reads = asyncio.Semaphore(protocol.READS_IN_FLIGHT_MAX - 1)  # so no subscribe is held up
        self._feeds: WeakSet[RemoteFeed] = WeakSet()
        channel.frame_bytes_max = FRAME_BYTES_MAX
        channel.request_bytes_max = protocol.READ_FRAME_BYTES_MAX
        channel.on_head = self._on_head
        channel.on_lost = self.stop

    async def leave(self) -> None:
        """Subscribers get their last events, and the next connection can be the writer at once."""
        self.stop()
        last_seq = self.gate.published
        with suppress(ShardstoreError, TimeoutError):
            async with asyncio.timeout(CONNECT_SECONDS):
                if self._is_writer:
                    await self._channel.ask("release")
                await asyncio.gather(*[feed.fetch_until(last_seq) for feed in self._feeds])

    def _on_head(self, head: Any) -> None:
        self.gate.published, self.position, update = head
        protocol.update_chain(self.published, update)

    # Writing.

    def _has_room(self) -> bool:
        return self._is_writer and super()._has_room()

    async def _make_room(self) -> None:
        if not self._is_writer:
            await self._ask("claim")
            self._is_writer = True
            self._channel.request_bytes_max = self._write_bytes_max
            self._tip = self.published.copy()
        await super()._make_room()

    def hurry(self) -> None:
        if not self._hurried:
            self._hurried = True
            self._channel.tell("hurry")

    async def _wait_for_tip(self) -> None:
        self.hurry()  # the node answers a block only once it is synced
        await super()._wait_for_tip()

    def _position_of(self, seq: int) -> str:
        return ""  # the node gives it

    def _send_seal(self, job: Job, store: int, batch: Batch) -> None:
        self._write(job, ("seal", *self._block_to_wire(job, {store: batch})), self._on_sealed)
        self.hurry()  # replies come in order, so this one waits for the syncs before it

    def _send_commit(self, job: Job, batches: dict[int, Batch]) -> None:
        self._write(job, ("commit", *self._block_to_wire(job, batches)), self._on_committed)

    def _send_abort(self, job: Job) -> None:
        if job.batches:
            self._channel.tell("abort")

    def _send_undo(self, job: Job, to: int) -> None:
        self._write(job, ("undo", to), lambda job, event: self._complete(protocol.event_from_wire(event)))

    def _block_to_wire(self, job: Job, batches: dict[int, Batch]) -> list[object]:
        assert job.link is not None
        writes = [[store, batch.to_wire()] for store, batch in batches.items()]
        return [clock_to_wire(job.link.clock), job.link.cursor, writes]

    def _write(self, job: Job, request: tuple[object, ...], on_result: Callable[[Job, Any], None]) -> None:
        number = self._channel.next_number()
        try:
            frame = self._channel.frame(number, request)
        except LimitError as error:
            # Asked of the node all the same, so that the refusal takes its turn among the replies.
            frame = self._channel.frame(number, ("refuse", request[0] == "seal", f"{job.name()}: {error}"))
        self._unanswered_writes += 1
        self.gate.tip_settled = self._hurried = False
        self._channel.send(number, frame, partial(self._on_written, job, on_result))

    def _on_written(
        self, job: Job, on_result: Callable[[Job, Any], None], result: Any, error: ShardstoreError | None
    ) -> None:
        self._unanswered_writes -= 1
        self.gate.tip_settled = not self._unanswered_writes
        if job.error is None:
            if error is None:
                on_result(job, result)
            else:
                self._fail(job, error)
                self._channel.tell("resume")
        self.progress.fire()

    def _on_sealed(self, job: Job, outcomes: Any) -> None:
        for store, wire in outcomes:
            self._note_applied(
                job, store, applied_to(job.batches.get(store) or empty_batch(self.shards), wire)
            )
        job.changed.fire()

    def _on_committed(self, job: Job, result: Any) -> None:
        assert job.link is not None
        position, outcomes = result
        self._on_sealed(job, outcomes)
        self._complete(Event(position, False, job.link.clock, [BlockChanges(job.link.clock, job.applied)]))

    # Reading.

    async def _ask(self, *request: object, if_unwanted: Callable[[Any], None] | None = None) -> Any:
        """A cancelled request counts until the node has answered it. `if_unwanted` then gets the result."""
        await self._reads.acquire()
        try:
            self.check_running()
            reply = self._channel.ask(*request)
        except BaseException:
            self._reads.release()
            raise
        reply.add_done_callback(lambda _: self._reads.release())
        try:
            return await asyncio.shield(reply)
        except asyncio.CancelledError:
            if if_unwanted is not None:
                reply.add_done_callback(lambda _: reply.exception() or if_unwanted(reply.result()))
            raise

    async def _fetch(self, pin: int, store: int, keys: list[str]) -> list[object]:
        keys = [key if len(key) <= KEY_BYTES_MAX else "" for key in keys]  # neither can be present
        values: list[object] = []
        count = protocol.GET_KEYS_MAX
        while len(values) < len(keys):
            asked = _fitting(keys[len(values) : len(values) + count])
            got = await (
                self._ask("tip", store, asked) if pin == TIP else self._ask("get", pin, store, asked)
            )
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

    async def pin(self, block: int | None) -> Pin:
        number, clock, position = await self._ask("view", block, if_unwanted=lambda view: self.unpin(view[0]))
        return Pin(number, protocol.optional_clock(clock), position)

    def unpin(self, number: int) -> None:
        self._channel.tell("end", number)

    async def pages(self, pin: int, store: int, wanted: KeyRange) -> AsyncGenerator[Entries]:
        # A bound longer than any key orders keys as its first characters do.
        start, stop = wanted.start[: KEY_BYTES_MAX + 1], wanted.stop and wanted.stop[: KEY_BYTES_MAX + 1]
        keys, values, scan = await self._ask(
            "scan", pin, store, start, stop, *wanted[2:], if_unwanted=lambda page: self.unpin(page[2])
        )
        try:
            yield keys, values
            while scan:
                keys, values, scan = await self._ask("page", scan)
                yield keys, values
        finally:
            if scan:
                self.unpin(scan)

    def feed(self, stores: list[int], after: str | None) -> Feed:
        feed = RemoteFeed(self._channel, stores, after)
        self._feeds.add(feed)
        return feed

    async def stats(self) -> dict[str, Any]:
        return dict(await self._ask("stats"))

    async def digest(self) -> str:
        return str(await self._ask("digest"))


def _fitting(keys: list[str]) -> list[str]:
    characters = 0
    for count, key in enumerate(keys):
        characters += len(key) + 1
        if characters > _KEY_CHARACTERS_PER_GET:
            return keys[:count]
    return keys
