"""One round of messages to the shards, and what their replies amount to."""

from __future__ import annotations

from typing import Any

from shardstore._core.batch import Batch, Part, empty_part
from shardstore._core.changes import Outcome, outcome_from_wire
from shardstore._core.merge import Applied
from shardstore._core.routing import shard_of
from shardstore._core.schema import Schema
from shardstore._core.shard import APPLY, MALFORMED
from shardstore._core.windows import Drop
from shardstore.errors import LimitError, ShardstoreError, WriteError


class Round:
    """`conclude` is called with `job` once all shards have replied and all earlier rounds are concluded."""

    def __init__(self, job: Any, conclude: Any, on_complete: Any) -> None:
        self.job = job
        self.conclude = conclude
        self.replies: dict[int, Any] = {}
        self.waiting = 0
        self._on_complete = on_complete
        self._batches: dict[int, Batch] = {}
        self._work: dict[int, list[object]] = {}
        self._stores: dict[int, list[int]] = {}

    def take_reply(self, shard: int, reply: object) -> None:
        self.replies[shard] = reply
        self.waiting -= 1
        if not self.waiting:
            self._on_complete()

    def plan(
        self, schemas: list[Schema], batches: dict[int, Batch], drops: dict[int, list[Drop]], packed: bool
    ) -> None:
        for store in sorted(batches):
            self._batches[store] = batches[store]
            self._plan_store(store, schemas[store], drops.get(store), packed)
        self.waiting = len(self._work)

    def _plan_store(self, store: int, schema: Schema, drops: list[Drop] | None, packed: bool) -> None:
        batch = self._batches[store]
        drops_by_shard: dict[int, list[object]] = {}
        if drops is not None:
            for at, (segment, closed) in enumerate(drops):
                owner = shard_of(segment, schema.seed, len(batch.parts))
                drops_by_shard.setdefault(owner, []).append((at - len(drops), segment, closed))
        check = (batch.order.route, batch.order.spanning) if batch.untrusted else None
        for shard, part in enumerate(batch.parts):
            own_drops = drops_by_shard.get(shard)
            if part is not None or own_drops is not None:
                sent: Part = empty_part() if part is None else part
                self._work.setdefault(shard, []).append(
                    (store, sent.packed() if packed else sent, own_drops, check)
                )
                self._stores.setdefault(shard, []).append(store)

    def messages(self, seq: int, forgets: Forgets, published: int) -> list[Any]:
        """Each shard that has work, with its message."""
        work, self._work = self._work, {}
        return [(shard, (APPLY, seq, own, forgets.take(shard), published)) for shard, own in work.items()]

    def results(self) -> dict[int, Applied]:
        by_store: dict[int, Applied] = {}
        for store, batch in self._batches.items():
            by_store[store] = Applied(batch.order, [None] * len(batch.parts))
        for shard, stores in self._stores.items():
            replies: list[object] = self.replies[shard]
            for at, store in enumerate(stores):
                reply = replies[at]
                part = self._batches[store].parts[shard]
                outcome = reply if isinstance(reply, Outcome) else outcome_from_wire(reply, part)
                by_store[store].outcomes[shard] = outcome
        return by_store


class Forgets:
    """The steps that shards need no longer keep. They hear of them with their next block."""

    def __init__(self, shards: int) -> None:
        self._unsent: list[list[int]] = [[] for _ in range(shards)]

    def add(self, seqs: list[int], most: int) -> list[int]:
        """Returns the shards for which more than `most` wait."""
        overdue: list[int] = []
        for shard, unsent in enumerate(self._unsent):
            unsent.extend(seqs)
            if len(unsent) > most:
                overdue.append(shard)
        return overdue

    def take(self, shard: int) -> list[int]:
        unsent = self._unsent[shard]
        self._unsent[shard] = []
        return unsent


def first_failure(applied: Applied, place: str) -> ShardstoreError:
    """The error of the write that comes first, whichever shard it went to."""
    failed: list[tuple[int, str]] = []
    for shard, outcome in enumerate(applied.outcomes):
        if outcome is not None and outcome.failure:
            if outcome.failed_at == MALFORMED:
                return WriteError(f"{place}: {outcome.failure}")
            failed.append((applied.order.place_of(shard, outcome.failed_at), outcome.failure))
    return LimitError(f"{place}, {min(failed)[1]} The block was not applied.")
