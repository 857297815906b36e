"""Reads from shards that live in this process, without a message or a suspension."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from shardstore._core.routing import shard_of
from shardstore._core.shard import TIP, Shard
from shardstore._core.timeline import UNTOUCHED, Timeline
from shardstore._core.values import SMALL

if TYPE_CHECKING:
    from mypy_extensions import i64

SLOW: Final = object()  # the answer when a read must take the asynchronous path
_READS_BETWEEN_YIELDS: Final = 400


class ReadGate:
    """What quick reads need to know of their database. `shards` is empty if they are remote or closed."""

    def __init__(self) -> None:
        self.shards: list[Shard] = []
        self.published = 0
        self.tip_settled = True
        self.budget = _READS_BETWEEN_YIELDS

    def must_yield(self, reads: int) -> bool:
        """Now and then a read lets the loop run, or a polling task would freeze it."""
        self.budget -= reads
        if self.budget > 0:
            return False
        self.budget = _READS_BETWEEN_YIELDS
        return True

    def get(self, pin: int, store: int, seed: i64, key: str) -> object:
        shards = self.shards
        return shards[shard_of(key, seed, len(shards))].get(pin, self.published, store, key)

    def get_many(self, pin: int, store: int, seed: i64, keys: list[str]) -> list[object]:
        return [self.get(pin, store, seed, key) for key in keys]


class QuickReads:
    """One store at one pin."""

    def __init__(self, gate: ReadGate, pin: int, store: int, seed: i64) -> None:
        self._gate = gate
        self._pin = pin
        self._store = store
        self._seed = seed
        self.timeline: Timeline | None = None
        self.usable = True

    def get(self, key: object) -> object:
        gate = self._gate
        if type(key) is not str or not key.isascii() or not self.usable or gate.budget <= 0:
            return SLOW
        if not gate.shards or (self._pin == TIP and not gate.tip_settled):
            return SLOW
        gate.budget -= 1
        return gate.get(self._pin, self._store, self._seed, key)

    def get_at(self, ordinal: object, key: object) -> object:
        if type(ordinal) is not int or not 0 <= ordinal <= SMALL:
            return SLOW
        return self.get_in_block(ordinal, key)

    def get_in_block(self, ordinal: int, key: object) -> object:
        timeline = self.timeline
        if timeline is None or type(key) is not str or not self.usable or self._gate.budget <= 0:
            return SLOW
        value = timeline.value_at(ordinal, key)
        if value is UNTOUCHED:
            return self.get(key)
        self._gate.budget -= 1
        return value
