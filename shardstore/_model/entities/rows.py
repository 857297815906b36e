"""An entity's rows, from keys and values that are all at hand."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from shardstore._model.entities.declaration import Entity
from shardstore._model.entities.layout import EntityLayout, Part
from shardstore._model.entities.pattern import RowKey
from shardstore._model.store import Store


def keys_by_row(layout: EntityLayout, part: Part, keys: Collection[str]) -> dict[RowKey, str]:
    """Raises `InputError` if two of the keys fill one cell."""
    matched, rows = layout.matches(part, keys)
    by_row = dict(zip(rows, matched, strict=True))
    if len(by_row) < len(rows):
        key, row = next((key, row) for key, row in zip(matched, rows, strict=True) if by_row[row] != key)
        raise layout.shared_cell(part, [key], by_row[row])
    return by_row


def entity_rows(
    entity: Entity, stores: Iterable[Store[Any]], values: Mapping[str, Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """In the order of the primary key. Cells are as the stores give them, and `None` where a key is missing.

    `values` has each store's keys and values under its name, with those of closed windows if they count.
    """
    layout = EntityLayout(entity, stores)
    empty = dict.fromkeys(column.name for column in layout.columns)
    rows: dict[RowKey, dict[str, Any]] = {}
    for part in layout.parts:
        own = values.get(part.store.name, {})
        for row, key in keys_by_row(layout, part, own).items():
            cells = rows.setdefault(row, empty.copy())
            for column in part.columns:
                (cells[column.name],) = column.cells([own[key]])
    order = sorted(rows)
    for column, leading in zip(layout.leading_columns, layout.leading_cells(order), strict=True):
        for row, cell in zip(order, leading, strict=True):
            rows[row][column.name] = cell
    return [rows[row] for row in order]
