"""The coordinator: hands jobs to the shards, has the journal log what they accept, and publishes it.

A job is published in one synchronous step, once the journal (if there is one) has it on disk. The
coordinator reacts to calls and replies instead of running as a task, which saves each block a turn of the
event loop.
"""

import hashlib
import time
from collections.abc import Callable
from typing import Any, Protocol

from shardstore._actors.engine import Layout
from shardstore._actors.feed import RingFeed
from shardstore._actors.interfaces import Pin, Shards
from shardstore._actors.status import Status
from shardstore._core.blocks.chain import Link
from shardstore._core.blocks.history import History
from shardstore._core.blocks.jobs import Applied, BlockJob, Job, UndoJob
from shardstore._core.blocks.queue import BlockQueue
from shardstore._core.digest import digest_bytes
from shardstore._core.shards import ledger
from shardstore._core.shards.ranges import KeyRange
from shardstore._core.structures import Batch
from shardstore._model.values.codec import pack, unpack
from shardstore.errors import HistoryError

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
        recorder: Recorder | None = None,
        observe_commit: CommitObserver | None = None,
    ) -> None:
        self.is_writer = True
        self.notes: dict[str, Any] = {}
        self.history = history
        self.shards = shards
        self._layout = layout
        self._queue = queue
        self._status = status
        self._recorder = recorder
        self._observe_commit = observe_commit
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
            if self._observe_commit is not None and isinstance(job, BlockJob):
                self._observe_commit(time.perf_counter() - job.submitted_at)
        self._status.progress.fire()

    # Reading.

    async def pin(self, block: int | None) -> Pin:
        await self.shards.reads.make_room()
        self._status.check()
        chain = self.history.chain
        if block is None or (chain.head is not None and block == chain.head.number):
            return Pin(self.shards.reads.pin([]), self.history.head, self.history.position)
        link = chain.find(block)
        if link is None:
            kept = f"from {chain.links[0].number} to {chain.links[-1].number}" if chain.links else "none yet"
            raise HistoryError(f"block {block} is not among the kept blocks ({kept}). Pick one of those.")
        return self.pin_link(link)

    def pin_link(self, link: Link) -> Pin:
        return Pin(self.shards.reads.pin(self.history.blocks_after(link)), link.clock, link.position)

    def feed(self, stores: list[int], after: str | None) -> RingFeed:
        return RingFeed(self._status, self.history.events, self.history.position if after is None else after)

    async def stats(self) -> dict[str, Any]:
        self._status.check()
        head = self.history.head
        counts = [
            ledger.combined(own, recovered, -1)
            for own, recovered in zip(self.shards.counts(), self._recovered_writes, strict=True)
        ]
        report = ledger.report(self._layout.schemas, counts, self.shards.mailbox_depths())
        for name, store in report["stores"].items():
            store["stale"] = name in self.notes.get("stale", ())
        return {
            "head": None if head is None else head.number,
            "position": self.history.position,
            "undoable_blocks": self.history.chain.depth(),
            "queued_blocks": len(self._queue.pending),
            **report,
        }

    async def digest(self) -> str:
        pin, reads, whole = await self.pin(None), self.shards.reads, hashlib.sha256()
        try:
            for schema in sorted(self._layout.schemas, key=lambda schema: schema.name):
                own = hashlib.sha256()
                async for keys, values in reads.pages(pin.number, schema.index, KeyRange()):
                    own.update(digest_bytes(schema, keys, values))
                whole.update(pack([schema.name, own.digest()]))
        finally:
            reads.unpin(pin.number)
        return whole.hexdigest()
