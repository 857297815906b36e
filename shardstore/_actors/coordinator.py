"""The coordinator: sends each shard its writes, judges the replies, logs, and publishes.

Several blocks may be in flight. Shards apply them as they come; the coordinator concludes rounds in
order, and has the shards roll back from the first block that fails. A block is published in one
synchronous step, once the journal (if there is one) has it on disk. It reacts to replies directly
instead of running as a task, which saves every block a turn of the event loop.
"""

import hashlib
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import Any, Protocol

from shardstore._actors.engine import Engine, Entries, KeyRange, Pin
from shardstore._actors.event_ring import EventRing, RingFeed
from shardstore._actors.jobs import BlockChanges, Event, Job
from shardstore._actors.mailbox import Mailbox, Message
from shardstore._actors.shard_reads import ShardReads
from shardstore._core import shard as messages
from shardstore._core.batch import Batch, empty_batch
from shardstore._core.chain import Chain, Link
from shardstore._core.codec import pack
from shardstore._core.digest import digest_bytes
from shardstore._core.ledger import Ledger, only_growth
from shardstore._core.merge import Applied
from shardstore._core.rounds import Forgets, Round, first_failure
from shardstore._core.windows import Drop
from shardstore._model.checks import shown
from shardstore._model.clock import Clock
from shardstore._model.position import new_epoch, position_text
from shardstore._model.store import Catalog
from shardstore.errors import HistoryError, LimitError, UnavailableError

_UNSENT_FORGETS_MAX = 64
_SEGMENTS_NAMED = 3

Conclude = Callable[[Job, Round], None]


class Recorder(Protocol):
    """Makes jobs durable, and then calls `Coordinator.publish`."""

    def record(self, job: Job) -> None: ...

    def hurry(self) -> None: ...


