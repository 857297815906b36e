"""A page of an entity's rows, at a cost that follows the page.

A row's keys need not be neighbours: `t:1` < `t:10` < `t:10:v` < `t:1:v`. So the stores are walked together
in the order of their keys, and a row is given when the walk meets the first of its own.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from starlette.responses import Response

from shardstore._actors.startup import Running
from shardstore._api.database import Database
from shardstore._api.json_form import json_field
from shardstore._api.table import View
from shardstore._model.entities.layout import EntityLayout, Part
from shardstore._model.entities.pattern import RowKey
from shardstore._node.http.answers import Items, answer
from shardstore._node.http.catalog import layout_named
from shardstore._node.http.paging import Bounds, next_query, scan_bounds, shared_length
from shardstore._node.http.query import Query
from shardstore._node.http.spellings import Spellings
from shardstore._node.http.walking import Walk

KEYS_OF_A_PAGE_MAX = 5000  # that it looks at, so that a pattern which matches few keys holds nobody up
_KEYS_OF_THE_FIRST_ROUND = 8  # rounds then grow, since a few large values may fill the page
_KEYS_OF_A_ROUND_MAX = 128

_Cells = dict[Part, tuple[str, Any]]  # of a row: the key that fills each, and its value


class _Visit(NamedTuple):
    """A key that the walk met. It may belong to a `row`."""

    key: str
    row: RowKey | None = None


async def rows(served: Running, query: Query) -> Response:
    layout, bounds = layout_named(served, query.required("entity")), scan_bounds(query.given)
    found, last, following = Items(query.limit()), "", None
    async with Database(served.engine).view(query.number("block")) as view:
        reader, looked_at = _RowReader(view, layout, bounds, query.flag("reverse")), 0
        while following is None and (visits := await reader.visits(_keys_of_a_round(found, looked_at))):
            await reader.read(visits)
            for visit in visits:
                row = reader.row_that_starts_at(visit)
                if (row is not None and found.is_full) or looked_at >= KEYS_OF_A_PAGE_MAX:
                    # Not the key itself: its row may gain an earlier one before the next page is asked for.
                    edge = visit.key[: shared_length(last, visit.key) + 1]
                    following = f"{query.path}?{next_query(query.given, bounds, last, edge)}"
                    break
                last, looked_at = visit.key, looked_at + 1
                if row is not None:
                    found.add(row)
    return answer(view, rows=found.listed, next=following)


def _keys_of_a_round(found: Items, looked_at: int) -> int:
    return min(found.room + 1, max(2 * looked_at, _KEYS_OF_THE_FIRST_ROUND), _KEYS_OF_A_ROUND_MAX)


class _RowReader:
    def __init__(self, view: View, layout: EntityLayout, bounds: Bounds, reverse: bool) -> None:
        self._view = view
        self._layout = layout
        self._closed = layout.window is not None
        self._first = max if reverse else min
        shorter, self._prefix = sorted([bounds.prefix, layout.pattern.prefix], key=len)
        self._walks = {
            store.name: Walk(view[store], bounds._replace(prefix=self._prefix), reverse, self._closed)
            for store in layout.stores
            if self._prefix.startswith(shorter)
        }
        self._spellings = Spellings(layout.pattern, [view[one] for one in layout.stores], self._closed)
        self._stem_segments = len(layout.pattern.segments)
        self._segments_max = self._stem_segments + max(_ending(part).count(":") for part in layout.parts)
        self._parts = {
            store.name: {_ending(part): part for part in layout.parts if part.store.name == store.name}
            for store in layout.stores
        }
        self._first_keys: dict[RowKey, str] = {}
        self._cells: dict[RowKey, _Cells] = {}  # of the rows that are read, and not yet given

    async def visits(self, count: int) -> list[_Visit]:
        visits: list[_Visit] = []
        while len(visits) < count:
            heads = {name: entry[0] for name, walk in self._walks.items() if (entry := await walk.peek())}
            if not heads:
                break
            key = self._first(heads.values())
            holders = [name for name, own in heads.items() if own == key]
            *within, beyond = key.split(":", self._segments_max)
            for name in holders:
                if len(within) == self._segments_max:  # no key of a row is this deep
                    self._walks[name].leap(key.removesuffix(beyond))
                else:
                    self._walks[name].step()
            visits.append(self._visit(key, holders))
        return visits

    async def read(self, visits: Sequence[_Visit]) -> None:
        """The rows that are visited for the first time."""
        new = {visit.row for visit in visits if visit.row is not None and visit.row not in self._first_keys}
        stems = {stem: row for row in new for stem in await self._spellings.stems_of(row)}
        cells: dict[RowKey, _Cells] = {row: {} for row in new}
        for store, parts in self._parts.items() if new else ():
            wanted = [(stem + end, part, row) for stem, row in stems.items() for end, part in parts.items()]
            values = await self._view[store].get_many([key for key, _, _ in wanted], closed=self._closed)
            for (key, part, row), value in zip(wanted, values, strict=True):
                if value is not None and cells[row].setdefault(part, (key, value))[0] != key:
                    raise self._layout.shared_cell(part, [key], cells[row][part][0])
        for row, own in cells.items():
            self._first_keys[row] = self._first(
                key for key, _ in own.values() if key.startswith(self._prefix)
            )
        self._cells |= cells

    def row_that_starts_at(self, visit: _Visit) -> dict[str, Any] | None:
        if visit.row is None or visit.key != self._first_keys[visit.row]:
            return None
        layout = self._layout
        row: dict[str, Any] = dict.fromkeys(column.name for column in layout.columns)
        for column, (cell,) in zip(layout.leading_columns, layout.leading_cells([visit.row]), strict=True):
            row[column.name] = cell
        for part, (_, value) in self._cells.pop(visit.row).items():
            for column in part.columns:
                (cell,) = column.cells([value])
                row[column.name] = json_field(column.type, cell)
        return row

    def _visit(self, key: str, holders: list[str]) -> _Visit:
        stem = ":".join(key.split(":", self._stem_segments)[: self._stem_segments])
        for store in holders:
            if part := self._parts[store].get(key[len(stem) :]):
                _, matched = self._layout.matches(part, [key])
                return _Visit(key, matched[0] if matched else None)
        return _Visit(key)


def _ending(part: Part) -> str:
    return "" if part.suffix is None else f":{part.suffix}"
