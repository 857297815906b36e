"""A block or an undo on its way to being published, and the event that it becomes."""

from typing import NamedTuple

from shardstore._actors.wakeup import Wakeup
from shardstore._core.batch import Batch
from shardstore._core.chain import Chain, Link
from shardstore._core.merge import Applied
from shardstore._core.quick_reads import QuickReads
from shardstore._core.windows import Drop
from shardstore._model.clock import Clock


class BlockChanges(NamedTuple):
    clock: Clock
    by_store: dict[int, Applied]


class Event(NamedTuple):
    """`blocks` is the block committed, or the blocks undone with the newest first."""

    position: str
    is_undo: bool
    head: Clock | None
    blocks: list[BlockChanges]


class Job:
    """A block, which has a `link`, or else an undo of the blocks in `undone`."""

    __slots__ = (
        "applied",
        "batches",
        "changed",
        "drops",
        "error",
        "event",
        "link",
        "position",
        "reads",
        "seq",
        "submitted_at",
        "unattended",
        "undone",
        "weight",
    )

    def __init__(self, seq: int, position: str, link: Link | None, drops: dict[int, list[Drop]]) -> None:
        self.seq = seq
        self.position = position
        self.link = link
        self.drops = drops
        self.undone: list[Link] = []
        self.batches: dict[int, Batch] = {}
        self.applied: dict[int, Applied] = {}
        self.reads: list[QuickReads] = []  # those of its sealed stores
        self.weight = 0
        self.submitted_at = 0.0
        self.unattended = False  # nobody waits, so a failure must be reported to later calls
        self.event: Event | None = None
        self.error: Exception | None = None
        self.changed = Wakeup()

    def name(self) -> str:
        return "an undo" if self.link is None else f"block {self.link.number}"

    def advance(self, chain: Chain, undo_blocks: int) -> list[int]:
        """Move `chain` past this job. Returns the seqs whose changes are then no longer needed."""
        if self.link is None:
            chain.pop(len(self.undone))
            return [self.seq, *[link.seq for link in self.undone]]
        chain.push(self.link)
        return chain.trim(undo_blocks)

    def end_reads(self) -> None:
        while self.reads:
            self.reads.pop().usable = False

    def check(self) -> None:
        if self.error is not None:
            raise self.error.with_traceback(None)

    async def published(self) -> Event:
        while self.event is None:
            self.check()
            await self.changed.wait()
        return self.event

    async def sealed(self, store: int) -> Applied:
        while self.error is None and store not in self.applied:
            await self.changed.wait()
        self.check()
        return self.applied[store]
