"""The order of blocks and undos: what may be submitted, what is queued, and what a failure takes along.

The coordinator and the client of a node share this. Its state changes in synchronous steps only, and
callers merely submit and wait, so cancelling a caller cannot leave half a block.
"""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable

from shardstore._actors.jobs import Event, Job
from shardstore._actors.wakeup import Wakeup
from shardstore._core.batch import Batch
from shardstore._core.chain import Chain, Link
from shardstore._core.merge import Applied
from shardstore._core.quick_reads import ReadGate
from shardstore._core.read_cache import ReadCache
from shardstore._core.schema import Schema
from shardstore._core.windows import Drop
from shardstore._model.clock import Clock
from shardstore._model.store import Catalog
from shardstore.errors import BlockError, UnavailableError

QUEUED_BLOCKS_MAX = 64
QUEUED_WRITES_MAX = 250_000
_WRITES_BETWEEN_YIELDS = 1_000
_WEIGHT_OF_A_BLOCK = 50


class _Turn:
    """A lock that counts its line. A bare one looks free between a release and the next waiter's waking."""

    def __init__(self) -> None:
        self.in_line = 0
        self._lock = asyncio.Lock()

    async def __aenter__(self) -> None:
        self.in_line += 1
        try:
            await self._lock.acquire()
        except BaseException:
            self.in_line -= 1
            raise

    async def __aexit__(self, *exception: object) -> None:
        self.in_line -= 1
        self._lock.release()


