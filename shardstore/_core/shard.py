"""The one shard state machine. Placements only carry messages to it.

The coordinator numbers steps (a block, or an undo) with a rising `seq`. A shard applies a step at once
and keeps its changes until told to forget them. Readers name the last published `seq`, and do not see
later steps.
"""

from __future__ import annotations

from heapq import nsmallest
from typing import Any, Final

from shardstore._core.apply import apply_part, revert
from shardstore._core.batch import Part, packed_part
from shardstore._core.changes import Changes, Outcome
from shardstore._core.codec import pack, unpack
from shardstore._core.past import Page, Past
from shardstore._core.schema import Schema
from shardstore._core.sorted_map import SortedMap
from shardstore._core.unpublished import Unpublished
from shardstore._core.untrusted import checked_part
from shardstore._core.values import utf8_size, value_size
from shardstore.errors import ShardstoreError

# A message is one of these and the arguments of the method of that name.
APPLY: Final = 0
ROLL_BACK: Final = 1
UNDO: Final = 2
FORGET: Final = 3
LOAD: Final = 4
READ: Final = 5
PIN: Final = 6
UNPIN: Final = 7
PAGE: Final = 8
LARGEST: Final = 9

# In place of a pin's number, which is positive.
PUBLISHED: Final = 0
TIP: Final = -1

MALFORMED: Final = -2  # an outcome's `failed_at`, if the part was refused whole


