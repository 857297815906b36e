"""The coordinator: hands jobs to the shards, has the journal log what they accept, and publishes it.

A job is published in one synchronous step, once the journal (if there is one) has it on disk. The
coordinator reacts to calls and replies instead of running as a task, which saves each block a turn of the
event loop.
"""

import time
from collections.abc import Callable
from typing import Any, Protocol

from shardstore._actors.engine import Layout
from shardstore._actors.feed import RingFeed
from shardstore._actors.interfaces import Pin, Shards
from shardstore._actors.kept_reads import KeptReads
from shardstore._actors.status import Status
from shardstore._actors.summaries import digest_of, stats_of
from shardstore._core.blocks.history import History
from shardstore._core.blocks.jobs import Applied, BlockJob, Job, UndoJob
from shardstore._core.blocks.queue import BlockQueue
from shardstore._core.shards import ledger
from shardstore._core.structures import Batch
from shardstore._model.values.codec import pack, unpack

CommitObserver = Callable[[float], None]  # gets the seconds from submitting each block to publishing it


class Recorder(Protocol):
    """Makes jobs durable, and then calls `Coordinator.publish`."""

    def record(self, job: Job) -> None: ...

    def hurry(self, job: Job) -> None: ...

    async def keep_notes(self, notes: dict[str, Any]) -> None: ...


class Coordinator:
    def __init__(
        self,
        layout: Layout,
        queue: BlockQueue,
        history: History,
        status: Status,
        shards: Shards,
        reads: KeptReads,
        recorder: Recorder | None = None,
        observe_commit: CommitObserver | None = None,
    ) -> None:
        self.is_writer = True
        self.notes: dict[str, Any] = {}
        self.history = history
        self.shards = shards
        self._reads = reads
        self._layout = layout
        self._queue = queue
        self._status = status
        self._recorder = recorder
        self.observe_commit = observe_commit
        self._recovered_writes = [ledger.only_writes(counts) for counts in shards.counts()]

    # From the engine.

    async def keep_note(self, name: str, value: object) -> None:
        plain = unpack(pack(value))  # as the next opening will find it
        if name not in self.notes or self.notes[name] != plain:
            self.notes = {**self.notes, name: plain}
            if self._recorder is not None:
                await self._recorder.keep_notes(self.notes)

    async def claim(self) -> None:
        """It is the writer from the start."""

    def seal(self, job: BlockJob, store: int, batch: Batch) -> Applied | None:
        return self.shards.seal(job, store, batch, self)

    def commit(self, job: BlockJob, unsealed: list[int]) -> None:
        self.shards.commit(job, unsealed, self)

    def abort(self, job: BlockJob) -> None:
        if self._status.stopped is None:
            self.shards.roll_back(job)

    def undo(self, job: UndoJob) -> None:
        self.shards.undo(job, self)

    def hurry(self, job: Job) -> None:
        if self._recorder is not None:
            self._recorder.hurry(job)

    def lend_memory(self, size: int) -> None:
        self.shards.lend_memory(size)

    # From the shards and the journal.

    def applied(self, job: Job) -> None:
        if self._recorder is None:
            self.publish(job.seq)
        else:
            self._recorder.record(job)
        if isinstance(job, BlockJob):
            job.batches = {}  # so that their keys are freed now, not when the last caller lets go

    def refused(self, job: BlockJob, error: Exception) -> None:
        self._queue.fail(job, error)
        self.abort(job)
        self._status.progress.fire()

    def publish(self, last_seq: int) -> None:
        queue = self._queue
        while queue.pending and (job := queue.pending[0]).seq <= last_seq:
            event, forgotten = self.history.publish(job, queue.undo_blocks)
            self.shards.publish(job.seq, forgotten)
            queue.complete(event)
            if self.observe_commit is not None and isinstance(job, BlockJob):
                self.observe_commit(time.perf_counter() - job.submitted_at)
        self._status.progress.fire()

    # Reading.

    async def pin(self, block: int | None) -> Pin:
        await self.shards.reads.make_room()
        self._status.check()
        history, chain = self.history, self.history.chain
        kept = chain.head if block is None else chain.find(block)
        moment = history.archive.moment(kept or chain.head)
        is_head = kept is chain.head
        pin, link = self.shards.reads.pin([] if is_head or kept is None else history.blocks_after(kept)), kept
        if kept is None and block is not None:
            try:
                link = await self._reads.link_at(moment, chain, block)
            except BaseException:
                self.shards.reads.unpin(pin)
                raise
        self._reads.attach(pin, moment, link)
        return Pin(
            pin, link.clock if link else None, history.position if is_head or link is None else link.position
        )

    def feed(self, stores: list[int], after: str | None) -> RingFeed:
        return RingFeed(self._status, self.history.events, self.history.position if after is None else after)

    async def stats(self) -> dict[str, Any]:
        self._status.check()
        counts = [
            ledger.combined(own, recovered, -1)
            for own, recovered in zip(self.shards.counts(), self._recovered_writes, strict=True)
        ]
        depths, queued = self.shards.mailbox_depths(), len(self._queue.pending)
        return stats_of(self.history, self._layout.schemas, counts, depths, queued, self.notes)

    async def digest(self) -> str:
        return await digest_of(self._reads, await self.pin(None), self._layout.schemas)
