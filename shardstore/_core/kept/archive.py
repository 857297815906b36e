"""What the published blocks after the base's have closed, and the values that they replaced.

History is kept as each key's value *before* a block. So it needs no copy of the state to start from, and the
state at a block is the head's, under the first old value of each key that changed later.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from shardstore._core.blocks.chain import Link
from shardstore._core.blocks.jobs import Applied, Drops
from shardstore._core.kept.sorted_values import SortedValues
from shardstore._core.kept.spans import KeepingByStore, Span
from shardstore._core.schema import Schema
from shardstore._core.shards.bundles import Share
from shardstore._core.shards.periods import Drop
from shardstore._core.shards.windows import closed_by
from shardstore._core.structures import Changes
from shardstore._model.values.appended import Appended, utf8_size, value_size

_BYTES_OF_A_KEY = 200
_number_of = attrgetter("link.number")


class Shortened(NamedTuple):
    """An old list that is the start of the key's next value. Whole lists would cost their square."""

    length: int
    size: int

    def of(self, later: object) -> Appended:
        assert isinstance(later, Appended)
        return Appended(later.items, self.length, self.size)


class KeptBlock(NamedTuple):
    """`history` is `None` if no store kept any. `anchor` is the block before, where a history starts."""

    link: Link
    anchor: Link | None
    history: Mapping[int, Applied] | None
    closed: Mapping[int, SortedValues]


class Moment(NamedTuple):
    """The archive at one head. The base has the blocks up to number `flushed`, and `blocks` the later ones.

    `floors` has the number of the first block that can be read, for each store that keeps its history.
    Those in `complete` have kept it from the start.
    """

    head: Link | None
    flushed: int
    all_blocks: list[KeptBlock]  # which may have grown since
    end: int
    floors: Mapping[int, int]
    complete: frozenset[int]

    def blocks(self, after: int = -1) -> list[KeptBlock]:
        return self.all_blocks[bisect_right(self.all_blocks, after, 0, self.end, key=_number_of) : self.end]

    def last_link(self, number: int) -> Link | None:
        """Of the last block at or below `number`, unless only the base has it."""
        at = bisect_right(self.all_blocks, number, 0, self.end, key=_number_of)
        anchor = self.all_blocks[at].anchor if at < self.end else None
        if anchor is not None and anchor.number <= number:
            return anchor
        return self.all_blocks[at - 1].link if at else None


class Archive:
    """`bytes_held` has, by event, the memory of what the block took out of its stores. No log shows that."""

    def __init__(
        self, schemas: list[Schema], keeping: KeepingByStore, flushed: int, floors: Mapping[str, int]
    ) -> None:
        self.bytes_held: dict[int, int] = {}
        self._schemas = schemas
        self._flushed = flushed
        self._blocks: list[KeptBlock] = []  # only ever appended to, since moments share it
        self._floors = {schema.index: floors[schema.name] for schema in schemas if schema.name in floors}
        self._last_drops: dict[int, Sequence[Drop]] = {}
        self.keep(keeping)

    def keep(self, keeping: KeepingByStore) -> None:
        known = [(schema.index, keeping[schema.name]) for schema in self._schemas if schema.name in keeping]
        self._closed: dict[int, tuple[Span, ...]] = {store: own.closed for store, own in known if own.closed}
        self._history: dict[int, Span] = {store: own.history[0] for store, own in known if own.history}
        self._closed_since = {span.since for spans in self._closed.values() for span in spans}
        self._complete = frozenset(store for store, span in self._history.items() if not span.since)
        self.is_idle = not (self._closed or self._history)
        self.has_history = any(span.until is None for span in self._history.values())

    def record(self, link: Link, parent: Link | None, applied: Mapping[int, Applied], drops: Drops) -> None:
        anchor, history = None, None
        for store, span in self._history.items():
            if span.covers(link.seq):
                history = {} if history is None else history
                if store in applied:
                    history[store] = applied[store]
                if parent is None or parent.seq <= span.since:
                    anchor, self._floors[store] = parent, (parent or link).number
        if link.seq - 1 in self._closed_since:
            self._last_drops.clear()
        closed = {}
        for store, own in drops.items():
            is_kept = store in applied and any(span.covers(link.seq) for span in self._closed.get(store, ()))
            if is_kept and (entries := self._dropped(store, applied[store], own)):
                closed[store] = entries
        if history is not None or closed:
            self._blocks.append(KeptBlock(link, anchor, history, closed))
            held = [_bytes_removed(applied[store]) for store in {*closed, *(history or ())}]
            held += [len(own.by_key) * _BYTES_OF_A_KEY for own in closed.values()]
            self.bytes_held[link.seq] = sum(held)

    def undo(self, to: int) -> None:
        self._blocks = self._blocks[: self._count_up_to(to)]
        self._last_drops.clear()

    def moment(self, head: Link | None) -> Moment:
        """`head` is the head, or another block that is not older than the base's."""
        floors = {
            store: head.number if head.seq <= span.since else self._floors[store]
            for store, span in self._history.items()
            if span.until is None and head is not None
        }
        end = self._count_up_to(head.number) if head else 0
        return Moment(head, self._flushed, self._blocks, end, floors, self._complete)

    def floors(self) -> dict[str, int]:
        return {self._schemas[store].name: number for store, number in self._floors.items()}

    def flushed(self, number: int) -> None:
        """The base has the blocks up to this one now."""
        self._blocks, self._flushed = self._blocks[self._count_up_to(number) :], number

    def _count_up_to(self, number: int) -> int:
        return bisect_right(self._blocks, number, key=_number_of)

    def _dropped(self, store: int, applied: Applied, drops: Sequence[Drop]) -> SortedValues | None:
        """Nothing is written into a closed period, so only a block that turns a window can drop a key."""
        if self._last_drops.get(store) == drops:
            return None
        self._last_drops[store] = drops
        if not isinstance(applied, Share) or (values := applied.closed) is None:
            values = closed_by(applied.merged(), drops)
        return SortedValues(values) if values else None


def _bytes_removed(applied: Applied) -> int:
    """Beyond what the block added, which the log does show."""
    if isinstance(applied, Changes) and applied.growth >= 0:
        return applied.dropped * _BYTES_OF_A_KEY
    if isinstance(applied, Share) and applied.closed is not None:
        closed = applied.closed.items()
        return sum([utf8_size(key) + value_size(value) + _BYTES_OF_A_KEY for key, value in closed])
    return sum([max(-own.bytes, 0) + max(-own.keys, 0) * _BYTES_OF_A_KEY for own in applied.counts()])


def replaced(changes: Changes, appends: bool) -> dict[str, object]:
    """The value before the block of each key that it changed. A key that came and went is left out."""
    _, keys, olds, news = changes.columns()
    before = dict(zip(reversed(keys), reversed(olds), strict=True))
    if appends or None in news:
        for key, new in dict(zip(keys, news, strict=True)).items():
            old = before[key]
            if old is None and new is None:
                del before[key]
            elif appends and old and new and old.items is new.items and old.length <= new.length:
                before[key] = Shortened(old.length, old.size)
    return before