class Shard:
    def __init__(self, schemas: list[Schema], number: int, shards: int) -> None:
        self.number = number
        self.shards = shards
        self.maps = [SortedMap(schema) for schema in schemas]
        self.last_seq = 0
        self._journal: dict[int, dict[int, Changes]] = {}
        self._pins: dict[int, dict[int, Past]] = {}
        self._unpublished: dict[int, Unpublished] = {}  # only for stores that were read meanwhile

    def handle(self, message: Any) -> object:
        kind: int = message[0]
        if kind == APPLY:
            self.forget(message[3], message[4])
            return self.apply(message[1], message[2])
        if kind == READ:
            return self.read(message[1], message[2], message[3], message[4])
        if kind == PAGE:
            return self.page(message[1], message[2], message[3], message[4], message[5], message[6])
        if kind == UNDO:
            return self.undo(message[1], message[2])
        if kind == LARGEST:
            return self.largest(message[1], message[2])
        if kind == LOAD:
            return self.load(message[1], message[2], message[3])
        if kind == PIN:
            self.pin(message[1], message[2], message[3], message[4])
        elif kind == UNPIN:
            self.unpin(message[1])
        elif kind == FORGET:
            self.forget(message[1], message[2])
        elif kind == ROLL_BACK:
            self.roll_back(message[1])
        else:
            raise ValueError(f"unknown message {kind}")
        return None

    def handle_packed(self, packed: bytes) -> bytes:
        """`handle`, for a shard in another process."""
        message = unpack(packed)
        reply: Any = self.handle(message)
        return pack([outcome.to_wire() for outcome in reply] if message[0] == APPLY else reply)

    def apply(self, seq: int, work: list[Any]) -> list[Outcome]:
        """`work` holds a store, its part (perhaps packed), any drops, and a client's order to check by."""
        outcomes: list[Outcome] = []
        for item in work:
            store: int = item[0]
            part, drops, untrusted_order = item[1], item[2], item[3]
            target = self.maps[store]
            if untrusted_order is not None:
                try:
                    part = checked_part(target.schema, part, untrusted_order, self.number, self.shards)
                except ShardstoreError as error:
                    outcomes.append(_refusal(str(error)))
                    continue
            elif not isinstance(part, Part):
                part = packed_part(part)
            outcome = apply_part(target, part.unpacked(), drops)
            self._record(seq, store, outcome.unpacked())
            outcomes.append(outcome)
        return outcomes

    def roll_back(self, first_seq: int) -> None:
        """Take back steps that were never published."""
        seqs = list(range(first_seq, self.last_seq + 1))
        for store in range(len(self.maps)):
            self._show_pins(store, revert(self.maps[store], self._changes_of(store, seqs)))
        for seq in seqs:
            self._journal.pop(seq, None)
        self._unpublished.clear()
        self.last_seq = min(self.last_seq, first_seq - 1)

    def undo(self, seq: int, undone: list[int]) -> list[tuple[int, int]]:
        """Take back published blocks, as a step of its own. Returns each store's growth."""
        growth: list[tuple[int, int]] = []
        for store in range(len(self.maps)):
            target = self.maps[store]
            keys, size = len(target.values), target.size
            self._record(seq, store, revert(target, self._changes_of(store, undone)))
            growth.append((len(target.values) - keys, target.size - size))
        return growth

    def forget(self, seqs: list[int], published: int) -> None:
        for seq in seqs:
            if seq in self._journal:
                del self._journal[seq]
        for unpublished in self._unpublished.values():
            unpublished.publish(published)

    def load(self, store: int, keys: list[str], values: list[object]) -> tuple[int, int]:
        target = self.maps[store]
        size = target.size
        target.load(keys, values)
        return len(keys), target.size - size

    def get(self, pin: int, published: int, store: int, key: str) -> object:
        if pin == TIP or (pin == PUBLISHED and self.last_seq <= published):
            return self.maps[store].values.get(key)
        if pin == PUBLISHED:
            return self._overlay(published, store).get(key, self.maps[store].values)
        return self._pins[pin][store].get(key)

    def read(self, pin: int, published: int, store: int, keys: list[str]) -> list[object]:
        return [self.get(pin, published, store, key) for key in keys]

    def pin(self, pin: int, only_store: int | None, later_blocks: list[int], published: int) -> None:
        """Keep the state as it was before `later_blocks` and all that is not yet published."""
        seqs = later_blocks + list(range(published + 1, self.last_seq + 1))
        stores = list(range(len(self.maps))) if only_store is None else [only_store]
        self._pins[pin] = {store: Past(self.maps[store], self._changes_of(store, seqs)) for store in stores}

    def unpin(self, pin: int) -> None:
        self._pins.pop(pin, None)

    def page(self, pin: int, store: int, start: str, stop: str | None, reverse: bool, count: int) -> Page:
        return self._pins[pin][store].page(start, stop, reverse, count)

    def largest(self, store: int, count: int) -> list[tuple[int, str]]:
        """The first segments that hold the most bytes, each after its negated size."""
        sizes: dict[str, int] = {}
        for key, value in self.maps[store].values.items():
            segment = key.partition(":")[0]
            sizes[segment] = sizes.get(segment, 0) + utf8_size(key) + value_size(value)
        return nsmallest(count, [(-size, segment) for segment, size in sizes.items()])

    def _overlay(self, published: int, store: int) -> Unpublished:
        overlay = self._unpublished.get(store)
        if overlay is None:
            overlay = self._unpublished[store] = Unpublished()
        overlay.publish(published)
        for seq in range(max(overlay.next_seq, published + 1), self.last_seq + 1):
            for changes in self._changes_of(store, [seq]):
                overlay.add(seq, changes)
        overlay.next_seq = max(overlay.next_seq, self.last_seq)  # the last step may yet reach this store
        return overlay

    def _record(self, seq: int, store: int, changes: Changes) -> None:
        if seq != self.last_seq and self.last_seq in self._journal:  # its deltas had their turn to be read
            for earlier in self._journal[self.last_seq].values():
                earlier.shrink()
        self._journal.setdefault(seq, {})[store] = changes
        self.last_seq = seq
        self._show_pins(store, changes)

    def _show_pins(self, store: int, changes: Changes) -> None:
        for pasts in self._pins.values():
            past = pasts.get(store)
            if past is not None:
                past.follow(changes)

    def _changes_of(self, store: int, seqs: list[int]) -> list[Changes]:
        steps = [self._journal.get(seq) for seq in seqs]
        return [step[store] for step in steps if step is not None and store in step]


def _refusal(reason: str) -> Outcome:
    outcome = Outcome(0, 0, 0, MALFORMED, reason)
    outcome.changes = Changes([], [], [], {})
    return outcome