class Sequencer(ABC):
    def __init__(self, catalog: Catalog, shards: int, undo_blocks: int, position: str) -> None:
        self.catalog = catalog
        self.schemas = [Schema(store.name, store.policy, store.value_type) for store in catalog.stores]
        self.shards = shards
        self.undo_blocks = undo_blocks
        self.published = Chain()
        self.position = position
        self.stopped: UnavailableError | None = None
        self.closing = False
        self.progress = Wakeup()
        self.alarms: list[Callable[[], None]] = []  # called when `drain` has an error to raise
        self.gate = ReadGate()
        self.tip_caches = [ReadCache() for _ in catalog.stores]
        self.tip_version = 0
        self.pending: deque[Job] = deque()
        self._tip = Chain()
        self._open: Job | None = None
        self._failure: Exception | None = None
        self._turn = _Turn()
        self._queued_weight = 0
        self._weight_since_yield = 0
        self._windowed = [(index, store) for index, store in enumerate(catalog.stores) if store.windows]

    async def begin(self, clock: Clock, cursor: str | None) -> Job:
        if self._turn.in_line or not self._has_room():
            self._check_can_submit(f"block {clock.number}")
            async with self._turn:
                await self._make_room()
        if self._open or self._failure or self.closing or self.stopped:
            self._check_can_submit(f"block {clock.number}")
        self._tip.check(clock)
        self._open = job = self._new_block(clock, cursor, self._drops(clock))
        return job

    def seal(self, job: Job, store: int, batch: Batch) -> None:
        job.check()
        job.batches[store] = batch
        self.tip_version += 1
        self._send_seal(job, store, batch)

    def abort(self, job: Job) -> None:
        if self._open is job:
            self._open = None
        if job.error is None:
            job.error = BlockError(f"{job.name()} was abandoned. Enter it again to apply it.")
            job.changed.fire()
            self._forget_tip()
            self._send_abort(job)

    def submit(self, job: Job, batches: dict[int, Batch], wait: bool) -> None:
        """Close the open block. `batches` are those of the stores that it did not seal."""
        self._open = None
        job.check()
        job.unattended = not wait
        job.batches.update(batches)
        job.weight = _WEIGHT_OF_A_BLOCK + sum([len(batch.order.route) for batch in job.batches.values()])
        self._enqueue(job)
        self._send_commit(job, batches)

    def should_yield(self, job: Job) -> bool:
        """A writer that never waits must still let the actors and other tasks run."""
        self._weight_since_yield += job.weight
        if self._weight_since_yield < _WRITES_BETWEEN_YIELDS:
            return False
        self._weight_since_yield = 0
        return True

    async def wait_for(self, job: Job) -> Event:
        self.hurry()
        try:
            return await job.published()
        except asyncio.CancelledError:
            job.unattended = True
            raise

    async def undo(self, to: int) -> Event:
        job = await self.submit_undo(to)
        return await self.wait_for(job)

    async def submit_undo(self, to: int) -> Job:
        self._check_can_submit("undo")
        async with self._turn:
            await self._make_room()
            await self._settle()
            self._check_can_submit("undo")
            job = self._new_undo(self._tip.above(to))
            if job.undone:
                self._enqueue(job)
                self._forget_tip()
                self._send_undo(job, to)
            else:
                job.event = Event(self.position, True, self.head(), [])
            return job

    async def drain(self) -> None:
        if self._turn.in_line:
            async with self._turn:
                pass
        await self._settle()
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure.with_traceback(None)
        self.check_running()

    async def finish(self) -> None:
        """Refuse new work and wait for what is queued. Raises a failure that `drain` has not raised."""
        self.closing = True
        if self._open is not None:
            self._fail(self._open, _closed())
            self._send_abort(self._open)
        await self._settle()
        if self._failure is not None:
            raise self._failure.with_traceback(None)

    def stop(self, error: UnavailableError | None = None) -> None:
        """End all work, because of `error` or else because the database is closed."""
        if self.stopped is None:
            self.stopped = error or _closed()
            self.gate.shards = []
            if first := (self.pending[0] if self.pending else self._open):
                self._fail(first, self.stopped)
            self.progress.fire()
            self._sound_alarms()

    def check_running(self) -> None:
        if self.stopped is not None:
            raise self.stopped.with_traceback(None)

    def head(self) -> Clock | None:
        link = self.published.head
        return None if link is None else link.clock

    def _check_can_submit(self, what: str) -> None:
        self.check_running()
        if self.closing:
            raise _closed()
        if self._open is not None:
            raise BlockError(
                f"{what} cannot start while {self._open.name()} is open. Leave that block first."
            )
        if self._failure is not None:
            raise self._failure.with_traceback(None)

    def _has_room(self) -> bool:
        return len(self.pending) < QUEUED_BLOCKS_MAX and self._queued_weight < QUEUED_WRITES_MAX

    async def _make_room(self) -> None:
        while self.pending and not self._has_room():
            self.hurry()
            await self.progress.wait()

    async def _settle(self) -> None:
        last = self.pending[-1].seq if self.pending else 0
        while self.pending and self.pending[0].seq <= last:
            self.hurry()
            await self.progress.wait()

    def _drops(self, clock: Clock) -> dict[int, list[Drop]]:
        drops: dict[int, list[Drop]] = {}
        latest = -1 if self._tip.head is None else self._tip.head.latest
        for index, store in self._windowed:
            drops[index] = []
            for window in store.windows:
                current = window.id(clock)
                if current <= latest // window.seconds - window.keep:
                    raise BlockError(
                        f"block {clock.number}: its timestamp {clock.timestamp} falls into window "
                        f"{window.segment}:{current} of store {store.name!r}, which closed by time {latest}. "
                        "Check the source's times, or raise the window's keep."
                    )
                drops[index].append((window.segment, current - window.keep))
        return drops

    def _next_seq(self) -> int:
        return (self.pending[-1].seq if self.pending else self.gate.published) + 1

    def _new_block(self, clock: Clock, cursor: str | None, drops: dict[int, list[Drop]]) -> Job:
        seq = self._next_seq()
        position = self._position_of(seq)
        return Job(seq, position, self._tip.next_link(seq, position, clock, cursor), drops)

    def _new_undo(self, undone: list[Link]) -> Job:
        seq = self._next_seq()
        job = Job(seq, self._position_of(seq), None, {})
        job.undone = undone
        return job

    def _enqueue(self, job: Job) -> None:
        job.advance(self._tip, self.undo_blocks)
        self.pending.append(job)
        self._queued_weight += job.weight
        self.tip_version += 1

    def _note_applied(self, job: Job, store: int, applied: Applied) -> None:
        job.applied[store] = applied
        self.tip_caches[store].follow(applied)

    def _complete(self, event: Event) -> None:
        """The oldest pending job is published."""
        job = self.pending.popleft()
        self._queued_weight -= job.weight
        job.batches = {}
        job.event = event
        job.changed.fire()
        self.progress.fire()

    def _fail(self, first: Job, error: Exception) -> None:
        """Fail a job and all that came after it, the open block included."""
        doomed = [] if self._open is None else [self._open]
        while first in self.pending:
            doomed.append(self.pending.pop())
            self._queued_weight -= doomed[-1].weight
        for job in doomed:
            job.error = job.error or error
            job.end_reads()
            job.changed.fire()
            if job.unattended:
                self._failure = error  # one that is already here belongs to a later block
        self._tip = self.published.copy()
        for job in self.pending:
            job.advance(self._tip, self.undo_blocks)
        self._forget_tip()
        self.progress.fire()
        if self._failure is not None:
            self._sound_alarms()

    def _sound_alarms(self) -> None:
        for alarm in self.alarms:
            alarm()

    def _forget_tip(self) -> None:
        self.tip_version += 1
        for cache in self.tip_caches:
            cache.clear()

    @abstractmethod
    def hurry(self) -> None:
        """Someone waits for the queue, so do not hold it back to share a sync."""

    @abstractmethod
    def _position_of(self, seq: int) -> str: ...

    @abstractmethod
    def _send_seal(self, job: Job, store: int, batch: Batch) -> None: ...

    @abstractmethod
    def _send_commit(self, job: Job, batches: dict[int, Batch]) -> None: ...

    @abstractmethod
    def _send_abort(self, job: Job) -> None: ...

    @abstractmethod
    def _send_undo(self, job: Job, to: int) -> None: ...


def _closed() -> UnavailableError:
    return UnavailableError("the database is closed. Use it inside its `async with`, or open it again.")
