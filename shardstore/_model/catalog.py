"""The stores of one database, numbered in the order declared."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import astuple
from typing import Any

from shardstore._model.checks import shown
from shardstore._model.store import Store, described, shape_of, with_shape
from shardstore._model.values.shapes import Shape, type_from_wire, type_to_wire
from shardstore._model.window import Window
from shardstore.errors import InputError


class Catalog:
    def __init__(self, stores: object) -> None:
        listed = tuple(stores) if isinstance(stores, Iterable) else None
        if listed is None or not all(isinstance(store, Store) for store in listed):
            raise InputError("stores must be a list of Store, such as [Store('counts', 'add', 'bigint')].")
        self.stores: tuple[Store[Any], ...] = listed
        self._indexes: dict[str | int, int] = {id(store): index for index, store in enumerate(listed)}
        for index, store in enumerate(listed):
            if self._indexes.setdefault(store.name, index) != index:
                raise InputError(f"two stores are named {store.name!r}. Give each its own name.")

    def to_wire(self) -> dict[str, object]:
        """The keys that a folder's settings and a node's `hello` share."""
        return {
            "stores": [
                [one.name, one.policy, one.value_type, list(map(astuple, one.windows)), one.max_bytes]
                for one in self.stores
            ],
            "records": {one.name: type_to_wire(shape) for one in self.stores if (shape := shape_of(one))},
            "keep_closed": [one.name for one in self.stores if one.keep_closed],
            "keep_history": [one.name for one in self.stores if one.keep_history],
        }

    @classmethod
    def from_wire(cls, wire: Any) -> Catalog:
        shapes = {name: type_from_wire(own) for name, own in wire.get("records", {}).items()}
        stores = []
        for name, policy, value_type, windows, limit in wire["stores"]:
            store = Store(
                name,
                policy,
                value_type,
                windows=[Window(*one) for one in windows],
                max_bytes=limit,
                keep_closed=name in wire.get("keep_closed", ()),
                keep_history=name in wire.get("keep_history", ()),
            )
            shape = shapes.get(name)
            stores.append(with_shape(store, shape) if isinstance(shape, Shape) else store)
        return cls(stores)

    def with_shapes_of(self, other: Catalog) -> Catalog:
        """A store declared as a plain `record` takes the fields that `other` knows it to have."""
        shapes = {store.name: shape_of(store) for store in other.stores if store.value_type == "record"}
        return Catalog(
            with_shape(store, shapes[store.name])
            if store.value_type == "record" and shape_of(store) is None and shapes.get(store.name)
            else store
            for store in self.stores
        )

    def index(self, store: object) -> int:
        """The number of a store, given as itself or by name."""
        if (known_index := self._indexes.get(store if type(store) is str else id(store))) is not None:
            return known_index
        name = store.name if isinstance(store, Store) else store
        index = self._indexes.get(name) if isinstance(name, str) else None
        if index is None:
            names = [own.name if own.name.isprintable() else shown(own.name) for own in self.stores]
            raise InputError(
                f"there is no store {shown(name)}. The stores are: {', '.join(names) or 'none'}."
            )
        own = self.stores[index]
        if isinstance(store, Store) and not _agree(store, own):
            raise InputError(
                f"store {name!r} is {described(own)} in this database, not {described(store)}. "
                "Use the same declaration, or the name alone."
            )
        return index


def _agree(given: Store[Any], own: Store[Any]) -> bool:
    same_kind = (given.policy, given.value_type) == (own.policy, own.value_type)
    return same_kind and (None in (shape_of(given), shape_of(own)) or shape_of(given) == shape_of(own))
