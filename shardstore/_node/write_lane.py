"""The writing connection's requests: carried out in order, and answered in order."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from shardstore._actors.coordinator import Coordinator
from shardstore._actors.jobs import Job
from shardstore._actors.wakeup import Wakeup
from shardstore._core.batch import Batch
from shardstore._core.untrusted import checked_batch
from shardstore._model.clock import Clock
from shardstore._node import protocol
from shardstore._node.hub import Hub
from shardstore._node.read_lane import checked_keys, within_reply
from shardstore._node.requests import Malformed, Request, checked_store
from shardstore.errors import BlockError, LimitError, ShardstoreError, StateError

Answer = Callable[[], Awaitable[object]]
Reply = Callable[[Request, Answer], Awaitable[None]]


class WriteLane:
    """After a failure every block and undo fails alike, until the client sends `resume`."""

    def __init__(self, hub: Hub, coordinator: Coordinator, peer: str, may_write: bool) -> None:
        self.is_writer = False
        self.queued_bytes = 0
        self._hub = hub
        self._coordinator = coordinator
        self._peer = peer
        self._may_write = may_write
        self._requests: deque[Request] = deque()
        self._answers: deque[tuple[Request, Answer]] = deque()
        self._changed = Wakeup()
        self._open: Job | None = None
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
            name = self._open.name()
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
            self._coordinator.abort(self._open)
        self._open = self._open_failure = None

    async def _opened(
        self, clock: list[Any], cursor: str | None, writes: list[Any]
    ) -> tuple[Job, dict[int, Batch]]:
        if failure := self._failure or self._open_failure:
            raise failure
        if len(clock) != 4 or not all(type(pair) is list and len(pair) == 2 for pair in writes):
            raise Malformed("a block is not clock, cursor, [[store, batch], ...]")
        coordinator = self._coordinator
        batches = {
            checked_store(store, len(coordinator.schemas)): checked_batch(wire, coordinator.shards)
            for store, wire in writes
        }
        if self._open is None:
            self._open = await coordinator.begin(Clock(*clock), cursor)
        job = self._open
        if job.link is None or job.link.clock != Clock(*clock):
            raise Malformed(f"{job.name()} is still open")
        if len(batches) != len(writes) or not batches.keys().isdisjoint(job.batches):
            raise Malformed("a store has two batches in one block")
        return job, batches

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

    async def _seal(self, *block: Any) -> Answer:
        job, batches = await self._opened(*block)
        for store, batch in batches.items():
            self._coordinator.seal(job, store, batch)

        async def outcomes() -> object:
            return [[store, (await job.sealed(store)).outcomes_to_wire()] for store in batches]

        return outcomes

    async def _commit(self, *block: Any) -> Answer:
        job, batches = await self._opened(*block)
        sealed = set(job.batches)
        self._coordinator.submit(job, batches, wait=False)
        self._open = None
        if self._coordinator.should_yield(job):
            await asyncio.sleep(0)

        async def outcomes() -> object:
            event = await job.published()
            unsealed = [
                [store, one.outcomes_to_wire()] for store, one in job.applied.items() if store not in sealed
            ]
            return [event.position, unsealed]

        return outcomes

    async def _undo(self, to: int) -> Answer:
        if self._failure is not None:
            raise self._failure
        job = await self._coordinator.submit_undo(to)

        async def event() -> object:
            return protocol.event_to_wire(await self._coordinator.wait_for(job), None)

        return event

    async def _tip(self, store: int, keys: list[Any]) -> Answer:
        if self._open_failure is not None:
            raise self._open_failure
        coordinator = self._coordinator
        values = await coordinator.read_tip(
            None, checked_store(store, len(coordinator.schemas)), checked_keys(keys)
        )

        async def answer() -> object:
            return within_reply(values)

        return answer

    async def _refuse(self, is_seal: bool, reason: str) -> None:
        raise LimitError(reason)

    async def _abort(self) -> None:
        self._discard_open()

    async def _hurry(self) -> None:
        self._coordinator.hurry()

    async def _resume(self) -> None:
        self._discard_open()
        self._failure = None
        with suppress(ShardstoreError):
            await self._coordinator.drain()

    async def _release(self) -> None:
        await self.release()


async def _raise(error: ShardstoreError) -> None:
    raise error.with_traceback(None)


async def _nothing() -> None:
    pass
