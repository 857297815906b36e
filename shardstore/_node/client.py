"""The backend behind `shardstore.connect`. It routes and packs its writes, and mirrors the node's chain."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from ssl import SSLContext
from typing import Any
from weakref import WeakSet

from shardstore._actors.engine import Engine, Layout
from shardstore._actors.interfaces import Feed, Pin
from shardstore._actors.status import Status
from shardstore._core.blocks.chain import Chain, clock_to_wire
from shardstore._core.blocks.history import Published
from shardstore._core.blocks.jobs import BlockChanges, BlockJob, Event, Job, UndoJob
from shardstore._core.blocks.queue import BlockQueue
from shardstore._core.blocks.turns import WindowTurns
from shardstore._core.schema import schemas_of
from shardstore._core.structures import Batch
from shardstore._core.wire.batches import SplitBatch
from shardstore._core.wire.lists import ListReceiver
from shardstore._core.wire.outcomes import SplitChanges, outcomes_from_wire
from shardstore._model.catalog import Catalog
from shardstore._node import protocol
from shardstore._node.address import Address
from shardstore._node.channel import CONNECT_SECONDS, Channel
from shardstore._node.client_reads import ClientReads
from shardstore._node.remote_feed import RemoteFeed
from shardstore._system.frames import FRAME_BYTES_MAX
from shardstore.errors import LimitError, ShardstoreError, UnavailableError


@asynccontextmanager
async def connected(
    address: Address, token: str | None, ssl: SSLContext | bool | None
) -> AsyncIterator[Engine]:
    channel = Channel(address)
    try:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await channel.open(ssl)
                welcome = await channel.ask("hello", protocol.VERSION, token)
                client = Client(channel, welcome)
                if welcome.get("list_ends"):
                    channel.tell("list_ends")
                await channel.ask("watch")
        except OSError as error:
            raise UnavailableError(
                f"cannot connect to {address}: {error or 'it did not answer'}. "
                "Check that a node listens there, and whether it wants TLS."
            ) from None
        engine = Engine(client.layout, client.queue, client.status, client, client.reads)
        try:
            yield engine
            await engine.finish()
        finally:
            await client.leave()
    finally:
        channel.close()


class Client:
    def __init__(self, channel: Channel, welcome: dict[str, Any]) -> None:
        catalog = Catalog.from_wire(welcome)
        self.layout = Layout(
            catalog,
            schemas_of(catalog.stores),
            welcome["shards"],
            welcome.get("resized", {}),
            welcome.get("closed_floors", {}),
        )
        turns = WindowTurns(catalog.stores, self.layout.resized, self.layout.closed_floors)
        # Its jobs' positions stay unused: the node gives each event its own.
        self.queue = BlockQueue(Published(Chain(), 0, ""), turns, welcome["undo_blocks"], "")
        self.status = Status()
        self.reads = ClientReads(channel, self.status, len(catalog.stores), self._hurry)
        self.is_writer = False
        self.notes: dict[str, Any] = welcome.get("notes", {})
        self._channel = channel
        self._write_bytes_max: int = welcome["frame_bytes"]
        self._hurried = True
        self._lists = ListReceiver()
        self._feeds: WeakSet[RemoteFeed] = WeakSet()
        channel.frame_bytes_max = FRAME_BYTES_MAX
        channel.request_bytes_max = protocol.READ_FRAME_BYTES_MAX
        channel.on_head = partial(protocol.update_published, self.queue.published)
        channel.on_lost = self.status.stop

    async def leave(self) -> None:
        """Subscribers get their last events, and the next connection can be the writer at once."""
        self.status.stop()
        last_seq = self.queue.published.seq
        with suppress(ShardstoreError, TimeoutError):
            async with asyncio.timeout(CONNECT_SECONDS):
                if self.is_writer:
                    await self._channel.ask("release")
                await asyncio.gather(*[feed.fetch_until(last_seq) for feed in self._feeds])

    async def keep_note(self, name: str, value: object) -> None:
        """The folder is the node's."""

    async def claim(self) -> None:
        await self.reads.ask("claim")
        self.is_writer = True
        self._channel.request_bytes_max = self._write_bytes_max
        self.queue.catch_up()

    def seal(self, job: BlockJob, store: int, batch: Batch) -> None:
        sent = self._split(job, [store])
        self._write(job, ("seal", *self._block_to_wire(job, sent)), partial(self._on_sealed, job, sent))
        self._hurry()  # replies come in order, so this one waits for the syncs before it

    def commit(self, job: BlockJob, unsealed: list[int]) -> None:
        sent, job.batches = self._split(job, unsealed), {}
        self._write(job, ("commit", *self._block_to_wire(job, sent)), partial(self._on_committed, job, sent))

    def abort(self, job: BlockJob) -> None:
        self.reads.at_tip.clear()
        self._channel.tell("abort")

    def undo(self, job: UndoJob) -> None:
        self.reads.at_tip.clear()
        self._write(job, ("undo", job.to), partial(self._on_undone, job))

    def lend_memory(self, size: int) -> None:
        """The node's budget is its own."""

    def hurry(self, job: Job) -> None:
        self._hurry()

    async def pin(self, block: int | None) -> Pin:
        return await self.reads.pin(block)

    def feed(self, stores: list[int], after: str | None) -> Feed:
        feed = RemoteFeed(self._channel, self.layout.schemas, stores, after)
        self._feeds.add(feed)
        return feed

    async def stats(self) -> dict[str, Any]:
        return dict(await self.reads.ask("stats"))

    async def digest(self) -> str:
        return str(await self.reads.ask("digest"))

    def _hurry(self) -> None:
        if not self._hurried:
            self._hurried = True
            self._channel.tell("hurry")

    def _split(self, job: BlockJob, stores: list[int]) -> dict[int, SplitBatch]:
        return {store: SplitBatch(*job.batches[store].split(self.layout.shards)) for store in stores}

    def _block_to_wire(self, job: BlockJob, sent: dict[int, SplitBatch]) -> list[object]:
        return [clock_to_wire(job.link.clock), job.link.cursor, list(sent.items())]

    def _write(self, job: Job, request: tuple[object, ...], on_result: Callable[[Any], None]) -> None:
        number = self._channel.next_number()
        try:
            frame = self._channel.frame(number, request)
        except LimitError as error:
            # Asked of the node all the same, so that the refusal takes its turn among the replies.
            frame = self._channel.frame(number, ("refuse", request[0] == "seal", f"{job.name()}: {error}"))
        self.reads.at_tip.expect()
        self._hurried = False
        self._channel.send(number, frame, partial(self._on_written, job, on_result))

    def _on_written(
        self, job: Job, on_result: Callable[[Any], None], result: Any, error: ShardstoreError | None
    ) -> None:
        self.reads.at_tip.settle()
        if error is None:
            on_result(result)  # even for a job that has failed: later lists build on its
        elif job.error is None:
            self.queue.fail(job, error)
            self.reads.at_tip.clear()
            self._channel.tell("resume")
        self.status.progress.fire()

    def _on_sealed(self, job: BlockJob, sent: dict[int, SplitBatch], by_store: Any) -> None:
        for store, wire in by_store:
            batch = sent.get(store) or SplitBatch([], [], b"", [], [None] * self.layout.shards)
            applied = SplitChanges(batch, outcomes_from_wire(wire, self.layout.schemas[store], self._lists))
            if job.error is None:
                job.applied[store] = applied
                self.reads.at_tip.follow(store, applied)

    def _on_committed(self, job: BlockJob, sent: dict[int, SplitBatch], result: Any) -> None:
        position, by_store = result
        self._on_sealed(job, sent, by_store)
        if job.error is None:
            self.queue.complete(
                Event(position, False, job.link.clock, [BlockChanges(job.link.clock, job.applied)])
            )

    def _on_undone(self, job: UndoJob, wire: Any) -> None:
        event = protocol.event_from_wire(wire, self.layout.schemas, self._lists)
        if job.error is None:
            self.queue.complete(event)
