"""The net changes to an entity's rows, from those to its keys. No I/O."""

from collections import defaultdict
from typing import Any, NamedTuple

from shardstore._model.entities.layout import EntityLayout, Part
from shardstore._model.entities.pattern import RowKey
from shardstore._model.entities.rows import keys_by_row
from shardstore.sinks._folding import KeyChanges, Reader


class PartChanges(NamedTuple):
    values: dict[RowKey, Any]
    created: dict[RowKey, str]  # the rows in which the part was empty, each with its key
    deleted: set[RowKey]
    read: Reader  # for `values`


def part_changes(layout: EntityLayout, part: Part, changes: KeyChanges) -> PartChanges:
    keys = keys_by_row(layout, part, changes.values)
    deleted = set(layout.matches(part, changes.deleted)[1])
    if len(keys) == len(changes.values):
        values = dict(zip(keys, changes.values.values(), strict=True))
    else:
        values = {row: changes.values[key] for row, key in keys.items()}
    created = keys
    if deleted or len(changes.created) < len(changes.values):
        created = {row: key for row, key in keys.items() if key in changes.created}
        for row in deleted:  # one spelling of an integer may have taken the place of another
            created.pop(row, None)
    return PartChanges(values, created, {row for row in deleted if row not in keys}, changes.read)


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
