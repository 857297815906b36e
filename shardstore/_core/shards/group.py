"""The shards that live in one process: all of them, or just one. Placements only carry messages here.

A step is a block or an undo, numbered by a rising `seq`. A group applies a step at once, and keeps its
changes until it is told to forget them. Readers do not see a step until it is published.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from shardstore._core.schema import Schema
from shardstore._core.shards import ledger
from shardstore._core.shards.bundles import Bundle, Share, resolved
from shardstore._core.shards.past import Past
from shardstore._core.shards.periods import Drop
from shardstore._core.shards.ranges import Entries, KeyRange, Page
from shardstore._core.shards.windows import OpenPeriods
from shardstore._core.structures import ELSEWHERE, Batch, Changes, Counts, ShardMaps

# In place of a pin's number, which is positive.
PUBLISHED = 0
TIP = -1  # with every step that has been applied

Lookup = Callable[[object], object]  # gives a key's stored value, `None` or `ELSEWHERE`


def nowhere(key: object) -> object:
    """The look-up of what is never at hand."""
    return ELSEWHERE


class ShardGroup:
    def __init__(self, schemas: list[Schema], shards: int) -> None:
        self.maps = [ShardMaps(schema, shards) for schema in schemas]
        self.steps: dict[int, dict[int, Changes | Share]] = {}
        self.bundles: dict[int, Bundle] = {}  # those that are open, by store
        self._has_bundled = False
        self._shards = shards
        self.pins: dict[int, dict[int, Past]] = {}
        self._periods = [OpenPeriods(maps) for maps in self.maps]
        self._last_seq = 0
        self._step: dict[int, Changes | Share] = {}  # of `_last_seq`
        self._published = 0
        self._unpublished_changes: dict[int, list[Changes]] = {}  # by store, kept from one read to the next

    def apply(self, seq: int, store: int, batch: Batch, drops: Sequence[Drop] | None) -> Changes:
        """Raises `WriteFailed`, having changed nothing in this store."""
        changes = self.maps[store].apply(batch, self._periods[store].take_closed(drops) if drops else ())
        if seq != self._last_seq:
            self._last_seq = seq
            self._step = self.steps[seq] = {}
        self._step[store] = changes
        if self.pins or self._unpublished_changes:
            self._show_readers(store, changes)
        return changes

    def undo(self, seq: int, undone: list[int]) -> dict[int, Changes]:
        """Takes back published blocks, as a step of its own."""
        self._last_seq = seq
        inverses = self._revert(undone)
        self.steps[seq] = {**inverses}
        return inverses

    def roll_back(self, first_seq: int) -> list[tuple[int, Changes]]:
        """Takes back steps that were never published, and returns what they had done, by store."""
        seqs = range(first_seq, self._last_seq + 1)
        self._revert(seqs)
        self._last_seq = min(self._last_seq, first_seq - 1)
        return [(store, step.merged()) for seq in seqs for store, step in self.steps.pop(seq, {}).items()]

    def publish(self, seq: int, forgotten: Iterable[int]) -> None:
        if self._unpublished_changes and seq != self._published:
            self._unpublished_changes.clear()
        self._published = seq
        for final in forgotten:
            self.steps.pop(final, None)

    # Bundles. No step of one may be published while it is open, and the tip is then behind.

    def open_bundle(self, schema: Schema) -> None:
        """All of the store's keys must be in memory."""
        self.bundles[schema.index], self._has_bundled = Bundle(schema, self._shards), True

    def defer(self, seq: int, store: int, batch: Callable[[], Batch], drops: Sequence[Drop] | None) -> Share:
        """In place of `apply`, for a batch that is known to succeed."""
        bundle = self.bundles[store]
        bundle.shares.append(share := Share(bundle, seq, batch, drops))
        if seq != self._last_seq:
            self._last_seq = seq
            self._step = self.steps[seq] = {}
        self._step[store] = share
        return share

    def close_bundle(self, store: int, net: Batch, writes_by_shard: list[int]) -> None:
        bundle, maps = self.bundles.pop(store), self.maps[store]
        bundle.net = maps.apply(net, ())
        maps.recount(bundle.net, writes_by_shard)
        self._show_readers(store, bundle.net)

    def catch_up(self) -> None:
        """Ends the open bundles, by applying their blocks one by one."""
        while self.bundles:
            store, bundle = self.bundles.popitem()
            for changes in bundle.apply_each(self.maps[store], self._periods[store]):
                self._show_readers(store, changes)

    def latest_changes(self, store: int) -> list[Changes]:
        """Of the kept steps, newest first, as far back as they are at hand."""
        steps = (step[store] for step in reversed(self.steps.values()) if store in step)
        return [step.merged() for step in takewhile(lambda step: not isinstance(step, Share), steps)]

    # Reading.

    def lookup(self, pin: int, store: int) -> Lookup:
        if pin == TIP:
            return self.maps[store].get
        return partial(self._get_published, store) if pin == PUBLISHED else self.pins[pin][store].get

    def read(self, pin: int, store: int, keys: list[str]) -> list[object]:
        return list(map(self.lookup(pin, store), keys))

    def pin(self, pin: int, only_store: int | None, later_blocks: list[int]) -> None:
        """Keeps the state as it was before `later_blocks` and all that is not yet published."""
        seqs = [*later_blocks, *self._unpublished()]
        stores = range(len(self.maps)) if only_store is None else [only_store]
        self.pins[pin] = {store: Past(self.maps[store], self._changes_of(store, seqs)) for store in stores}

    def unpin(self, pin: int) -> None:
        self.pins.pop(pin, None)

    def page(self, pin: int, store: int, wanted: KeyRange, count: int) -> Page:
        return self.pins[pin][store].page(wanted, count)

    def published_counts(self, store: int) -> list[Counts]:
        return self.maps[store].counts(self._changes_of(store, self._unpublished()))

    def largest(self, store: int) -> ledger.Largest:
        return ledger.largest(self._entries_in_memory(store))

    def _entries_in_memory(self, store: int) -> Iterator[Entries]:
        """At the tip, which must not move meanwhile."""
        live = Past(self.maps[store], [])
        rest: KeyRange | None = KeyRange()
        while rest is not None:
            keys, values, rest = live.page(rest, 4096)
            yield keys, values

    def _get_published(self, store: int, key: object) -> object:
        if self._last_seq > self._published:
            if store not in self._unpublished_changes:
                self._unpublished_changes[store] = self._changes_of(store, self._unpublished())
            if (value := Changes.value_before(self._unpublished_changes[store], key)) is not ELSEWHERE:
                return value
        return self.maps[store].get(key)

    def _revert(self, seqs: Sequence[int]) -> dict[int, Changes]:
        self.catch_up()
        inverses = {}
        for store in {store for seq in seqs for store in self.steps.get(seq, ())}:
            inverse = inverses[store] = Changes.inverse(self._changes_of(store, reversed(seqs)))
            self.maps[store].restore(inverse)
            self._show_readers(store, inverse)
        return inverses

    def _show_readers(self, store: int, changes: Changes) -> None:
        self._unpublished_changes.pop(store, None)
        for pasts in self.pins.values():
            if store in pasts:
                pasts[store].follow(changes)

    def _unpublished(self) -> range:
        return range(self._published + 1, self._last_seq + 1)

    def _changes_of(self, store: int, seqs: Iterable[int]) -> list[Changes]:
        found: Any = [step[store] for step in map(self.steps.get, seqs) if step is not None and store in step]
        if self._has_bundled:
            found = resolved(found)
        changes: list[Changes] = found
        return changes