class Coordinator(Engine):
    def __init__(self, catalog: Catalog, shards: int, undo_blocks: int) -> None:
        self.epoch = new_epoch()
        super().__init__(catalog, shards, undo_blocks, position_text(self.epoch, 0))
        self.ledger = Ledger(catalog, shards)
        self.recorder: Recorder | None = None
        self.replaying = False
        self.observe_commit: Callable[[float], None] | None = None
        self._ring = EventRing(0, self.position)
        self._rounds: deque[Round] = deque()
        self._undoable: dict[int, BlockChanges] = {}
        self._forgets = Forgets(shards)
        self.attach([])

    def attach(self, mailboxes: list[Mailbox]) -> None:
        self._mailboxes = mailboxes
        self.reads = ShardReads(self, mailboxes)
        self.gate.shards = [mailbox.shard for mailbox in mailboxes if mailbox.shard is not None]

    async def greet_shards(self) -> None:
        """Tell remote shards what they are, and wait until they run."""
        if not self.gate.shards:
            stores = [[schema.name, schema.policy, schema.value_type] for schema in self.schemas]
            await self.reads.ask({shard: (stores, shard, self.shards) for shard in range(self.shards)})

    def stop(self, error: UnavailableError | None = None) -> None:
        super().stop(error)
        self._rounds.clear()
        self.reads.abandon()

    # Recovery.

    def restore(self, chain: Chain, seq: int, position: str) -> None:
        self.published, self._tip = chain, chain.copy()
        self.gate.published, self.position = seq, position
        self._ring = EventRing(seq, position)

    async def replay_block(
        self, clock: Clock, cursor: str | None, batches: dict[int, Batch], drops: dict[int, list[Drop]]
    ) -> None:
        await self._make_room()
        self._check_can_submit("recovery")
        self.submit(self._new_block(clock, cursor, drops), batches, wait=False)

    def keep_history(self, undo_blocks: int) -> None:
        """Nothing may be pending."""
        self.undo_blocks = undo_blocks
        self._tip.trim(undo_blocks)
        self._forget(self.published.trim(undo_blocks))

    # Writing.

    def _position_of(self, seq: int) -> str:
        return position_text(self.epoch, seq)

    def hurry(self) -> None:
        if self.recorder is not None:
            self.recorder.hurry()

    def _send_seal(self, job: Job, store: int, batch: Batch) -> None:
        self._apply(job, {store: batch}, self._conclude_seal)

    def _send_commit(self, job: Job, batches: dict[int, Batch]) -> None:
        job.submitted_at = time.perf_counter()
        for store in job.drops:
            if store not in job.batches:
                batches[store] = job.batches[store] = empty_batch(self.shards)
        self._apply(job, batches, self._conclude_commit)

    def _send_abort(self, job: Job) -> None:
        if job.batches:
            self._roll_back(job)

    def _send_undo(self, job: Job, to: int) -> None:
        self._broadcast(job, (messages.UNDO, job.seq, [link.seq for link in job.undone]), self._conclude_undo)

    def _apply(self, job: Job, batches: dict[int, Batch], conclude: Conclude) -> None:
        round_ = self._start(job, conclude)
        round_.plan(self.schemas, batches, job.drops, not self.gate.shards)
        mailboxes, take_reply = self._mailboxes, round_.take_reply
        for shard, message in round_.messages(job.seq, self._forgets, self.gate.published):
            mailboxes[shard].send(message, take_reply)
        if not round_.waiting:
            self._advance()

    def _broadcast(self, job: Job | None, message: Message, conclude: Conclude | None = None) -> None:
        round_ = self._start(job, conclude)
        round_.waiting = self.shards
        for mailbox in self._mailboxes:
            mailbox.send(message, round_.take_reply)

    def _start(self, job: Job | None, conclude: Conclude | None) -> Round:
        round_ = Round(job, conclude, self._advance)
        self._rounds.append(round_)
        self.gate.tip_settled = False
        return round_

    def _advance(self) -> None:
        rounds = self._rounds
        while rounds and not rounds[0].waiting:
            round_ = rounds.popleft()
            job = round_.job
            if job is not None and job.error is None:
                round_.conclude(job, round_)
        if not rounds:
            self.gate.tip_settled = True
            self.progress.fire()

    def _conclude_seal(self, job: Job, round_: Round) -> None:
        if self._passes(job, round_.results()):
            job.changed.fire()

    def _conclude_commit(self, job: Job, round_: Round) -> None:
        if self._passes(job, round_.results()):
            self._accept(job)

    def _passes(self, job: Job, by_store: dict[int, Applied]) -> bool:
        store = self.ledger.first_refused(by_store, self.replaying)
        if store < 0:
            for store, applied in by_store.items():
                self._note_applied(job, store, applied)
            return True
        if by_store[store].has_failure():
            self._reject(job, first_failure(by_store[store], self._place(job, store)))
        else:
            self._explain_size(job, store, self.ledger.size_after(store, by_store[store]))
        return False

    def _conclude_undo(self, job: Job, round_: Round) -> None:
        for store in range(len(self.schemas)):
            growth = {shard: reply[store] for shard, reply in round_.replies.items()}
            job.applied[store] = only_growth(growth, self.shards)
        self._accept(job)

    def _explain_size(self, job: Job, store: int, size: int) -> None:
        """Ask for the largest segments as this block left them. Later rounds wait behind the question."""
        self._broadcast(None, (messages.ROLL_BACK, job.seq + 1))
        question = (messages.LARGEST, store, _SEGMENTS_NAMED)
        self._broadcast(job, question, partial(self._reject_size, store, size))
        self._rounds.rotate(1)

    def _reject_size(self, store: int, size: int, job: Job, round_: Round) -> None:
        largest = sorted(tuple(pair) for reply in round_.replies.values() for pair in reply)
        named = ", ".join(f"{shown(name)} ({-held:,} bytes)" for held, name in largest[:_SEGMENTS_NAMED])
        error = LimitError(
            f"{self._place(job, store)}: it would hold {size:,} bytes, above max_bytes of "
            f"{self.catalog.stores[store].max_bytes:,}. Its largest first segments are {named}. "
            "Free old keys with a Window or delete_prefix, or raise max_bytes. The block was not applied."
        )
        self._reject(job, error)

    def _place(self, job: Job, store: int) -> str:
        return f"{job.name()}, store {self.schemas[store].name!r}"

    def _reject(self, job: Job, error: Exception) -> None:
        self._fail(job, error)
        self._roll_back(job)

    def _roll_back(self, job: Job) -> None:
        if self.stopped is None:
            self._broadcast(None, (messages.ROLL_BACK, job.seq))

    def _accept(self, job: Job) -> None:
        self.ledger.accept(job.applied)
        if self.recorder is None:
            self.publish(job.seq)
        else:
            self.recorder.record(job)
            job.batches = {}  # so that their keys are freed now, not after the sync

    def publish(self, last_seq: int) -> None:
        while self.pending and self.pending[0].seq <= last_seq:
            job = self.pending[0]
            blocks = self._publish_undo(job) if job.link is None else self._publish_block(job, job.link)
            self._forget(job.advance(self.published, self.undo_blocks))
            self.ledger.publish(job.applied)
            self.gate.published, self.position = job.seq, job.position
            event = Event(job.position, job.link is None, self.head(), blocks)
            self._ring.append(event, self.undo_blocks)
            self._complete(event)

    def _publish_block(self, job: Job, link: Link) -> list[BlockChanges]:
        changes = self._undoable[job.seq] = BlockChanges(link.clock, job.applied)
        if not self.gate.shards:
            for store, applied in job.applied.items():
                self.reads.caches[store].follow(applied)
        if self.observe_commit is not None:
            self.observe_commit(time.perf_counter() - job.submitted_at)
        return [changes]

    def _publish_undo(self, job: Job) -> list[BlockChanges]:
        for cache in self.reads.caches:
            cache.clear()
        return [self._undoable[link.seq] for link in reversed(job.undone)]

    def _forget(self, seqs: list[int]) -> None:
        for seq in seqs:
            self._undoable.pop(seq, None)
        for shard in self._forgets.add(seqs, _UNSENT_FORGETS_MAX):
            self._mailboxes[shard].send((messages.FORGET, self._forgets.take(shard), self.gate.published))

    # Reading.

    async def _fetch(self, pin: int, store: int, keys: list[str]) -> list[object]:
        return await self.reads.get_many(pin, store, keys)

    async def pin(self, block: int | None) -> Pin:
        await self.reads.wait_for_room()
        self.check_running()
        chain = self.published
        if block is None or (chain.head is not None and block == chain.head.number):
            return Pin(self.reads.pin([]), self.head(), self.position)
        link = chain.find(block)
        if link is None:
            kept = f"from {chain.links[0].number} to {chain.links[-1].number}" if chain.links else "none yet"
            raise HistoryError(f"block {block} is not among the kept blocks ({kept}). Pick one of those.")
        return self.pin_link(link)

    def pin_link(self, link: Link) -> Pin:
        later = [above.seq for above in self.published.above(link.number)]
        return Pin(self.reads.pin(later), link.clock, link.position)

    def unpin(self, number: int) -> None:
        self.reads.unpin(number)

    def pages(self, pin: int, store: int, wanted: KeyRange) -> AsyncGenerator[Entries]:
        return self.reads.pages(pin, store, wanted)

    def feed(self, stores: list[int], after: str | None) -> RingFeed:
        return RingFeed(self, self._ring, self.position if after is None else after)

    def check_position(self, position: str) -> None:
        self._ring.seq_of(position)

    async def stats(self) -> dict[str, Any]:
        self.check_running()
        head = self.head()
        return {
            "head": None if head is None else head.number,
            "position": self.position,
            "undoable_blocks": self.published.depth(),
            "queued_blocks": len(self.pending),
            **self.ledger.report([mailbox.depth for mailbox in self._mailboxes]),
        }

    async def digest(self) -> str:
        pin = await self.pin(None)
        whole = hashlib.sha256()
        try:
            for store, schema in sorted(enumerate(self.schemas), key=lambda pair: pair[1].name):
                own = hashlib.sha256()
                async for keys, values in self.pages(pin.number, store, KeyRange()):
                    own.update(digest_bytes(schema, keys, values))
                whole.update(pack([schema.name, own.digest()]))
        finally:
            self.unpin(pin.number)
        return whole.hexdigest()
