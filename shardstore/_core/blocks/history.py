"""What has been published: the chain, what each kept block did, and the latest events."""

from collections import Counter, deque

from shardstore._core.blocks.chain import Chain, Link
from shardstore._core.blocks.jobs import BlockChanges, BlockJob, Event, Job, UndoJob
from shardstore._core.kept.archive import Archive
from shardstore._model.checks import shown
from shardstore._model.clock import Clock
from shardstore.errors import HistoryError

_REMEDY = "Read the state anew through a view or a scan, and subscribe after its position."


class Published:
    """The kept blocks after event number `seq`. A client has this much of a node's history."""

    def __init__(self, chain: Chain, seq: int, position: str) -> None:
        self.chain = chain
        self.seq = seq
        self.position = position

    @property
    def head(self) -> Clock | None:
        link = self.chain.head
        return None if link is None else link.clock


class History(Published):
    def __init__(self, chain: Chain, seq: int, position: str, archive: Archive) -> None:
        super().__init__(chain, seq, position)
        self.archive = archive
        self._last_let_go: Link | None = None
        self._lingering: list[int] = []  # final steps that wait for the end of their bundle
        self.events = EventRing(seq, position)
        self._undoable: dict[int, BlockChanges] = {}
        self.undos: deque[tuple[int, int, int]] = deque(maxlen=256)  # the seq, last kept block and depth

    @property
    def base(self) -> Link | None:
        """The block that the base may be flushed to: no undo reaches it, and every kept event follows it."""
        if self.chain.whole:
            return None
        oldest = self.chain.links[0]
        return oldest if oldest.seq < self.seq and not oldest.is_inside_bundle else self._last_let_go

    def publish(self, job: Job, undo_blocks: int) -> tuple[Event, list[int]]:
        """Returns its event, and the steps whose changes the shards need no longer keep."""
        parent = self.chain.head
        forgotten = self._let_go(job.advance(self.chain, undo_blocks))
        if isinstance(job, BlockJob):
            changes = self._undoable[job.seq] = BlockChanges(job.link.clock, job.applied)
            event = Event(job.position, False, changes.clock, [changes])
            if not self.archive.is_idle:
                self.archive.record(job.link, parent, job.applied, job.drops)
        elif isinstance(job, UndoJob):
            undone = [link.seq for link in reversed(job.undone)]
            event = Event(job.position, True, self.head, [self._undoable.pop(seq) for seq in undone])
            forgotten = [job.seq, *undone]
            self.archive.undo(job.to)
            self.undos.append((job.seq, job.to, len(undone)))
        self.seq, self.position = job.seq, job.position
        self.events.append(event, undo_blocks)
        return event, forgotten

    def trim(self, undo_blocks: int) -> list[int]:
        return self._let_go(self.chain.trim(undo_blocks))

    def blocks_after(self, link: Link) -> list[int]:
        seqs = [*self._lingering, *(later.seq for later in self.chain.links)]
        return [seq for seq in seqs if seq > link.seq]

    def _let_go(self, links: list[Link]) -> list[int]:
        seqs: list[int] = []
        for link in links:
            self._undoable.pop(link.seq, None)
            if link.is_inside_bundle:
                self._lingering.append(link.seq)
                continue
            if self._lingering:
                seqs += self._lingering
                self._lingering.clear()
            self._last_let_go = link
            seqs.append(link.seq)
        return seqs


class EventRing:
    """A subscriber is only a place in here, so it holds nothing back. `awaited` counts those that wait."""

    def __init__(self, seq: int, position: str) -> None:
        self._events: deque[Event] = deque()
        self._floor_seq = seq  # of the event before the oldest kept
        self._floor_position = position
        self.awaited: Counter[int] = Counter()

    def append(self, event: Event, keep: int) -> None:
        """A feed that was waiting is owed all that is published before it gets to run, however much."""
        events = self._events
        events.append(event)
        while len(events) > (keep or 1) and self._floor_seq not in self.awaited:
            self._floor_position = events.popleft().position
            self._floor_seq += 1

    def seq_of(self, position: str) -> int:
        if position == self._floor_position:
            return self._floor_seq
        digits = position.rpartition("-")[2]
        if digits.isascii() and digits.isdigit() and len(digits) < 20:
            at = int(digits) - self._floor_seq - 1
            if 0 <= at < len(self._events) and self._events[at].position == position:
                return int(digits)
        raise HistoryError(f"position {shown(position)} is too old, or of another database. {_REMEDY}")

    def after(self, seq: int) -> Event | None:
        at = seq - self._floor_seq
        if at < 0:
            raise HistoryError(f"the subscriber fell behind the {len(self._events)} kept events. {_REMEDY}")
        return self._events[at] if at < len(self._events) else None
