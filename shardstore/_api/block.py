"""One block, from entering it to its commit."""

from __future__ import annotations

import asyncio
from types import TracebackType
from typing import Any, TypeVar, overload

from shardstore._actors.engine import Engine
from shardstore._actors.jobs import Job
from shardstore._api.deltas import Deltas
from shardstore._api.events import Commit
from shardstore._api.presenting import keys_to_read, presenter
from shardstore._api.reader import Reader, block_ended
from shardstore._api.writer import Writer
from shardstore._core.batch import Batch, empty_batch
from shardstore._core.buffer import WriteBuffer
from shardstore._core.own_writes import OwnWrites
from shardstore._core.quick_reads import SLOW, QuickReads
from shardstore._core.shard import TIP
from shardstore._core.windows import is_dropped
from shardstore._model.clock import Clock
from shardstore._model.store import Store
from shardstore.errors import BlockError

V = TypeVar("V")

_SEALED = "the store is sealed for this block. Make all its writes before sealing it."
_ENDED = "the block has ended. Write inside its `async with`."


class Block:
    """A block commits in all stores or in none. An exception in its body leaves the state as it was.

    If the end of the `async with` is cancelled, the block is whole or absent: `drain`, then read `head`.
    """

    __slots__ = (
        "_batches",
        "_clock",
        "_cursor",
        "_engine",
        "_is_open",
        "_job",
        "_readers",
        "_wait",
        "_writing",
    )

    def __init__(self, engine: Engine, clock: Clock, cursor: str | None, wait: bool) -> None:
        self._engine = engine
        self._clock = clock
        self._cursor = cursor
        self._wait = wait
        self._job: Job | None = None
        self._is_open = False
        self._writing: dict[int, _Writing] = {}
        self._batches: dict[int, Batch] = {}
        self._readers: dict[int, Reader[Any]] = {}

    @property
    def clock(self) -> Clock:
        """The block's number, time and ids."""
        return self._clock

    async def __aenter__(self) -> Block:
        if self._job is not None:
            raise BlockError(f"block {self._clock.number} was entered before. Call db.block() again.")
        self._job = await self._engine.begin(self._clock, self._cursor)
        self._is_open = True
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        job = self._submit(abandon=kind is not None)
        if kind is not None:
            return
        if self._wait and job.event is None:
            await self._engine.wait_for(job)
        elif self._engine.should_yield(job):
            await asyncio.sleep(0)

    @overload
    def __getitem__(self, store: Store[V]) -> Writer[V]: ...
    @overload
    def __getitem__(self, store: str) -> Writer[Any]: ...
    def __getitem__(self, store: Store[Any] | str) -> Writer[Any]:
        """The `Writer` of a store, given as itself or by name."""
        writing = self._writing_of(self._engine.catalog.index(store))
        return Writer(writing.buffer, writing.get)

    @overload
    async def seal(self, store: Store[V]) -> Reader[V]: ...
    @overload
    async def seal(self, store: str) -> Reader[Any]: ...
    async def seal(self, store: Store[Any] | str) -> Reader[Any]:
        """Apply the store's writes and end writing to it. A failure here, even if caught, fails the block."""
        return await self._seal(self._engine.catalog.index(store))

    async def committed(self) -> Commit:
        """Wait until the block is committed, and on disk if there is a path; or raise its error."""
        return Commit(self._engine, await self._engine.wait_for(self._submitted_job()))

    @overload
    def deltas(self, store: Store[V]) -> Deltas[V]: ...
    @overload
    def deltas(self, store: str) -> Deltas[Any]: ...
    def deltas(self, store: Store[Any] | str) -> Deltas[Any]:
        """What the block did to a store, once it is committed."""
        job = self._submitted_job()
        job.check()
        if job.event is None:
            raise BlockError(f"block {self._clock.number} is still queued. Await block.committed() first.")
        return Commit(self._engine, job.event).deltas(store)

    def _open_job(self) -> Job:
        if self._job is None or not self._is_open:
            raise BlockError(f"block {self._clock.number} is not open. Use it inside its `async with`.")
        return self._job

    def _submitted_job(self) -> Job:
        if self._job is None or self._is_open:
            raise BlockError(
                f"block {self._clock.number} is not committed until its `async with` ends. "
                "Inside it, use (await block.seal(store)).deltas."
            )
        return self._job

    def _writing_of(self, index: int) -> _Writing:
        job = self._open_job()
        writing = self._writing.get(index)
        if writing is None:
            writing = self._writing[index] = _Writing(self, job, index)
            if index in job.batches:
                writing.buffer.closed_because = _SEALED
        return writing

    def _adopt(self, index: int, batch: Batch) -> None:
        """Take a store's writes as a worker routed and packed them."""
        self._batches[index] = batch

    async def _seal(self, index: int) -> Reader[Any]:
        job, engine = self._open_job(), self._engine
        if index not in job.batches:
            batch = self._batches.pop(index, None)
            if (writing := self._writing.get(index)) is not None:
                writing.buffer.closed_because = _SEALED
                batch = writing.buffer.to_batch(engine.shards)
            engine.seal(job, index, batch or empty_batch(engine.shards))
        await job.sealed(index)
        self._open_job()
        if index not in self._readers:
            self._readers[index] = Reader(engine, job, index)
        return self._readers[index]

    def _submit(self, abandon: bool) -> Job:
        job, engine = self._open_job(), self._engine
        self._is_open = False
        writing, batches = self._writing, self._batches
        job.end_reads()
        self._writing, self._batches, self._readers = {}, {}, {}
        try:
            for index, own in writing.items():
                own.buffer.closed_because = _ENDED
                if not abandon and index not in job.batches and own.buffer.calls.keys:
                    batches[index] = own.buffer.to_batch(engine.shards)
            if abandon:
                engine.abort(job)
            else:
                engine.submit(job, batches, self._wait)
        except BaseException:
            engine.abort(job)
            raise
        return job


class _Writing:
    """One store's buffered writes, and reads through them."""

    __slots__ = ("_block", "_index", "_job", "_own_writes", "_present", "_quick", "buffer")

    def __init__(self, block: Block, job: Job, index: int) -> None:
        self.buffer = WriteBuffer(block._engine.schemas[index], block.clock.number)
        self._block = block
        self._job = job
        self._index = index
        self._own_writes: OwnWrites | None = None

    async def get(self, key: str, default: object) -> object:
        engine, buffer = self._block._engine, self.buffer
        if self._own_writes is None:
            self._own_writes = OwnWrites(buffer)
            self._quick = QuickReads(engine.gate, TIP, self._index, buffer.schema.seed)
            self._present = presenter(buffer.schema)
        before = self._quick.get(key)
        if before is SLOW and not buffer.closed_because:
            (key,) = keys_to_read(buffer.schema, [key])
            (before,) = await engine.read_tip(self._job, self._index, [key])
        if buffer.closed_because == _ENDED:
            raise block_ended(self._job, buffer.schema.name)
        if buffer.closed_because:  # perhaps only since the read began, which then saw this block too
            return await (await self._block._seal(self._index)).get_last(key, default=default)
        self._job.check()
        drops = self._job.drops.get(self._index)
        value = self._own_writes.value(key, None if drops and is_dropped(key, drops) else before)
        if value is None:
            return default
        return value if self._present is None else self._present(value)
