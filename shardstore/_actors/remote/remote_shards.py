"""Writes to remote shards, in rounds of one message to each shard that has work.

Several blocks may be in flight. Shards apply them as they come, rounds are concluded in order, and the
shards roll back from the first block that fails.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from shardstore._actors.interfaces import Listener
from shardstore._actors.remote.mailbox import Mailbox
from shardstore._actors.remote.remote_reads import RemoteReads
from shardstore._actors.status import Status
from shardstore._core.blocks.jobs import Applied, BlockJob, Job, UndoJob
from shardstore._core.schema import Schema
from shardstore._core.shards import ledger
from shardstore._core.shards.routing import shard_of
from shardstore._core.structures import Batch, Counts
from shardstore._core.wire.batches import SplitBatch
from shardstore._core.wire.lists import ListReceiver
from shardstore._core.wire.outcomes import SplitChanges, outcomes_from_wire

Replies = dict[int, Any]  # by shard


class _Round(NamedTuple):
    """`conclude` is called once all `asked` shards have replied, unless the job has failed by then."""

    job: Job
    asked: int
    replies: Replies
    conclude: Callable[[Replies], None]


class _Step(NamedTuple):
    """What the shards have accepted and the coordinator has not yet published."""

    seq: int
    growth: dict[int, list[Counts]]
    applied: dict[int, Applied] | None  # `None` for an undo


class RemoteShards:
    def __init__(self, schemas: list[Schema], mailboxes: list[Mailbox], status: Status) -> None:
        self.reads = RemoteReads(schemas, mailboxes, status)
        self._schemas = schemas
        self._mailboxes = mailboxes
        self._status = status
        self._lists = [ListReceiver() for _ in mailboxes]
        self._rounds: deque[_Round] = deque()
        self._unpublished: deque[_Step] = deque()
        self._counts = [[Counts()] * len(mailboxes) for _ in schemas]
        self._tip_sizes = [0] * len(schemas)

    def seal(self, job: BlockJob, store: int, batch: Batch, listener: Listener) -> None:
        self._apply(job, [store], listener, lambda: None)

    def commit(self, job: BlockJob, unsealed: list[int], listener: Listener) -> None:
        def accept() -> None:
            growth = {store: applied.counts() for store, applied in job.applied.items()}
            self._accept(_Step(job.seq, growth, job.applied))
            listener.applied(job)

        self._apply(job, unsealed, listener, accept)

    def undo(self, job: UndoJob, listener: Listener) -> None:
        def accept(replies: Replies) -> None:
            growth: dict[int, list[Counts]] = {}
            for shard, by_store in replies.items():
                for store, counts in by_store:
                    growth.setdefault(store, [Counts()] * len(replies))[shard] = Counts(*counts)
            self._accept(_Step(job.seq, growth, None))
            listener.applied(job)

        self.reads.at_tip.clear()
        self._ask_all(job, accept, "undo", job.seq, [link.seq for link in job.undone])

    def roll_back(self, job: BlockJob) -> None:
        self.reads.at_tip.clear()
        self._tell_all("roll_back", job.seq)

    def publish(self, seq: int, forgotten: list[int]) -> None:
        while self._unpublished and self._unpublished[0].seq <= seq:
            step = self._unpublished.popleft()
            self._count(step.growth)
            if step.applied is None:
                self.reads.at_head.clear()
            for store, applied in (step.applied or {}).items():
                self.reads.at_head.follow(store, applied)
        for mailbox in self._mailboxes:
            mailbox.publish(seq, forgotten)

    def start_with(self, counts: list[list[Counts]]) -> None:
        """Those of the base, by store and shard."""
        self._counts, self._tip_sizes = list(counts), list(map(_bytes, counts))

    def counts(self) -> list[list[Counts]]:
        return list(self._counts)

    def lend_memory(self, size: int) -> None:
        """Without a folder, no key can leave."""

    def mailbox_depths(self) -> list[int]:
        return [mailbox.depth for mailbox in self._mailboxes]

    def silent_seconds(self) -> list[float]:
        return [mailbox.silent_seconds for mailbox in self._mailboxes]

    def _apply(self, job: BlockJob, stores: list[int], listener: Listener, then: Callable[[], None]) -> None:
        count = len(self._mailboxes)
        results = {
            store: SplitChanges(SplitBatch(*job.batches[store].split(count)), [None] * count)
            for store in stores
        }
        work: dict[int, dict[int, tuple[object, ...]]] = {}
        for store, result in results.items():
            schema, drops = job.batches[store].schema, job.drops.get(store, ())
            dropping = {shard_of(drop.segment, schema.seed, count) for drop in drops}
            for shard, part in enumerate(result.batch.parts):
                if part is not None or shard in dropping:
                    work.setdefault(shard, {})[store] = (store, schema.limited, part, drops)

        def take(shard: int, outcomes: list[Any]) -> None:
            """At once, even for a job that has failed: later lists build on these."""
            for store, wire in zip(work[shard], outcomes, strict=True):
                (results[store].outcomes[shard],) = outcomes_from_wire(
                    [wire], self._schemas[store], self._lists[shard]
                )
            self._take_reply(round_, shard, None)

        def conclude(replies: Replies) -> None:
            if all(self._passes(job, store, result, listener) for store, result in results.items()):
                for store, result in results.items():
                    job.applied[store] = result
                    self.reads.at_tip.follow(store, result)
                then()

        round_ = self._start(job, len(work), conclude)
        for shard, own in work.items():
            self._mailboxes[shard].send(take, "apply", job.seq, list(own.values()))
        self._advance()

    def _passes(self, job: BlockJob, store: int, result: SplitChanges, listener: Listener) -> bool:
        schema = job.batches[store].schema
        if (failure := result.first_failure()) is not None:
            listener.refused(job, ledger.write_refused(job.link.number, schema, failure))
            return False
        growth = _bytes(result.counts())
        size = self._tip_sizes[store] + growth
        if growth <= 0 or schema.max_bytes is None or size <= schema.max_bytes:
            return True

        def refuse(replies: Replies) -> None:
            largest = [ledger.Largest(*reply) for reply in replies.values()]
            listener.refused(job, ledger.size_refused(job.link.number, schema, size, largest))

        # The question is about the store as this block left it, and later rounds wait behind it.
        self._tell_all("roll_back", job.seq + 1)
        self._ask_all(job, refuse, "largest", store)
        self._rounds.rotate(1)
        return False

    def _accept(self, step: _Step) -> None:
        self._unpublished.append(step)
        for store, growth in step.growth.items():
            self._tip_sizes[store] += _bytes(growth)

    def _count(self, growth: dict[int, list[Counts]]) -> None:
        for store, own in growth.items():
            self._counts[store] = ledger.combined(self._counts[store], own)

    def _tell_all(self, method: str, *arguments: object) -> None:
        for mailbox in self._mailboxes:
            mailbox.send(None, method, *arguments)

    def _ask_all(
        self, job: Job, conclude: Callable[[Replies], None], method: str, *arguments: object
    ) -> None:
        round_ = self._start(job, len(self._mailboxes), conclude)
        for mailbox in self._mailboxes:
            mailbox.send(partial(self._take_reply, round_), method, *arguments)

    def _start(self, job: Job, asked: int, conclude: Callable[[Replies], None]) -> _Round:
        self._rounds.append(round_ := _Round(job, asked, {}, conclude))
        self.reads.at_tip.expect()
        return round_

    def _take_reply(self, round_: _Round, shard: int, reply: object) -> None:
        round_.replies[shard] = reply
        self._advance()

    def _advance(self) -> None:
        while self._rounds and len(self._rounds[0].replies) == self._rounds[0].asked:
            round_ = self._rounds.popleft()
            self.reads.at_tip.settle()
            if round_.job.error is None:
                round_.conclude(round_.replies)
            self._status.progress.fire()


def _bytes(counts: list[Counts]) -> int:
    return sum([own.bytes for own in counts])
