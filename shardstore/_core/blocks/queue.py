"""The order of blocks and undos: what may follow what, what is queued, and what a failure takes along.

It is synchronous, and carries nothing out. Its methods return the jobs that a backend must act on.
"""

from collections import deque
from dataclasses import dataclass, field

from shardstore._core.blocks.forecast import Forecast
from shardstore._core.blocks.history import Published
from shardstore._core.blocks.jobs import BlockJob, Event, Job, UndoJob
from shardstore._core.blocks.turns import WindowTurns
from shardstore._model.clock import Clock
from shardstore._model.position import position_text
from shardstore.errors import BlockError

QUEUED_BLOCKS_MAX = 64
QUEUED_WRITES_MAX = 250_000


@dataclass(eq=False)
class Loss:
    """Jobs that nobody waited for have failed. A block above `number` would leave a gap where they were."""

    error: Exception
    number: int
    writers: set[object] = field(default_factory=set)
    is_drained: bool = False
    was_refused: bool = False  # a block or an undo has raised it


class BlockQueue:
    def __init__(self, published: Published, turns: WindowTurns, undo_blocks: int, epoch: str) -> None:
        self.published = published
        self.undo_blocks = undo_blocks
        self.epoch = epoch
        self.pending: deque[Job] = deque()
        self.open: BlockJob | None = None
        self.loss: Loss | None = None
        self.is_stretched = False  # for blocks that are published together, and so must all fit
        self._turns = turns
        self._tip = published.chain.copy()  # with the pending jobs
        self._queued_writes = 0

    def has_room(self) -> bool:
        is_short = len(self.pending) < QUEUED_BLOCKS_MAX and self._queued_writes < QUEUED_WRITES_MAX
        return is_short or self.is_stretched

    def begin(self, clock: Clock, cursor: str | None) -> BlockJob:
        """No block may be open."""
        tip, seq = self._tip, self.next_seq()
        tip.check(clock)
        drops = self._turns.drops_for(clock, tip.head)
        link = tip.next_link(seq, position_text(self.epoch, seq), clock, cursor)
        self.open = job = BlockJob(link, drops, self._turns.closed)
        return job

    def last_number(self) -> int | None:
        """That of the head, once the pending jobs are done."""
        return self._tip.head.number if self._tip.head else None

    def forecast(self) -> Forecast:
        return Forecast(self._tip, self._turns, self.next_seq())

    def submit(self, job: BlockJob) -> None:
        """Queues the open block, whose batches are complete."""
        self.open, job.is_open = None, False
        job.check()
        written = [store for store, batch in job.batches.items() if batch] if job.drops else job.batches
        self._turns.note_written(written)
        job.writes = sum(map(len, job.batches.values()))
        self._enqueue(job)

    def abandon(self, job: BlockJob) -> bool:
        """Ends the open block. Returns whether the shards have something of it to take back."""
        if self.open is job:
            self.open = None
        job.is_open = False
        if job.error is not None or job.event is not None or job in self.pending:
            return False
        job.error = BlockError(f"{job.name()} was abandoned. Enter it again to apply it.")
        self._turns.forget()
        return bool(job.batches)

    def undo(self, to: int) -> UndoJob:
        """Nothing may be pending. With nothing above `to`, the job is complete as it is."""
        seq = self.next_seq()
        job = UndoJob(seq, position_text(self.epoch, seq), self._tip.above(to))
        if job.undone:
            self._turns.forget()
            self._enqueue(job)
        else:
            job.event = Event(self.published.position, True, self.published.head, [])
        return job

    def complete(self, event: Event) -> None:
        """The oldest pending job is published."""
        job = self.pending.popleft()
        self._queued_writes -= job.writes
        job.event = event

    def fail(self, first: Job, error: Exception) -> None:
        """Fails a job and all that came after it, the open block included."""
        if self.open is not None:
            self.open.error, self.open.is_open = self.open.error or error, False
        while first in self.pending:
            job = self.pending.pop()
            self._queued_writes -= job.writes
            job.error = error
            if job.writer is not None:
                self._note_loss(job, error)
        self.catch_up()

    def leave(self, job: Job, writer: object) -> None:
        """Nobody will wait for this job, so its writer must hear of a failure some other way."""
        job.writer = writer
        if job.error is not None:
            self._note_loss(job, job.error)

    def catch_up(self) -> None:
        """Starts over from what is published and pending."""
        self._tip = self.published.chain.copy()
        self._turns.forget()
        for job in self.pending:
            job.advance(self._tip, self.undo_blocks)

    def _note_loss(self, job: Job, error: Exception) -> None:
        """A loss that is here already is of a later job, so this error takes its place."""
        writers = set() if self.loss is None else self.loss.writers
        self.loss = Loss(error, job.link.number if isinstance(job, BlockJob) else -1, writers | {job.writer})

    def next_seq(self) -> int:
        return (self.pending[-1].seq if self.pending else self.published.seq) + 1

    def _enqueue(self, job: Job) -> None:
        job.advance(self._tip, self.undo_blocks)
        self.pending.append(job)
        self._queued_writes += job.writes
