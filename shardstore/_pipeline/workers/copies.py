"""A worker's copies of the stores that it reads. Each starts empty, and gets keys from the parent.

The worker is ahead of its parent, and applies each block's writes to its copy. A key that has changed since
the last block that the parent published stays in the copy. So for any other key the parent's value is
right, however far the parent has come by the time that it answers. The parent is to a copy what the base
is to a shard, and the same `Residence` keeps that rule.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from shardstore._core.schema import Schema
from shardstore._core.shards.cold import fetched
from shardstore._core.shards.periods import Drop
from shardstore._core.shards.ranges import KeyRange, Page
from shardstore._core.shards.residence import Residence
from shardstore._core.shards.windows import OpenPeriods
from shardstore._core.structures import Batch, Changes, Settled, ShardMaps
from shardstore._pipeline.workers.messages import AskKeys, AskPage, Question

Ask = Callable[[Question], Any]  # blocks until the parent has answered

WARMED_KEYS_MAX = 4096
# A page costs about as much as this many questions. So a store that is read all over soon becomes whole,
# and one of which few keys are read is never copied.
_QUESTIONS_PER_PAGE = 16
_BYTES_OF_A_WARMED_KEY = 256
_UNKNOWN_KEY_COUNT = 2**60


class _Changed(NamedTuple):
    """By one run of blocks. `keys` may lack one that came and went, which the parent may have just now."""

    last_seq: int
    keys: Settled
    removed: list[str]


class ParentShelf:
    def __init__(self, store: int, ask: Ask) -> None:
        self.seconds = 0.0
        self._store = store
        self._ask = ask

    def get_many(self, keys: list[str]) -> list[object]:
        values: list[object] = self._timed(AskKeys(self._store, keys))
        return values

    def page(self, wanted: KeyRange, count: int) -> Page:
        keys, values, is_last = self._timed(AskPage(self._store, wanted, count))
        return Page(keys, values, None if is_last else wanted.past(keys[-1]))

    def _timed(self, question: Question) -> Any:
        started = time.perf_counter()
        try:
            return self._ask(question)
        finally:
            self.seconds += time.perf_counter() - started


class Copy:
    """`room` gives the bytes that all of the stage's copies may still take."""

    def __init__(self, schema: Schema, shards: int, ask: Ask, room: Callable[[], int]) -> None:
        self.shelf = ParentShelf(schema.index, ask)
        self.maps = ShardMaps(schema, shards)
        self.maps.start_outside(0, _UNKNOWN_KEY_COUNT, 0)
        self._periods = OpenPeriods(self.maps)
        self._residence = Residence(schema, self.maps, self._periods)
        self.memory = self._residence.memory
        self._room = room
        self._run = _Changed(0, Settled(), [])
        self._unpublished: deque[_Changed] = deque()
        self._unread: KeyRange | None = KeyRange()  # `None` once it is whole, or cannot become so
        self._questions = 0

    def warm(self) -> None:
        count = min(WARMED_KEYS_MAX, self._room() // _BYTES_OF_A_WARMED_KEY)
        if self._unread is not None and count > 0:
            keys, values, self._unread = self.shelf.page(self._unread, count)
            self._residence.recall(keys, values)
            if self._unread is None:
                self.maps.start_outside(0, -self.maps.outside_keys, 0)
                self._residence.absent.clear()

    def expect(self, batches: list[Batch]) -> None:
        """Gets the keys that these will write, with one question."""
        if self.maps.outside_keys:
            lacking = {key for batch in batches for key in self.maps.lacking(batch)[0]}
            if keys := list(lacking - self._residence.absent):
                self._fetch(keys)

    def apply(self, batch: Batch, drops: Sequence[Drop] | None) -> Changes:
        maps, residence = self.maps, self._residence
        if (needs := residence.needs(batch, drops)) is not None:
            residence.supply(fetched(self.shelf, needs))
            self._count_question()
        changes = maps.apply(batch, self._periods.take_closed(drops) if drops else ())
        if changes:
            self._run.keys.add(changes)
            self._run.removed.extend(removed := changes.removed())
            if maps.outside_keys:
                residence.absent.update(removed)
        return changes

    def end_run(self, last_seq: int) -> Settled:
        """Returns the keys that were changed since the last run ended."""
        self._run.keys.close()
        self._unpublished.append(self._run._replace(last_seq=last_seq))
        self._run = _Changed(0, Settled(), [])
        return self._unpublished[-1].keys

    def read(self, keys: list[str]) -> list[object]:
        values = list(map(self.maps.get, keys))
        if places := self._residence.cold(keys, values):
            for at, value in zip(places, self._fetch([keys[at] for at in places]), strict=True):
                values[at] = value
        return values

    def let_go(self, published_seq: int) -> None:
        while self._unpublished and self._unpublished[0].last_seq <= published_seq:
            self._unpublished.popleft()

    def evict(self, wanted: int) -> None:
        self._residence.evict(wanted, [run.keys for run in self._unpublished])
        for run in self._unpublished if self.maps.outside_keys else ():
            self._residence.absent.update(run.removed)
        self._unread = None

    def _fetch(self, keys: list[str]) -> list[object]:
        values = self.shelf.get_many(keys)
        self._residence.remember(keys, values)
        self._count_question()
        return values

    def _count_question(self) -> None:
        self._questions += 1
        if self._questions % _QUESTIONS_PER_PAGE == 0:
            self.warm()


class Copies:
    def __init__(self, schemas: list[Schema], shards: int, ask: Ask, budget: int) -> None:
        self._budget = budget
        self._tidy_above = budget
        self.by_store = {schema.index: Copy(schema, shards, ask, self._room) for schema in schemas}

    def memory(self) -> int:
        return sum([copy.memory() for copy in self.by_store.values()])

    def tidy(self, published_seq: int) -> None:
        """Evicts from the largest copies, so that small ones stay whole."""
        for copy in self.by_store.values():
            copy.let_go(published_seq)
        if self.memory() > self._tidy_above:
            for copy in sorted(self.by_store.values(), key=lambda copy: -copy.memory()):
                if self._room() < 0:
                    copy.evict(self._budget // 8 - self._room())
            used = self.memory()  # what cannot leave must grow by a share before it is looked through again
            self._tidy_above = self._budget if used <= self._budget else used + used // 8

    def _room(self) -> int:
        return self._budget - self.memory()
