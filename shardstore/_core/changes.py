"""What a shard did to one store in one step: the source of deltas, and the undo record too."""

from __future__ import annotations

from typing import Any, Final

from shardstore._core.appended import Appended
from shardstore._core.batch import Part, packed_part
from shardstore._core.codec import pack, unpack
from shardstore._core.sorted_map import Sweep

_NOT_ASCII: Final = "\xff"
_KEYS_WORTH_JOINING: Final = 8


class Changes:
    """Write n took `keys()[n]` from `olds[n]` to `news[n]`; both are `None` if it gave no delta of its own.

    `sweeps[n]` is what a `delete_prefix` at write n removed. Window drops have negative n.
    """

    def __init__(
        self, keys: list[str], olds: list[object], news: list[object], sweeps: dict[int, Sweep]
    ) -> None:
        self._keys = keys
        self._joined_keys = ""
        self.olds = olds
        self.news = news
        self.sweeps = sweeps

    def keys(self) -> list[str]:
        return self._joined_keys.split(_NOT_ASCII) if self._joined_keys else self._keys

    def shrink(self) -> None:
        """Join the keys into one text, which halves the history and frees them while they are cached."""
        if len(self._keys) < _KEYS_WORTH_JOINING:
            return
        for key in self._keys:
            if not key.isascii():
                return
        self._joined_keys = _NOT_ASCII.join(self._keys)
        self._keys = []

    def note_first_olds(self, first_olds: dict[str, object], removed: list[str]) -> None:
        """Record what each key held before, unless it is recorded already; list the keys removed."""
        for place in sorted(self.sweeps):
            if place < 0:
                _note_sweep(self.sweeps[place], first_olds, removed)
        keys = self.keys()
        for at in range(len(self.olds)):
            old = self.olds[at]
            if self.news[at] is not None:
                first_olds.setdefault(keys[at], old)
            elif old is not None:
                _note_removal(keys[at], old, first_olds, removed)
            elif at in self.sweeps:
                _note_sweep(self.sweeps[at], first_olds, removed)

    def weight(self) -> int:
        return len(self.olds) + sum([len(sweep.keys) for sweep in self.sweeps.values()])


def _note_sweep(sweep: Sweep, first_olds: dict[str, object], removed: list[str]) -> None:
    for at in range(len(sweep.keys)):
        _note_removal(sweep.keys[at], sweep.olds[at], first_olds, removed)


def _note_removal(key: str, old: object, first_olds: dict[str, object], removed: list[str]) -> None:
    if first_olds.setdefault(key, old) is None:
        del first_olds[key]  # it came and went, as every key of a window does
    else:
        removed.append(key)


class Outcome:
    """A shard's answer to one part. From another process, its changes stay packed until they are read."""

    def __init__(self, writes: int, key_growth: int, byte_growth: int, failed_at: int, failure: str) -> None:
        self.writes = writes
        self.key_growth = key_growth
        self.byte_growth = byte_growth
        self.failed_at = failed_at
        self.failure = failure
        self.changes: Changes | None = None
        self.appends = False
        self._packed: bytes | None = None
        self._part: Part | None = None

    def unpacked(self) -> Changes:
        if self.changes is not None:
            return self.changes
        olds, news, sweeps, lists = unpack(self.packed_changes())
        if lists:
            olds, news = _with_lists(olds, lists), _with_lists(news, lists)
        keys = [] if self._part is None else self._part.unpacked().keys
        return Changes(keys, olds, news, {place: Sweep(gone, values) for place, gone, values in sweeps})

    def packed_changes(self) -> bytes:
        if self._packed is None:
            changes = self.unpacked()
            olds, news = changes.olds, changes.news
            shared = _SharedLists()
            if self.appends:
                olds, news = shared.references(olds), shared.references(news)
            sweeps = [[place, sweep.keys, sweep.olds] for place, sweep in changes.sweeps.items()]
            self._packed = pack([olds, news, sweeps, shared.lists])
        return self._packed

    def keys_part(self) -> Part | None:
        """A part that has the keys of these changes."""
        return self._part if self.changes is None else Part(b"", self.changes.keys(), [])

    def to_wire(self) -> list[object]:
        """Without the keys, which the receiver has in its part."""
        counts: list[object] = [self.writes, self.key_growth, self.byte_growth]
        return [*counts, self.failed_at, self.failure, self.packed_changes()]


def outcome_from_wire(wire: Any, part: Part | None) -> Outcome:
    writes, key_growth, byte_growth, failed_at, failure, packed = wire
    outcome = Outcome(writes, key_growth, byte_growth, failed_at, failure)
    outcome._packed = packed
    outcome._part = None if part is None else packed_part(part.packed())
    return outcome


class _SharedLists:
    """Sends each appended list once, however many versions of it a block made."""

    def __init__(self) -> None:
        self.lists: list[list[object]] = []
        self._numbers: dict[int, int] = {}

    def references(self, values: list[object]) -> list[object]:
        return [self._reference(value) if isinstance(value, Appended) else None for value in values]

    def _reference(self, value: Appended) -> list[int]:
        number = self._numbers.setdefault(id(value.items), len(self.lists))
        if number == len(self.lists):
            self.lists.append(value.items)
        return [number, value.length, value.size]


def _with_lists(references: list[Any], lists: list[Any]) -> list[object]:
    return [None if ref is None else Appended(lists[ref[0]], ref[1], ref[2]) for ref in references]
