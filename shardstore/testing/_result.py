"""What a test can look at after a run."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeVar, overload

from shardstore import Deltas, Entity, Store
from shardstore._model.checks import shown
from shardstore._model.entities.rows import entity_rows
from shardstore.errors import InputError

V = TypeVar("V")


class BlockResult(NamedTuple):
    deltas: dict[str, Deltas[Any]]
    outputs: dict[str, Any]


class Result:
    """What `run` gives. `result[store]` is a dict of the store's keys and values after the last block."""

    def __init__(
        self,
        stores: Iterable[Store[Any]],
        entities: Iterable[Entity],
        values: dict[str, dict[str, Any]],
        with_closed: dict[str, dict[str, Any]],
        blocks: dict[int, BlockResult],
    ) -> None:
        self._stores = list(stores)
        self._entities = {entity.name: entity for entity in entities}
        self._values = values
        self._with_closed = with_closed
        self._blocks = blocks

    @overload
    def __getitem__(self, store: Store[V]) -> dict[str, V]: ...
    @overload
    def __getitem__(self, store: str) -> dict[str, Any]: ...
    def __getitem__(self, store: Store[Any] | str) -> dict[str, Any]:
        """In key order, and without the keys of closed windows."""
        return _named("store", self._values, store)

    def deltas(self, store: Store[Any] | str, block: int | None = None) -> Deltas[Any]:
        """What the block of this number, by default the last, did to a store."""
        return _named("store", self._block(block).deltas, store)

    def output(self, name: str, block: int | None = None) -> Any:
        """What a map returned for the block of this number, by default the last."""
        return _named("map", self._block(block).outputs, name)

    def rows(self, entity: Entity | str) -> list[dict[str, Any]]:
        """An entity's rows in the order of its primary key, with those of closed windows."""
        declared = entity if isinstance(entity, Entity) else _named("entity", self._entities, entity)
        return entity_rows(declared, self._stores, self._with_closed)

    def _block(self, number: int | None) -> BlockResult:
        return _named("block", self._blocks, max(self._blocks, default=None) if number is None else number)


def _named(kind: str, known: Mapping[Any, V], name: object) -> V:
    name = name.name if isinstance(name, Store) else getattr(name, "__name__", name)
    if not isinstance(name, str | int) or name not in known:
        names = ", ".join(map(str, known)) or "none"
        raise InputError(f"the run has no {kind} {shown(name)}. It has: {names}.")
    return known[name]
