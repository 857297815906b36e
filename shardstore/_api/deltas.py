"""The changes that a block, or an undo, made to one store."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, Generic, Literal, NamedTuple, TypeVar, overload

from shardstore._api.presenting import presented, presenter
from shardstore._core import filters
from shardstore._core.merge import Applied, Rows, no_rows
from shardstore._core.routing import shard_of
from shardstore._core.schema import Schema
from shardstore._model.checks import plain_text, shown, whole_number
from shardstore.errors import InputError

V = TypeVar("V")

Operation = Literal["create", "update", "delete"]
_OPERATIONS = ("create", "update", "delete")


class Delta(NamedTuple, Generic[V]):
    """One change to one key. `old_value` is `None` for a create, and `new_value` for a delete."""

    operation: Operation
    ordinal: int
    key: str
    old_value: V | None
    new_value: V | None


class Deltas(Sequence[Delta[V]]):
    """Deltas in the order that they happened. The filters give `Deltas` again, so they chain."""

    __slots__ = ("_blocks", "_inverse", "_merged", "_schema")

    def __init__(self, schema: Schema, blocks: list[Applied], inverse: bool = False) -> None:
        self._schema = schema
        self._blocks = blocks
        self._inverse = inverse
        self._merged: Rows | None = None

    def first_segment(self, *names: str) -> Deltas[V]:
        """Those whose key's first segment is one of `names`. Only the shards that own them are looked at."""
        wanted = _texts(names)
        rows = self._merged
        if rows is None:
            shards = len(self._blocks[0].outcomes) if self._blocks else 1
            rows = self._merge({shard_of(name, self._schema.seed, shards) for name in wanted})
        return self._picked(rows, filters.with_first_segment(rows.keys, wanted))

    def last_segment(self, *names: str) -> Deltas[V]:
        """Those whose key's last segment is one of `names`."""
        return self.segment_at(-1, *names)

    def segment_at(self, index: int, *names: str) -> Deltas[V]:
        """Those whose key has one of `names` at `index`. Keys with too few segments are left out."""
        index = whole_number("a segment's index", index, -(2**63))
        rows = self._rows()
        return self._picked(rows, filters.with_segment_at(rows.keys, index, _texts(names)))

    def prefix(self, text: str) -> Deltas[V]:
        """Those whose key starts with `text`."""
        rows = self._rows()
        return self._picked(rows, filters.with_prefix(rows.keys, plain_text("a prefix", text)))

    def operation(self, *names: Operation) -> Deltas[V]:
        """Those whose operation is one of `names`."""
        check_operations(names)
        rows = self._rows()
        return self._picked(rows, filters.among(rows.operations(), set(names)))

    def __len__(self) -> int:
        return len(self._rows().keys)

    def __iter__(self) -> Iterator[Delta[V]]:
        rows = self._rows()
        present = presenter(self._schema)
        olds, news = presented(present, rows.olds), presented(present, rows.news)
        fields = zip(rows.operations(), rows.ordinals, rows.keys, olds, news, strict=True)
        return map(tuple.__new__, repeat(Delta), fields)  # no Python frame runs for a delta

    def __reversed__(self) -> Iterator[Delta[V]]:
        return iter(self[::-1])

    @overload
    def __getitem__(self, index: int) -> Delta[V]: ...
    @overload
    def __getitem__(self, index: slice) -> Deltas[V]: ...
    def __getitem__(self, index: int | slice) -> Delta[V] | Deltas[V]:
        places = range(len(self))
        if isinstance(index, slice):
            return self._picked(self._rows(), list(places[index]))
        return next(iter(self._picked(self._rows(), [places[index]])))

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, Deltas | list | tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"Deltas({list(self)!r})"

    def _rows(self) -> Rows:
        if self._merged is None:
            self._merged = self._merge(None)
        return self._merged

    def _merge(self, only_shards: set[int] | None) -> Rows:
        if self._blocks and not self._inverse:
            return self._blocks[0].rows(only_shards)
        rows = no_rows()
        for applied in self._blocks:
            rows.add_inverse(applied.rows(only_shards))
        return rows

    def _picked(self, rows: Rows, places: list[int]) -> Deltas[V]:
        picked: Deltas[V] = Deltas(self._schema, [])
        picked._merged = rows.picked(places)
        return picked


def check_operations(names: Sequence[object]) -> None:
    for name in names:
        if name not in _OPERATIONS:
            raise InputError(f"there is no operation {shown(name)}. Use 'create', 'update' or 'delete'.")


def _texts(names: tuple[Any, ...]) -> set[str]:
    return {plain_text("a segment", name) for name in names}
