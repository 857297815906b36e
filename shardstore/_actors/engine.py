"""A database as the public classes use it: a queue of blocks, a backend that carries them out, and reads.

This is where callers wait. The state changes in synchronous steps only, so cancelling a caller cannot
leave half a block.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from shardstore._actors.hearing import has_heard, is_over_by_draining, is_over_by_writing, may_write
from shardstore._actors.interfaces import Backend, Reads
from shardstore._actors.status import Status, closed
from shardstore._core.blocks.jobs import BlockJob, Event, Job, UndoJob
from shardstore._core.blocks.queue import BlockQueue
from shardstore._core.blocks.turns import Resized
from shardstore._core.schema import Schema
from shardstore._core.shards.group import TIP
from shardstore._model.catalog import Catalog
from shardstore._model.clock import Clock
from shardstore._model.store import Store, shape_of, with_shape
from shardstore._model.values.typed_records import checking_builder
from shardstore._system.turn import Turn
from shardstore.errors import BlockError, ShardstoreError

READS_BETWEEN_YIELDS = 400
SECONDS_BETWEEN_YIELDS = 0.002
_BLOCKS_BETWEEN_YIELDS = 16


class Layout(NamedTuple):
    """What is fixed while a database is open."""

    catalog: Catalog
    schemas: list[Schema]
    shards: int
    resized: Resized
    closed_floors: Resized = MappingProxyType({})
    memory_bytes: int | None = None


class Engine:
    def __init__(
        self, layout: Layout, queue: BlockQueue, status: Status, backend: Backend, reads: Reads
    ) -> None:
        self.layout = layout
        self.queue = queue
        self.published = queue.published
        self.status = status
        self.backend = backend
        self.reads = reads
        self.tip_lookups = [reads.lookup(TIP, schema.index) for schema in layout.schemas]
        self._as_class: dict[tuple[int, type | None], Schema] = {}
        self.before_block: Callable[[], None] | None = None
        self._turn = Turn()
        self._reads_left = READS_BETWEEN_YIELDS
        self._yielded_at = 0.0
        status.on_stop(self._fail_all)

    def schema(self, store: object) -> Schema:
        """Of a store given as itself or by name. One given with its record class reads as that class."""
        schema = self.layout.schemas[self.layout.catalog.index(store)]
        if store is schema.store or not isinstance(store, Store):
            return schema
        shape = shape_of(store)
        if shape is None or store.record_type in (None, schema.store.record_type):
            return schema
        known = (schema.index, shape.record_type)
        if known not in self._as_class:
            build = None if schema.shape else checking_builder(shape, schema.name)
            declared = with_shape(schema.store, shape)
            self._as_class[known] = Schema(declared, schema.index, build=build)
        return self._as_class[known]

    @property
    def notes(self) -> Mapping[str, Any]:
        """Plain data that the layers above keep with the state, by name. A client reads them once."""
        return self.backend.notes

    # Writing.

    async def keep_note(self, name: str, value: object) -> None:
        """Returns once it is on disk. A client keeps none."""
        self.status.check()
        await self.backend.keep_note(name, value)

    async def begin(self, clock: Clock, cursor: str | None) -> BlockJob:
        queue, status = self.queue, self.status
        if self._turn.in_line or status.is_fetching or not (queue.has_room() and self.backend.is_writer):
            self._check_can_submit(f"block {clock.number}", clock.number)
            async with self._turn:
                await self.make_room()
        if queue.open or queue.loss or status.closing or status.stopped:
            self._check_can_submit(f"block {clock.number}", clock.number)
        if self.before_block is not None:
            self.before_block()
        job = queue.begin(clock, cursor)
        if queue.loss is not None and is_over_by_writing(queue.loss):
            queue.loss = None
        return job

    def submit(self, job: BlockJob, unsealed: list[int], left_by: object) -> None:
        self.queue.submit(job)
        job.submitted_at, job.writer = time.perf_counter(), left_by
        self.backend.commit(job, unsealed)

    def abandon(self, job: BlockJob) -> None:
        if self.queue.abandon(job):
            self.backend.abort(job)
        self.status.progress.fire()

    def should_yield(self, job: BlockJob) -> bool:
        """A writer that never waits must still let the journal and other tasks run."""
        if job.seq % _BLOCKS_BETWEEN_YIELDS and job.submitted_at - self._yielded_at < SECONDS_BETWEEN_YIELDS:
            return False
        self._yielded_at = job.submitted_at
        return True

    async def submit_undo(self, to: int) -> UndoJob:
        self._check_can_submit("undo", to + 1)
        async with self._turn:
            await self.make_room()
            await self._settle()
            self._check_can_submit("undo", to + 1)
            job = self.queue.undo(to)
            if self.queue.loss is not None and is_over_by_writing(self.queue.loss):
                self.queue.loss = None
            if job.undone:
                self.backend.undo(job)
            return job

    async def outcome(self, job: Job) -> Event:
        """Waits until the job is published, or raises its error."""
        while job.event is None:
            job.check()
            await self.status.progress.wait()
        return job.event

    async def wait_for(self, job: Job) -> Event:
        """`outcome`, for the job's writer, who should not wait for other blocks to share the sync."""
        if job.event is None:
            self.backend.hurry(job)
        try:
            return await self.outcome(job)
        except asyncio.CancelledError:
            if job.writer is None:
                self.queue.leave(job, asyncio.current_task())
            raise

    async def drain(self) -> None:
        """Raises a loss once in each task. It is over only when its writer has heard of it."""
        await self._settle_line()
        loss = self.queue.loss
        if loss is not None and not has_heard(loss):
            if is_over_by_draining(loss):
                self.queue.loss = None
            raise loss.error.with_traceback(None)
        self.status.check()

    async def resume(self) -> None:
        """Waits for the queue, on behalf of a writer that has been told of any loss by other means."""
        await self._settle_line()
        self.queue.loss = None

    async def until_trouble(self) -> Exception:
        """Waits until `drain` has an error to raise, and returns it."""
        while self.status.stopped is None:
            if self.queue.loss is not None and not has_heard(self.queue.loss):
                return self.queue.loss.error
            await self.status.progress.wait()
        return self.status.stopped

    def before_closing(self) -> None:
        """Called in the task that closes the database, which need not hear of a loss twice."""
        self.status.closing = True
        loss = self.queue.loss
        if loss is not None and has_heard(loss):
            self.queue.loss = None

    async def finish(self) -> None:
        """Refuses new work and waits for what is queued. Raises a loss that its writer has not heard of."""
        self.status.closing = True
        if (job := self.queue.open) is not None and job.error is None:
            self.queue.fail(job, closed())
            if job.batches:
                self.backend.abort(job)
        await self._settle()
        if self.queue.loss is not None:
            raise self.queue.loss.error.with_traceback(None)

    def _check_can_submit(self, what: str, number: int) -> None:
        self.status.check()
        if self.status.closing:
            raise closed()
        if self.queue.open is not None:
            raise BlockError(
                f"{what} cannot start while {self.queue.open.name()} is open. Leave that block first."
            )
        loss = self.queue.loss
        if loss is not None and not may_write(loss, number):
            raise loss.error.with_traceback(None)

    async def make_room(self) -> None:
        if not self.backend.is_writer:
            await self.backend.claim()
        while self.status.is_fetching and self.status.stopped is None:
            await self.status.progress.wait()
        while self.queue.pending and not self.queue.has_room():
            self.backend.hurry(self.queue.pending[0])
            await self.status.progress.wait()

    async def _settle_line(self) -> None:
        if self._turn.in_line:
            async with self._turn:
                pass
        await self._settle()

    async def _settle(self) -> None:
        if self.queue.pending:
            last = self.queue.pending[-1]
            self.backend.hurry(last)
            while self.queue.pending and self.queue.pending[0].seq <= last.seq:
                await self.status.progress.wait()

    def _fail_all(self, error: ShardstoreError) -> None:
        if first := (self.queue.pending[0] if self.queue.pending else self.queue.open):
            self.queue.fail(first, error)

    # Reading.

    async def pace(self, reads: int) -> None:
        """Now and then a read lets the loop run, or a polling task would freeze it."""
        self._reads_left -= reads
        if self._reads_left <= 0:
            self._reads_left = READS_BETWEEN_YIELDS
            await asyncio.sleep(0)
        self.status.check()
