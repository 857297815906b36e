"""Folds a run of events into the net changes to an entity's rows. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from shardstore import Commit, Delta, Store, Undo
from shardstore._model.entities.layout import EntityLayout, Part
from shardstore._model.entities.pattern import RowKey
from shardstore._model.entities.rows import keys_by_row
from shardstore.sinks._windows import is_closed


class KeyChanges(NamedTuple):
    """Of one store. `created` and `deleted` compare the start of the run with its end."""

    values: dict[str, Any]
    created: set[str]
    deleted: list[str]
    gone: list[str]  # the deleted ones, and those that came and went
    writes: int


class PartChanges(NamedTuple):
    values: dict[RowKey, Any]
    created: dict[RowKey, str]  # the rows in which the part was empty, each with its key
    deleted: set[RowKey]


def key_changes(store: Store[Any], events: Sequence[Commit | Undo], keep_closed: bool) -> KeyChanges:
    """With `keep_closed`, a key that its window drops counts as still there."""
    deltas: list[Delta[Any]] = []
    for event in events:
        deltas += _without_drops(store, event) if keep_closed else event.deltas(store.name)
    values = {key: new for _, _, key, _, new in deltas}
    was_absent = {key: old is None for _, _, key, old, _ in reversed(deltas)}
    gone = [key for key, value in values.items() if value is None]
    for key in gone:
        del values[key]
    created = {key for key in values if was_absent[key]}
    return KeyChanges(values, created, [key for key in gone if not was_absent[key]], gone, len(deltas))


def _without_drops(store: Store[Any], event: Commit | Undo) -> Iterable[Delta[Any]]:
    """No handler can touch a closed period of such a store, so any delta there is a drop or its undoing."""
    for clock, share in event._by_block() if isinstance(event, Undo) else [(event.clock, event)]:
        for delta in share.deltas(store.name):
            if delta.ordinal or delta.operation == "update" or not is_closed(delta.key, store.windows, clock):
                yield delta


def part_changes(layout: EntityLayout, part: Part, changes: KeyChanges) -> PartChanges:
    keys = keys_by_row(layout, part, changes.values)
    deleted = set(layout.matches(part, changes.deleted)[1])
    return PartChanges(
        {row: changes.values[key] for row, key in keys.items()},
        # One spelling of an integer may have taken the place of another.
        {row: key for row, key in keys.items() if key in changes.created and row not in deleted},
        deleted.difference(keys),
    )


def grouped(rows_by_part: dict[Part, set[RowKey]]) -> list[tuple[list[Part], list[RowKey]]]:
    """Rows that changed in the same parts, each group for one statement. There are no more than parts."""
    parts = [part for part, rows in rows_by_part.items() if rows]
    if len(parts) > 1:
        masks: dict[RowKey, int] = defaultdict(int)
        for at, part in enumerate(parts):
            for row in rows_by_part[part]:
                masks[row] |= 1 << at
        groups = defaultdict(list)
        for row, mask in masks.items():
            groups[mask].append(row)
        if len(groups) <= len(parts):
            return [
                ([part for at, part in enumerate(parts) if mask >> at & 1], rows)
                for mask, rows in groups.items()
            ]
    return [([part], list(rows_by_part[part])) for part in parts]
