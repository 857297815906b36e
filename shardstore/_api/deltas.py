"""The changes that a block, or an undo, made to one store."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Generic, Literal, NamedTuple, TypeVar, overload

from shardstore._core.blocks.jobs import Applied
from shardstore._core.schema import Schema
from shardstore._model.checks import plain_text, shown, whole_number
from shardstore.errors import InputError

V = TypeVar("V")

Operation = Literal["create", "update", "delete"]
_OPERATIONS = ("create", "update", "delete")
_MADE_AT_ONCE = 512


class Delta(NamedTuple, Generic[V]):
    """One change to one key. `old_value` is `None` for a create, and `new_value` for a delete."""

    operation: Operation
    ordinal: int
    key: str
    old_value: V | None
    new_value: V | None


class Deltas(Sequence[Delta[V]]):
    """Deltas in the order that they happened. The filters give `Deltas` again, so they chain."""

    __slots__ = ("_applied", "_schema")

    def __init__(self, schema: Schema, applied: Applied) -> None:
        self._schema = schema
        self._applied = applied

    def first_segment(self, *names: str) -> Deltas[V]:
        """Those whose key's first segment is one of `names`."""
        return self._with_segment(0, names)

    def last_segment(self, *names: str) -> Deltas[V]:
        """Those whose key's last segment is one of `names`."""
        return self._with_segment(-1, names)

    def segment_at(self, index: int, *names: str) -> Deltas[V]:
        """Those whose key has one of `names` at `index`. Keys with too few segments are left out."""
        return self._with_segment(whole_number("a segment's index", index, -(2**63)), names)

    def prefix(self, text: str) -> Deltas[V]:
        """Those whose key starts with `text`."""
        text = plain_text("a prefix", text)
        _, keys, _, _ = self._applied.merged().columns()
        return self._picked([at for at, key in enumerate(keys) if key.startswith(text)])

    def operation(self, *names: Operation) -> Deltas[V]:
        """Those whose operation is one of `names`."""
        check_operations(names)
        _, _, olds, news = self._applied.merged().columns()
        return self._picked(
            [
                at
                for at, (old, new) in enumerate(zip(olds, news, strict=True))
                if ("create" if old is None else "delete" if new is None else "update") in names
            ]
        )

    def __len__(self) -> int:
        return len(self._applied.merged())

    def __iter__(self) -> Iterator[Delta[V]]:
        changes, present = self._applied.merged(), self._schema.present_once
        if len(changes) <= _MADE_AT_ONCE:
            return iter(changes.deltas(Delta, present, 0, _MADE_AT_ONCE) if changes else ())
        starts = range(0, len(changes), _MADE_AT_ONCE)
        return chain.from_iterable(changes.deltas(Delta, present, at, at + _MADE_AT_ONCE) for at in starts)

    def __reversed__(self) -> Iterator[Delta[V]]:
        return iter(self[::-1])

    @overload
    def __getitem__(self, index: int) -> Delta[V]: ...
    @overload
    def __getitem__(self, index: slice) -> Deltas[V]: ...
    def __getitem__(self, index: int | slice) -> Delta[V] | Deltas[V]:
        places = range(len(self))[index]
        return self._picked(places) if isinstance(places, range) else next(iter(self._picked([places])))

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, Deltas | list | tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"Deltas({list(self)!r})"

    def _with_segment(self, index: int, names: tuple[str, ...]) -> Deltas[V]:
        for name in names:
            if type(name) is not str or not name.isascii():
                names = tuple([plain_text("a segment", name) for name in names])
                break
        changes = self._applied.merged()
        return Deltas(self._schema, changes.with_segment(index, frozenset(names))) if changes else self

    def _picked(self, places: Sequence[int]) -> Deltas[V]:
        return Deltas(self._schema, self._applied.merged().picked(places))


def check_operations(names: Sequence[object]) -> None:
    for name in names:
        if name not in _OPERATIONS:
            raise InputError(f"there is no operation {shown(name)}. Use 'create', 'update' or 'delete'.")
