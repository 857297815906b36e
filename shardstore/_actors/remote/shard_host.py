"""A shard outside the coordinator's process. Run as a module, it serves its parent."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardstore._core.schema import schemas_of
from shardstore._core.shards.backed import BackedGroup
from shardstore._core.shards.group import ShardGroup
from shardstore._core.shards.ledger import Largest
from shardstore._core.shards.over_base import OverBase
from shardstore._core.shards.periods import Drop
from shardstore._core.shards.ranges import KeyRange, Page
from shardstore._core.structures import Counts, WriteFailed
from shardstore._core.wire.batches import batch_of_part
from shardstore._core.wire.lists import ListSender
from shardstore._core.wire.outcomes import Outcome, outcomes_of, outcomes_to_wire
from shardstore._model.catalog import Catalog
from shardstore._model.values.codec import pack, unpack
from shardstore.errors import StateError, UnavailableError

if TYPE_CHECKING:
    from shardstore._actors.remote.shard_base import ShardBase


_CHANGING_PRESSURE = ("warm", "lend", "end_flush", "ping")
_BYTES_BETWEEN_TIDIES_MAX = 1 << 16  # of messages. Looking at every store after each would cost too much
_ONLY_READING = ("read", "page")  # so their failure leaves the shard sound


class ShardHost:
    """Each message names one of the methods after `answer_all`. The first starts it."""

    def __init__(self) -> None:
        self._group = ShardGroup([], 1)
        self._base: ShardBase | None = None
        self._over: OverBase | None = None
        self._lists = ListSender()
        self._calls = 0
        self._bytes_until_tidy = self._bytes_between_tidies = 0

    def answer(self, message: bytes) -> bytes:
        published, forgotten, method, *arguments = unpack(message)
        self._group.publish(published, forgotten)
        try:
            result = getattr(self, method)(*arguments)
        except (StateError, UnavailableError) as error:
            return pack([None, None, [isinstance(error, StateError), str(error), method in _ONLY_READING]])
        if not isinstance(self._group, BackedGroup):
            return pack([None, result, None])
        if self._bytes_until_tidy <= 0 or method in _CHANGING_PRESSURE:
            self._group.tidy()
            self._bytes_until_tidy = self._bytes_between_tidies
        reply = pack([self._group.pressure, result, None])
        self._bytes_until_tidy -= len(message) + len(reply)
        return reply

    def answer_all(self, call: int, messages: list[bytes]) -> list[bytes]:
        """For Dask, which may repeat a call, or restart a lost actor empty."""
        if call != self._calls:
            raise RuntimeError(f"call {call} came where {self._calls} was due, so the shard's state is lost")
        self._calls += 1
        return [self.answer(message) for message in messages]

    def start(self, catalog: Any) -> None:
        stores = Catalog.from_wire(catalog).stores
        self._schemas = {limited: schemas_of(stores, limited) for limited in (False, True)}
        self._group = ShardGroup(self._schemas[True], 1)

    def start_whole(self, catalog: Any) -> None:
        """For a folder that it cannot read. It is then given its keys by `load`."""
        self.start(catalog)
        self._group = self._backed = BackedGroup(self._schemas[True], 1, None)

    def start_over_base(
        self,
        catalog: Any,
        path: bytes,
        ids: dict[str, int],
        budget: int,
        shards: int,
        shard: int,
        counts: list[Any],
    ) -> None:
        from shardstore._actors.remote.shard_base import ShardBase

        self.start(catalog)
        self._group = self._backed = BackedGroup(self._schemas[True], 1, budget)
        self._backed.start_outside([[Counts(*own)] for own in counts])
        self._bytes_between_tidies = min(budget // 32, _BYTES_BETWEEN_TIDIES_MAX)
        self._base = ShardBase(Path(os.fsdecode(path)), ids)
        self._over = OverBase(
            self._backed, [self._base.share(one, shard, shards) for one in self._schemas[True]]
        )

    def ping(self) -> None:
        pass

    def apply(self, seq: int, work: list[Any]) -> list[object]:
        """An outcome for each store's part."""
        return [self._apply_part(seq, *own) for own in work]

    def undo(self, seq: int, undone: list[int]) -> list[tuple[int, Counts]]:
        return [
            (store, own)
            for store, changes in self._group.undo(seq, undone).items()
            for own in changes.counts()
        ]

    def roll_back(self, first_seq: int) -> None:
        self._group.roll_back(first_seq)

    def load(self, store: int, keys: list[str], values: list[object]) -> None:
        self._group.maps[store].load(tuple(keys), tuple(values))

    def largest(self, store: int) -> Largest:
        return (self._over or self._group).largest(store)

    def read(self, pin: int, store: int, keys: list[str]) -> list[object]:
        return (self._over or self._group).read(pin, store, keys)

    def pin(self, pin: int, only_store: int | None, later_blocks: list[int]) -> None:
        self._group.pin(pin, only_store, later_blocks)

    def unpin(self, pin: int) -> None:
        self._group.unpin(pin)

    def page(self, pin: int, store: int, wanted: list[Any], count: int) -> Page:
        return (self._over or self._group).page(pin, store, KeyRange(*wanted), count)

    def remember(self, store: int, keys: list[str], values: list[object]) -> None:
        self._backed.residences[store].remember(keys, values)

    def lend(self, size: int) -> None:
        self._backed.lend(size)

    def warm(self) -> bool:
        return self._over is not None and self._over.warm()

    def begin_flush(self, seq: int) -> list[Counts]:
        counts = self._backed.begin_flush(seq)
        self._backed.sort_flushing()
        return [own for (own,) in counts]

    def flushing_page(self, pin: int, store: int, wanted: list[Any], count: int) -> Page:
        return self._backed.flushing_page(pin, store, KeyRange(*wanted), count)

    def end_flush(self) -> None:
        self._backed.end_flush()
        if self._base is not None:
            self._base.close()  # the next read opens it as it is now

    def _apply_part(
        self, seq: int, store: int, limited: bool, part: bytes | None, sent_drops: list[Any]
    ) -> object:
        schema, drops = self._schemas[limited][store], [Drop(*drop) for drop in sent_drops]
        batch = batch_of_part(part, schema)
        try:
            outcomes = outcomes_of(
                (self._over or self._group).apply(seq, store, batch, drops), batch, drops, 1
            )
        except WriteFailed as failure:
            outcomes = [Outcome(Counts(), b"", failure.place, str(failure))]
        return outcomes_to_wire(outcomes, schema, self._lists)[0]


if __name__ == "__main__":
    from shardstore._system.child import serve_parent

    serve_parent(ShardHost().answer)
