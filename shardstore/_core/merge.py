"""Weaves the shards' changes to one store back into the one order of deltas."""

from __future__ import annotations

from typing import Any

from shardstore._core.batch import Batch, Order, batch_from_wire
from shardstore._core.changes import Changes, Outcome, outcome_from_wire
from shardstore._core.routing import EVERY_SHARD


class Rows:
    """Deltas as columns of stored values."""

    def __init__(self, ordinals: list[int], keys: list[str], olds: list[object], news: list[object]) -> None:
        self.ordinals = ordinals
        self.keys = keys
        self.olds = olds
        self.news = news

    def add(self, ordinal: int, key: str, old: object, new: object) -> None:
        self.ordinals.append(ordinal)
        self.keys.append(key)
        self.olds.append(old)
        self.news.append(new)

    def add_inverse(self, other: Rows) -> None:
        self.ordinals.extend(other.ordinals[::-1])
        self.keys.extend(other.keys[::-1])
        self.olds.extend(other.news[::-1])
        self.news.extend(other.olds[::-1])

    def operations(self) -> list[str]:
        olds, news = self.olds, self.news
        return [
            "create" if olds[at] is None else "delete" if news[at] is None else "update"
            for at in range(len(olds))
        ]

    def picked(self, places: list[int]) -> Rows:
        rows = no_rows()
        for at in places:
            rows.add(self.ordinals[at], self.keys[at], self.olds[at], self.news[at])
        return rows


def no_rows() -> Rows:
    return Rows([], [], [], [])


class Applied:
    """What one block did to one store. Nothing is merged until someone reads it."""

    def __init__(self, order: Order, outcomes: list[Outcome | None]) -> None:
        self.order = order
        self.outcomes = outcomes

    def has_failure(self) -> bool:
        return any(outcome is not None and outcome.failure != "" for outcome in self.outcomes)

    def byte_growth(self) -> int:
        growth = 0
        for outcome in self.outcomes:
            if outcome is not None:
                growth += outcome.byte_growth
        return growth

    def rows(self, only_shards: set[int] | None) -> Rows:
        changes: list[Changes | None] = []
        for shard in range(len(self.outcomes)):
            outcome = self.outcomes[shard]
            wanted = only_shards is None or shard in only_shards
            changes.append(outcome.unpacked() if outcome is not None and wanted else None)
        rows = no_rows()
        _add_drops(rows, changes)
        taken = [0] * len(changes)
        keys = [[] if own is None else own.keys() for own in changes]
        order = self.order
        route = order.route
        place = 0
        for call in range(len(order.ordinals)):
            ordinal = order.ordinals[call]
            for _ in range(order.counts[call]):
                shard = route[place]
                place += 1
                if shard == EVERY_SHARD:
                    _add_spanning(rows, ordinal, changes, taken)
                    continue
                own = changes[shard]
                if own is None:
                    continue
                at = taken[shard]
                taken[shard] = at + 1
                old, new = own.olds[at], own.news[at]
                if new is not None or old is not None:
                    rows.add(ordinal, keys[shard][at], old, new)
                elif at in own.sweeps:
                    _add_removals(rows, ordinal, own.sweeps[at].keys, own.sweeps[at].olds)
        return rows

    def outcomes_to_wire(self) -> list[object]:
        return [None if outcome is None else outcome.to_wire() for outcome in self.outcomes]

    def to_wire(self) -> list[object]:
        """Whole, for a receiver that never had the batch."""
        parts = [None if outcome is None else outcome.keys_part() for outcome in self.outcomes]
        return [Batch(self.order, parts).to_wire(), self.outcomes_to_wire()]


def applied_to(batch: Batch, outcomes: Any) -> Applied:
    return Applied(
        batch.order,
        [
            None if wire is None else outcome_from_wire(wire, batch.parts[shard])
            for shard, wire in enumerate(outcomes)
        ],
    )


def applied_from_wire(wire: Any) -> Applied:
    return applied_to(batch_from_wire(wire[0]), wire[1])


def _add_drops(rows: Rows, changes: list[Changes | None]) -> None:
    """One shard owns all of a window, so ordering the windows is enough."""
    drops = {at: sweep for own in changes if own is not None for at, sweep in own.sweeps.items() if at < 0}
    for at in sorted(drops):
        _add_removals(rows, 0, drops[at].keys, drops[at].olds)


def _add_spanning(rows: Rows, ordinal: int, changes: list[Changes | None], taken: list[int]) -> None:
    removed: dict[str, object] = {}
    for shard in range(len(changes)):
        own = changes[shard]
        if own is not None and taken[shard] in own.sweeps:
            sweep = own.sweeps[taken[shard]]
            removed.update(zip(sweep.keys, sweep.olds, strict=True))
        taken[shard] += 1
    keys = sorted(removed)
    _add_removals(rows, ordinal, keys, [removed[key] for key in keys])


def _add_removals(rows: Rows, ordinal: int, keys: list[str], olds: list[object]) -> None:
    rows.ordinals.extend([ordinal] * len(keys))
    rows.keys.extend(keys)
    rows.olds.extend(olds)
    rows.news.extend([None] * len(keys))
