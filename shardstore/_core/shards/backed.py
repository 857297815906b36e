"""A group of shards whose final keys are in a base, so that memory need not hold them all."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from shardstore._core.schema import Schema
from shardstore._core.shards import ledger
from shardstore._core.shards.bundles import Share, resolved
from shardstore._core.shards.cold import Shelf, all_pages
from shardstore._core.shards.group import ShardGroup
from shardstore._core.shards.periods import Drop
from shardstore._core.shards.ranges import Entries, KeyRange, Page
from shardstore._core.shards.residence import Residence
from shardstore._core.structures import ELSEWHERE, Batch, Changes, Counts, Settled
from shardstore._model.values.appended import value_size

WARMED_PAGE_KEYS = 4096
_EVICTED_AT_ONCE_MAX = 16 << 20
_STEPS_PER_SETTLED_MAX = 4  # a flush costs as much as the kept steps weigh, so it must free a share of that
_COLD_KEYS_SUMMED_MAX = 200_000  # an error must not wait for a scan of the whole base
_PAGE_BYTES_MAX = 1 << 20


class Pressure(NamedTuple):
    """The stores that have keys outside memory; and whether it is over budget until the next flush."""

    cold_stores: Sequence[int] = ()
    is_short: bool = False
    used_bytes: int = 0


class BackedGroup(ShardGroup):
    """A read of the base is outdated once `flushes` has risen, since memory may then forget changes."""

    def __init__(self, schemas: list[Schema], shards: int, budget: int | None) -> None:
        super().__init__(schemas, shards)
        self.residences = list(map(Residence, schemas, self.maps, self._periods))
        self.pressure = Pressure()
        self.flushes = 0
        self.has_budget = budget is not None
        self._budget = self._whole_budget = budget
        self._tidy_above = budget or 0
        self._never_final: set[int] = set()
        self._has_evicted = False
        self._warmed_to: dict[int, KeyRange | None] = {}

    def start_outside(self, counts: list[list[Counts]]) -> None:
        """What the base holds, by store and shard."""
        for maps, by_shard in zip(self.maps, counts, strict=True):
            for shard, own in enumerate(by_shard):
                maps.start_outside(shard, own.keys, own.bytes)

    # Steps.

    def apply(self, seq: int, store: int, batch: Batch, drops: Sequence[Drop] | None) -> Changes:
        """Its residence must have been supplied with what the batch needs."""
        changes = ShardGroup.apply(self, seq, store, batch, drops)
        if self.maps[store].outside_keys:
            self.residences[store].absent.update(changes.removed())
        return changes

    def undo(self, seq: int, undone: list[int]) -> dict[int, Changes]:
        self._never_final.update([seq, *undone])
        return super().undo(seq, undone)

    def publish(self, seq: int, forgotten: Iterable[int]) -> None:
        self._settle(forgotten)
        ShardGroup.publish(self, seq, ())

    def _revert(self, seqs: Sequence[int]) -> dict[int, Changes]:
        inverses = super()._revert(seqs)
        for store, inverse in inverses.items():
            if self.maps[store].outside_keys:
                self.residences[store].absent.update(inverse.removed())
        return inverses

    def _settle(self, seqs: Iterable[int]) -> None:
        residences, bundled = self.residences, dict[int, list[Changes | Share]]()
        for seq in seqs:
            step = self.steps.pop(seq, {})
            if seq in self._never_final:
                self._never_final.remove(seq)
                continue
            for store, changes in step.items():
                if isinstance(changes, Share) or store in bundled:
                    bundled.setdefault(store, []).append(changes)
                else:
                    residences[store].settled.add(changes)
        for store, steps in bundled.items():
            for own in resolved(steps):
                residences[store].settled.add(own)

    # Reading.

    def page_over(self, pin: int, store: int, wanted: KeyRange, count: int, cold: Page) -> Page:
        """Lays memory over the base's page of the same range, read since the last flush."""
        past, absent = self.pins[pin][store], self.residences[store].absent
        keys, values, rest = past.page(wanted.before(cold.rest), count)
        if rest is None:
            rest = cold.rest
        else:
            rest = wanted._replace(stop=rest.stop) if wanted.reverse else wanted._replace(start=rest.start)
        if rest == wanted:
            return Page([], [], wanted)
        passed, found = wanted.before(rest), dict(zip(keys, values, strict=True))
        get = past.overlay.get
        for key, value in zip(cold.keys, cold.values, strict=True):
            if get(key) is ELSEWHERE and key not in absent and passed.holds(key):
                found[key] = value
        keys = sorted(found, reverse=wanted.reverse)
        return Page(keys, [found[key] for key in keys], rest)

    def largest_over(self, store: int, shelf: Shelf) -> ledger.Largest:
        maps, absent = self.maps[store], self.residences[store].absent

        def cold_entries() -> Iterator[Entries]:
            for keys, values in all_pages(shelf, KeyRange()):
                kept = [at for at, key in enumerate(keys) if maps.get(key) is ELSEWHERE and key not in absent]
                yield [keys[at] for at in kept], [values[at] for at in kept]

        is_summed = 0 < maps.outside_keys <= _COLD_KEYS_SUMMED_MAX
        pages = chain(self._entries_in_memory(store), cold_entries() if is_summed else ())
        return ledger.largest(pages, is_summed or not maps.outside_keys)

    # Flushing.

    def begin_flush(self, seq: int) -> list[list[Counts]]:
        """Sets aside the keys that changed up to this final step, and returns the counts after it."""
        self._settle([own for own in self.steps if own <= seq])
        for residence in self.residences:
            residence.settled.close()
            residence.flushing, residence.settled = residence.settled, Settled()
        return [maps.counts(self._changes_of(store, self.steps)) for store, maps in enumerate(self.maps)]

    def sort_flushing(self) -> None:
        """This may run on another thread."""
        for residence in self.residences:
            residence.flushing.sort()

    def flushing_page(self, pin: int, store: int, wanted: KeyRange, count: int) -> Page:
        """Those keys, with their values at the pin. A deleted key has `None`."""
        keys = self.residences[store].flushing.keys_from(wanted.start, count)
        past = self.pins[pin][store]
        if keys and not past.has_caught_up():
            return Page([], [], wanted)
        values = [None if value is ELSEWHERE else value for value in map(past.overlay.get, keys)]
        is_last = len(keys) < count
        if self.residences[store].has_wide_values:
            size = 0
            for at, value in enumerate(values):
                if size > _PAGE_BYTES_MAX:
                    keys, values, is_last = keys[:at], values[:at], False
                    break
                size += 0 if value is None else value_size(value)
        return Page(keys, values, None if is_last else wanted.past(keys[-1]))

    def end_flush(self) -> None:
        """The base has them now."""
        for residence in self.residences:
            residence.flushing = Settled()
        self.flushes += 1
        self._tidy_above = self._budget or 0

    # The budget.

    def lend(self, size: int) -> None:
        """Keeps that much of the budget free from now on, but no more than half."""
        if self._budget is not None and self._whole_budget is not None:
            budget = max(self._whole_budget - size, self._whole_budget // 2)
            self._tidy_above += budget - self._budget
            self._budget = budget

    def tidy(self) -> None:
        """Evicts if memory is over its budget, from the largest stores, so that small ones stay whole."""
        if self._budget is None:
            return
        sizes = [residence.memory() for residence in self.residences]
        used, is_short = sum(sizes), self.pressure.is_short and self._tidy_above > self._budget
        if used > self._tidy_above:
            self.catch_up()
            self._has_evicted, is_short = True, False
            goal = self._budget - min(self._budget // 8, _EVICTED_AT_ONCE_MAX)
            untouched = used
            for store in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
                if used <= self._budget or untouched <= self._budget // 8:
                    break
                untouched -= sizes[store]
                residence, steps = self.residences[store], self._changes_of(store, self.steps)
                residence.evict(used - goal, steps)
                used += residence.memory() - sizes[store]
                settled = len(residence.settled) + len(residence.flushing)
                if (
                    used > self._budget
                    and settled
                    and settled * _STEPS_PER_SETTLED_MAX >= sum(map(len, steps))
                ):
                    is_short = True
                    break
            # What cannot leave must grow by a share before it is looked through again.
            self._tidy_above = self._budget if used <= self._budget else used + used // 8
        self.pressure = Pressure(
            [store for store, maps in enumerate(self.maps) if maps.outside_keys], is_short, used
        )

    def next_to_warm(self) -> tuple[int, KeyRange] | None:
        """The smallest store that would fit whole, and what is still to be read of it."""
        lacking = [
            (residence.memory_if_whole() - residence.memory(), store)
            for store, residence in enumerate(self.residences)
            if residence.maps.outside_keys
        ]
        if not lacking or self._has_evicted or self._budget is None:
            return None
        more, store = min(lacking)
        if more + sum(residence.memory() for residence in self.residences) > self._budget * 7 // 8:
            return None
        rest = self._warmed_to.get(store, KeyRange())
        return None if rest is None else (store, rest)

    def warm(self, store: int, page: Page) -> None:
        """Takes the base's page of what `next_to_warm` gave, read since the last flush."""
        self.residences[store].recall(page.keys, page.values)
        self._warmed_to[store] = page.rest
