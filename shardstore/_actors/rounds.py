"""One round of messages to the shards, and what their replies amount to."""

from collections.abc import Callable
from typing import Any

from shardstore._actors.jobs import Job
from shardstore._actors.ledger import Growth
from shardstore._actors.mailbox import Mailbox, Message
from shardstore._core.batch import Batch, Part
from shardstore._core.changes import Outcome, outcome_from_wire
from shardstore._core.merge import Applied
from shardstore._core.routing import shard_of
from shardstore._core.schema import Schema
from shardstore._core.shard import MALFORMED
from shardstore._core.windows import Drop
from shardstore.errors import LimitError, ShardstoreError, WriteError

# A store, its part, its drops, and a client's order to check the part by.
Work = tuple[int, Part | bytes, list[tuple[int, str, int]], object]


class Round:
    """`conclude` is called once all shards have replied and all earlier rounds are concluded."""

    __slots__ = ("_advance", "batches", "conclude", "is_commit", "job", "replies", "waiting", "work")

    def __init__(
        self, job: Job | None, conclude: Callable[["Round"], None] | None, advance: Callable[[], None]
    ) -> None:
        self.job = job
        self.conclude = conclude
        self.is_commit = False
        self.batches: dict[int, Batch] = {}
        self.work: dict[int, list[Work]] = {}
        self.replies: dict[int, Any] = {}
        self.waiting = 0
        self._advance = advance

    def send(self, mailbox: Mailbox, message: Message) -> None:
        def on_reply(reply: object) -> None:
            self.replies[mailbox.number] = reply
            self.waiting -= 1
            if not self.waiting:
                self._advance()

        self.waiting += 1
        mailbox.send(message, on_reply)

    def plan(self, store: int, schema: Schema, batch: Batch, drops: list[Drop], packed: bool) -> None:
        self.batches[store] = batch
        drops_by_shard: dict[int, list[tuple[int, str, int]]] = {}
        for at, (segment, closed) in enumerate(drops):
            shard = shard_of(segment, schema.seed, len(batch.parts))
            drops_by_shard.setdefault(shard, []).append((at - len(drops), segment, closed))
        check = (batch.order.route, batch.order.spanning) if batch.untrusted else None
        for shard, part in enumerate(batch.parts):
            if part is not None or shard in drops_by_shard:
                sent = part or Part()
                work = (store, sent.packed() if packed else sent, drops_by_shard.get(shard, []), check)
                self.work.setdefault(shard, []).append(work)

    def results(self) -> tuple[dict[int, Applied], list[Growth]]:
        outcomes: dict[int, list[Outcome | None]] = {
            store: [None] * len(batch.parts) for store, batch in self.batches.items()
        }
        growth: list[Growth] = []
        for shard, replies in self.replies.items():
            for work, reply in zip(self.work[shard], replies, strict=True):
                store = work[0]
                batch = self.batches[store]
                outcome = reply if type(reply) is Outcome else outcome_from_wire(reply, batch.parts[shard])
                outcomes[store][shard] = outcome
                growth.append((store, shard, outcome.key_growth, outcome.byte_growth, outcome.writes))
        return {store: Applied(self.batches[store].order, outcomes[store]) for store in outcomes}, growth


def first_failure(applied: Applied, place: str) -> ShardstoreError:
    """The error of the write that comes first, whichever shard it went to."""
    failed = []
    for shard, outcome in enumerate(applied.outcomes):
        if outcome is not None and outcome.failure:
            if outcome.failed_at == MALFORMED:
                return WriteError(f"{place}: {outcome.failure}")
            failed.append((applied.order.place_of(shard, outcome.failed_at), outcome.failure))
    return LimitError(f"{place}, {min(failed)[1]} The block was not applied.")
