"""A shard outside the coordinator's process. Run as a module, it serves its parent."""

from typing import Any

from shardstore._core.schema import schemas_of
from shardstore._core.shards.group import ShardGroup
from shardstore._core.shards.ranges import KeyRange, Page
from shardstore._core.shards.windows import Drop
from shardstore._core.structures import Counts, WriteFailed
from shardstore._core.wire.batches import batch_of_part
from shardstore._core.wire.lists import ListSender
from shardstore._core.wire.outcomes import Outcome, outcomes_of, outcomes_to_wire
from shardstore._model.catalog import Catalog
from shardstore._model.values.codec import pack, unpack


class ShardHost:
    """Each message names one of the methods after `answer_all`. The first is `start`."""

    def __init__(self) -> None:
        self._group = ShardGroup([], 1)
        self._lists = ListSender()
        self._calls = 0

    def answer(self, message: bytes) -> bytes:
        published, forgotten, method, *arguments = unpack(message)
        self._group.publish(published, forgotten)
        return pack(getattr(self, method)(*arguments))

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

    def load(self, store: int, keys: list[str], values: list[object]) -> Counts:
        maps = self._group.maps[store]
        size = maps.size
        maps.load(tuple(keys), tuple(values))
        return Counts(len(keys), maps.size - size)

    def largest(self, store: int, count: int) -> list[tuple[int, str]]:
        return self._group.largest(store, count)

    def read(self, pin: int, store: int, keys: list[str]) -> list[object]:
        return list(map(self._group.lookup(pin, store), keys))

    def pin(self, pin: int, only_store: int | None, later_blocks: list[int]) -> None:
        self._group.pin(pin, only_store, later_blocks)

    def unpin(self, pin: int) -> None:
        self._group.unpin(pin)

    def page(self, pin: int, store: int, wanted: list[Any], count: int) -> Page:
        return self._group.page(pin, store, KeyRange(*wanted), count)

    def _apply_part(
        self, seq: int, store: int, limited: bool, part: bytes | None, sent_drops: list[Any]
    ) -> object:
        schema, drops = self._schemas[limited][store], [Drop(*drop) for drop in sent_drops]
        batch = batch_of_part(part, schema)
        try:
            outcomes = outcomes_of(self._group.apply(seq, store, batch, drops), batch, drops, 1)
        except WriteFailed as failure:
            outcomes = [Outcome(Counts(), b"", failure.place, str(failure))]
        return outcomes_to_wire(outcomes, schema, self._lists)[0]


if __name__ == "__main__":
    from shardstore._system.child import serve_parent

    serve_parent(ShardHost().answer)
