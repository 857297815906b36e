"""The coordinator: hands jobs to the shards, has the journal log what they accept, and publishes it.

A job is published in one synchronous step, once the journal (if there is one) has it on disk. The
coordinator reacts to calls and replies instead of running as a task, which saves each block a turn of the
event loop.
"""

import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

from shardstore._actors.engine import Layout
from shardstore._actors.feed import RingFeed
from shardstore._actors.interfaces import Pin, Shards
from shardstore._actors.kept_reads import KeptReads
from shardstore._actors.status import Status
from shardstore._actors.summaries import digest_of, stats_of
from shardstore._core.blocks.chain import Link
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
        self.has_had_subscribers = False
        self.before_waiting: Callable[[], None] | None = None
        self._together: deque[range] = deque()
        self._durable_seq = 0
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
        if self.before_waiting is not None:
            self.before_waiting()
        if self._recorder is not None:
            self._recorder.hurry(job)

    def lend_memory(self, size: int) -> None:
        self.shards.lend_memory(size)

    # From a bundler.

    def hold_back(self) -> None:
        """The jobs from the next one on are not published before `let_through`."""
        self._together.append(range(self._queue.next_seq(), sys.maxsize))

    def let_through(self, *, together: bool) -> None:
        first = self._together.pop().start
        if together:
            self._together.append(range(first, self._queue.next_seq()))
        self._publish_durable()

    def _publish_durable(self) -> None:
        if self._status.stopped is None:
            self.publish(self._durable_seq)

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
        if self._together:  # the jobs before it must not wait for it
            self._together = deque(seqs for seqs in self._together if seqs.stop == sys.maxsize)
            self._publish_durable()
        self._status.progress.fire()

    def publish(self, last_seq: int) -> None:
        queue, self._durable_seq = self._queue, last_seq
        while self._together and self._together[0].stop <= last_seq + 1:
            self._together.popleft()
        if self._together:
            last_seq = min(last_seq, self._together[0].start - 1)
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
        chain = self.history.chain
        if block is None:
            return self._pin_kept(chain.head)
        kept = chain.find(block)
        return await self._pin_in_history(block) if kept is None else self._pin_kept(kept)

    def _pin_kept(self, link: Link | None) -> Pin:
        history = self.history
        later_blocks, position = list[int](), history.position
        if link is not None and link is not history.chain.head:
            later_blocks, position = history.blocks_after(link), link.position
        number = self.shards.reads.pin(later_blocks)
        self._reads.attach(number, history.archive.moment(link), link)
        return Pin(number, link.clock if link else None, position)

    async def _pin_in_history(self, block: int) -> Pin:
        """It holds the head, from which the stores' histories lead back."""
        chain = self.history.chain
        moment, number = self.history.archive.moment(chain.head), self.shards.reads.pin([])
        try:
            link = await self._reads.link_at(moment, chain, block)
        except BaseException:
            self.shards.reads.unpin(number)
            raise
        self._reads.attach(number, moment, link)
        return Pin(number, link.clock, link.position)

    def feed(self, stores: list[int], after: str | None) -> RingFeed:
        self.has_had_subscribers = True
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
