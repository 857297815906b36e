"""One block, from entering it to its commit."""

from __future__ import annotations

import asyncio
from types import TracebackType
from typing import Any, TypeVar, overload

from shardstore._actors.engine import Engine
from shardstore._actors.open_block import OpenBlock
from shardstore._api.deltas import Deltas
from shardstore._api.events import Commit
from shardstore._api.other_class import CheckedAs
from shardstore._api.reader import Reader, SealedReader
from shardstore._api.writer import BatchWriter, Writer
from shardstore._core.blocks.jobs import BlockJob
from shardstore._model.clock import Clock
from shardstore._model.store import Store
from shardstore.errors import BlockError

V = TypeVar("V")


class Block:
    """A block commits in all stores or in none. An exception in its body leaves the state as it was.

    If the end of the `async with` is cancelled, the block is whole or absent: `drain`, then read `head`.
    """

    __slots__ = ("_clock", "_cursor", "_engine", "_job", "_open", "_wait")

    def __init__(self, engine: Engine, clock: Clock, cursor: str | None, wait: bool) -> None:
        self._engine = engine
        self._clock = clock
        self._cursor = cursor
        self._wait = wait
        self._job: BlockJob | None = None
        self._open: OpenBlock | None = None

    @property
    def clock(self) -> Clock:
        """The block's number, time and ids."""
        return self._clock

    async def __aenter__(self) -> Block:
        if self._job is not None:
            raise BlockError(f"block {self._clock.number} was entered before. Call db.block() again.")
        self._job = await self._engine.begin(self._clock, self._cursor)
        self._open = OpenBlock(self._engine, self._job)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        block, self._open = self._opened(), None
        if kind is not None:
            block.abandon()
            return
        block.submit(left_by=None if self._wait else asyncio.current_task())
        if self._wait and block.job.event is None:
            await self._engine.wait_for(block.job)
        elif self._wait or self._engine.should_yield(block.job):
            await asyncio.sleep(0)

    @overload
    def __getitem__(self, store: Store[V]) -> Writer[V]: ...
    @overload
    def __getitem__(self, store: str) -> Writer[Any]: ...
    def __getitem__(self, store: Store[Any] | str) -> Writer[Any]:
        """The `Writer` of a store, given as itself or by name."""
        schema, block = self._engine.schema(store), self._opened()
        batch = block.buffer(schema.index, schema)
        return BatchWriter(block, schema, batch if batch.schema is schema else CheckedAs(batch, schema))

    @overload
    async def seal(self, store: Store[V]) -> Reader[V]: ...
    @overload
    async def seal(self, store: str) -> Reader[Any]: ...
    async def seal(self, store: Store[Any] | str) -> Reader[Any]:
        """Apply the store's writes and end writing to it. A failure here, even if caught, fails the block."""
        schema, block = self._engine.schema(store), self._opened()
        changes, lookup = await block.sealed(schema.index), self._engine.tip_lookups[schema.index]
        return SealedReader(block, schema, changes, lookup, schema.present, block.job)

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

    def _opened(self) -> OpenBlock:
        if self._open is None:
            raise BlockError(f"block {self._clock.number} is not open. Use it inside its `async with`.")
        return self._open

    def _submitted_job(self) -> BlockJob:
        if self._job is None or self._open is not None:
            raise BlockError(
                f"block {self._clock.number} is not committed until its `async with` ends. "
                "Inside it, use (await block.seal(store)).deltas."
            )
        return self._job
