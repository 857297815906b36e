"""A block or an undo on its way to being published, and the event that it becomes."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Protocol

from shardstore._core.blocks.chain import Chain, Link
from shardstore._core.shards.periods import Drop
from shardstore._core.structures import Batch, Changes, Counts
from shardstore._model.clock import Clock

Drops = Mapping[int, Sequence[Drop]]  # by store
Closed = Mapping[int, tuple[Drop, ...]]


class Applied(Protocol):
    """What a block did to a store. From remote shards, it is merged only when someone reads it."""

    def merged(self) -> Changes: ...

    def counts(self) -> list[Counts]: ...


class BlockChanges(NamedTuple):
    clock: Clock
    by_store: Mapping[int, Applied]


class Event(NamedTuple):
    """`blocks` is the block committed, or the blocks undone with the newest first."""

    position: str
    is_undo: bool
    head: Clock | None
    blocks: list[BlockChanges]


class Job:
    """It ends with an `event` or an `error`. `writer` is whoever left it to the queue without waiting."""

    __slots__ = ("deflated_bytes", "error", "event", "position", "seq", "writer", "writes")

    def __init__(self, seq: int, position: str) -> None:
        self.seq = seq
        self.position = position
        self.writes = 0
        self.deflated_bytes = 0  # by which compressed batches make its event smaller than it is to replay
        self.writer: object = None
        self.event: Event | None = None
        self.error: Exception | None = None

    def name(self) -> str:
        raise NotImplementedError

    def advance(self, chain: Chain, undo_blocks: int) -> list[Link]:
        """Moves `chain` past this job. Returns the blocks that are no longer kept."""
        raise NotImplementedError

    def check(self) -> None:
        if self.error is not None:
            raise self.error.with_traceback(None)


class BlockJob(Job):
    """`batches` are those that have gone to the shards, and `applied` what has come back.

    `closed` has the periods that may not be written, for each store that keeps its closed keys.
    """

    __slots__ = ("applied", "batches", "closed", "drops", "is_open", "link", "submitted_at")

    def __init__(self, link: Link, drops: Drops, closed: Closed = MappingProxyType({})) -> None:
        Job.__init__(self, link.seq, link.position)
        self.submitted_at = 0.0
        self.link = link
        self.drops = drops
        self.closed = closed
        self.is_open = True
        self.batches: dict[int, Batch] = {}
        self.applied: dict[int, Applied] = {}

    def name(self) -> str:
        return f"block {self.link.number}"

    def advance(self, chain: Chain, undo_blocks: int) -> list[Link]:
        chain.push(self.link)
        return chain.trim(undo_blocks)


class UndoJob(Job):
    __slots__ = ("undone",)

    def __init__(self, seq: int, position: str, undone: list[Link]) -> None:
        Job.__init__(self, seq, position)
        self.undone = undone

    @property
    def to(self) -> int:
        return self.undone[0].number - 1

    def name(self) -> str:
        return "an undo"

    def advance(self, chain: Chain, undo_blocks: int) -> list[Link]:
        chain.pop(len(self.undone))
        return []
