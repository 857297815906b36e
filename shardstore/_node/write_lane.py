"""The writing connection's requests: carried out in order, and answered in order."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from shardstore._actors.engine import Engine
from shardstore._actors.open_block import OpenBlock
from shardstore._core.blocks.jobs import Applied
from shardstore._core.shards.group import TIP
from shardstore._core.wire.batches import batch_from_client
from shardstore._core.wire.lists import WholeLists
from shardstore._core.wire.outcomes import outcomes_of, outcomes_to_wire
from shardstore._model.clock import Clock
from shardstore._node import protocol
from shardstore._node.hub import Hub
from shardstore._node.read_lane import checked_keys, within_reply
from shardstore._node.requests import Malformed, Request, checked_store
from shardstore._system.wakeup import Wakeup
from shardstore.errors import BlockError, LimitError, ShardstoreError, StateError

Answer = Callable[[], Awaitable[object]]
Reply = Callable[[Request, Answer], Awaitable[None]]


class WriteLane:
    """After a failure every block and undo fails alike, until the client sends `resume`."""

    def __init__(self, hub: Hub, engine: Engine, peer: str, may_write: bool) -> None:
        self.is_writer = False
        self.queued_bytes = 0
        self.lists = WholeLists()
        self._hub = hub
        self._engine = engine
        self._peer = peer
        self._may_write = may_write
        self._requests: deque[Request] = deque()
        self._answers: deque[tuple[Request, Answer]] = deque()
        self._changed = Wakeup()
        self._open: OpenBlock | None = None
        self._open_failure: ShardstoreError | None = None
        self._failure: ShardstoreError | None = None

    def take(self, request: Request) -> None:
        self._requests.append(request)
        self.queued_bytes += request.size + 1024  # small requests cost memory too
        self._changed.fire()

    async def carry_out(self, on_done: Callable[[], None]) -> None:
        while True:
            while not self._requests:
                await self._changed.wait()
            request = self._requests[0]
            try:
                if not self.is_writer and request.name != "claim":
                    raise Malformed(f"{request.name} before claim")
                answer = await getattr(self, f"_{request.name}")(*request.arguments)
            except ShardstoreError as error:
                answer = partial(_raise, error)
                self._note_failure(request, error)
            self._requests.popleft()
            if request.number:
                self._answers.append((request._replace(arguments=[]), answer or _nothing))
            else:
                self.queued_bytes -= request.size + 1024
                on_done()
            self._changed.fire()

    async def answer(self, reply: Reply, on_done: Callable[[], None]) -> None:
        while True:
            while not self._answers:
                await self._changed.wait()
            request, answer = self._answers[0]
            await reply(request, answer)
            self._answers.popleft()
            self.queued_bytes -= request.size + 1024
            on_done()
            self._changed.fire()

    async def idle(self) -> None:
        while self._requests or self._answers:
            await self._changed.wait()

    def end_idle_block(self, seconds: float) -> None:
        if self._open is not None and not self._requests and not self._answers:
            name = self._open.job.name()
            self._discard_open()
            self._open_failure = BlockError(
                f"{name} was open and idle for over {seconds:g} seconds, so the node discarded it. "
                "Send it again, or raise the node's limits.idle_seconds."
            )

    def disconnect(self) -> None:
        self._requests.clear()
        self._answers.clear()
        self._changed.fire()
        if self.is_writer:
            self._hub.writer_is_leaving = True

    async def release(self) -> None:
        """The open block is discarded, and the queued ones finish before another may write."""
        if self.is_writer:
            await self._resume()
            self.is_writer = self._hub.writer_is_leaving = False
            self._hub.writer = None
            self._hub.writer_left.fire()

    def _note_failure(self, request: Request, error: ShardstoreError) -> None:
        name = request.name
        if name == "seal" or (name == "refuse" and request.arguments[0]):
            self._discard_open()
            self._open_failure = error
        elif name in ("commit", "undo", "refuse"):
            self._discard_open()
            self._failure = error

    def _discard_open(self) -> None:
        if self._open is not None:
            self._open.abandon()
        self._open = self._open_failure = None

    async def _opened(
        self, clock: list[Any], cursor: str | None, writes: list[Any]
    ) -> tuple[OpenBlock, list[int]]:
        """The open block, with the batches of these stores put into it."""
        if failure := self._failure or self._open_failure:
            raise failure
        if len(clock) != 4 or not all(type(pair) is list and len(pair) == 2 for pair in writes):
            raise Malformed("a block is not clock, cursor, [[store, batch], ...]")
        layout, given = self._engine.layout, Clock(*clock)
        writes = [(checked_store(store, len(layout.schemas)), wire) for store, wire in writes]
        batches = {
            store: batch_from_client(wire, layout.schemas[store], given.number, layout.shards)
            for store, wire in writes
        }
        if self._open is None:
            self._open = OpenBlock(self._engine, await self._engine.begin(given, cursor))
        block = self._open
        if block.job.link.clock != given:
            raise Malformed(f"{block.job.name()} is still open")
        if len(batches) != len(writes) or not batches.keys().isdisjoint(block.buffers):
            raise Malformed("a store has two batches in one block")
        for store, batch in batches.items():
            block.adopt(store, batch)
        return block, list(batches)

    def _outcomes(self, block: OpenBlock, store: int, applied: Applied) -> list[object]:
        layout, drops = self._engine.layout, block.job.drops.get(store, ())
        outcomes = outcomes_of(applied, block.buffers[store], drops, layout.shards)
        return [store, outcomes_to_wire(outcomes, layout.schemas[store], self.lists)]

    # The requests. Each returns how to get its answer, if that takes a wait.

    async def _claim(self) -> None:
        hub = self._hub
        if not self._may_write:
            raise StateError("this token may only read. Connect with the node's other token to write.")
        while hub.writer_is_leaving:
            await hub.writer_left.wait()
        if hub.writer is not None and not self.is_writer:
            raise StateError(
                f"the node is being written by {hub.writer}, and has one writer. Stop that one first."
            )
        hub.writer, self.is_writer = f"the client at {self._peer}", True

    async def _seal(self, *request: Any) -> Answer:
        block, stores = await self._opened(*request)
        for store in stores:
            block.seal(store)

        async def outcomes() -> object:
            results = [await block.applied(store) for store in stores]
            return [self._outcomes(block, *pair) for pair in zip(stores, results, strict=True)]

        return outcomes

    async def _commit(self, *request: Any) -> Answer:
        block, stores = await self._opened(*request)
        sealed = block.buffers.keys() - stores
        self._open = None
        block.submit(left_by=asyncio.current_task())
        if self._engine.should_yield(block.job):
            await asyncio.sleep(0)

        async def outcomes() -> object:
            event = await self._engine.outcome(block.job)
            unsealed = [
                self._outcomes(block, *pair) for pair in block.job.applied.items() if pair[0] not in sealed
            ]
            return [event.position, unsealed]

        return outcomes

    async def _undo(self, to: int) -> Answer:
        if self._failure is not None:
            raise self._failure
        job = await self._engine.submit_undo(to)

        async def event() -> object:
            return protocol.event_to_wire(
                await self._engine.wait_for(job), self._engine.layout.schemas, None, self.lists
            )

        return event

    async def _tip(self, store: int, keys: list[Any]) -> Answer:
        if self._open_failure is not None:
            raise self._open_failure
        index = checked_store(store, len(self._engine.layout.schemas))
        values = await self._engine.reads.read(TIP, index, checked_keys(keys))

        async def answer() -> object:
            return within_reply(values)

        return answer

    async def _refuse(self, is_seal: bool, reason: str) -> None:
        raise LimitError(reason)

    async def _abort(self) -> None:
        self._discard_open()

    async def _hurry(self) -> None:
        if pending := self._engine.queue.pending:
            self._engine.backend.hurry(pending[-1])

    async def _resume(self) -> None:
        self._discard_open()
        self._failure = None
        await self._engine.resume()

    async def _release(self) -> None:
        await self.release()


async def _raise(error: ShardstoreError) -> None:
    raise error.with_traceback(None)


async def _nothing() -> None:
    pass
