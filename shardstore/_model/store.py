"""The declaration of a store."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from decimal import Decimal
from typing import Any, Generic, Literal, TypeAlias, TypeVar, overload

from shardstore._model.checks import plain_text, shown, whole_number
from shardstore._model.window import Window
from shardstore.errors import InputError

V = TypeVar("V")

DEFAULT_MAX_BYTES = 2**30
POLICIES = ("set", "set_if_not_exists", "add", "min", "max", "set_sum", "append")
VALUE_TYPES = ("int64", "bigint", "float64", "bigdecimal", "string", "bytes", "record")
NUMBER_POLICIES = ("add", "min", "max", "set_sum")
NUMBER_TYPES = ("int64", "bigint", "float64", "bigdecimal")

_Single: TypeAlias = Literal["set", "set_if_not_exists", "add", "min", "max", "set_sum"]
_Append: TypeAlias = Literal["append"]
_Integer: TypeAlias = Literal["int64", "bigint"]
_Windows: TypeAlias = Iterable[Window]


@dataclass(frozen=True, init=False)
class Store(Generic[V]):
    """A named key space with one update policy and one value type.

    Policies: `set`, `set_if_not_exists`, `add`, `min`, `max`, `set_sum` and `append`.
    Value types: `int64`, `bigint`, `float64`, `bigdecimal`, `string`, `bytes` and `record`.
    A block that leaves more than `max_bytes` of keys and values in the store fails; `None` lifts the limit.
    """

    name: str
    policy: str
    value_type: str
    windows: tuple[Window, ...]
    max_bytes: int | None

    # fmt: off
    @overload
    def __init__(self: Store[int], name: str, policy: _Single = ..., value_type: _Integer = ...,
                 *, windows: _Windows = ..., max_bytes: int | None = ...) -> None: ...
    @overload
    def __init__(self: Store[float], name: str, policy: _Single = ..., value_type: Literal["float64"] = ...,
                 *, windows: _Windows = ..., max_bytes: int | None = ...) -> None: ...
    @overload
    def __init__(self: Store[Decimal], name: str, policy: _Single = ...,
                 value_type: Literal["bigdecimal"] = ...,
                 *, windows: _Windows = ..., max_bytes: int | None = ...) -> None: ...
    @overload
    def __init__(self: Store[str], name: str, policy: _Single, value_type: Literal["string"],
                 *, windows: _Windows = ..., max_bytes: int | None = ...) -> None: ...
    @overload
    def __init__(self: Store[bytes], name: str, policy: _Single, value_type: Literal["bytes"],
                 *, windows: _Windows = ..., max_bytes: int | None = ...) -> None: ...
    @overload
    def __init__(self: Store[Sequence[int]], name: str, policy: _Append, value_type: _Integer = ...,
                 *, windows: _Windows = ..., max_bytes: int | None = ...) -> None: ...
    @overload
    def __init__(self: Store[Sequence[str]], name: str, policy: _Append, value_type: Literal["string"],
                 *, windows: _Windows = ..., max_bytes: int | None = ...) -> None: ...
    @overload
    def __init__(self: Store[Any], name: str, policy: str = ..., value_type: str = ...,
                 *, windows: _Windows = ..., max_bytes: int | None = ...) -> None: ...
    # fmt: on

    def __init__(
        self,
        name: str,
        policy: str = "set_sum",
        value_type: str = "bigint",
        *,
        windows: Iterable[Window] = (),
        max_bytes: int | None = DEFAULT_MAX_BYTES,
    ) -> None:
        name = plain_text("a store's name", name)
        if not name:
            raise InputError("a store's name is empty. Give it one, such as 'counts'.")
        place = f"store {shown(name)}"
        _check_types(place, policy, value_type)
        if max_bytes is not None:
            max_bytes = whole_number(f"{place}: max_bytes", max_bytes, 0)
        vars(self).update(
            name=name,
            policy=POLICIES[POLICIES.index(policy)],
            value_type=VALUE_TYPES[VALUE_TYPES.index(value_type)],
            windows=_checked_windows(place, windows),
            max_bytes=max_bytes,
        )


def _check_types(place: str, policy: str, value_type: str) -> None:
    if policy not in POLICIES:
        raise InputError(f"{place}: unknown policy {shown(policy)}. Use one of {', '.join(POLICIES)}.")
    if value_type not in VALUE_TYPES:
        raise InputError(
            f"{place}: unknown value type {shown(value_type)}. Use one of {', '.join(VALUE_TYPES)}."
        )
    if policy in NUMBER_POLICIES and value_type not in NUMBER_TYPES:
        raise InputError(
            f"{place}: policy {policy!r} needs numbers, not {value_type!r}. "
            f"Use one of {', '.join(NUMBER_TYPES)}, or the policy 'set'."
        )


def _checked_windows(place: str, windows: object) -> tuple[Window, ...]:
    listed = tuple(windows) if isinstance(windows, Iterable) else None
    if listed is None or not all(isinstance(window, Window) for window in listed):
        raise InputError(f"{place}: windows must be a list of Window, such as [Window('Hour', 3600)].")
    segments = [window.segment for window in listed]
    for segment in segments:
        if segments.count(segment) > 1:
            raise InputError(f"{place}: two windows share the segment {segment!r}. Give each its own.")
    return listed


class Catalog:
    """The stores of one database, numbered in the order declared."""

    def __init__(self, stores: object) -> None:
        listed = tuple(stores) if isinstance(stores, Iterable) else None
        if listed is None or not all(isinstance(store, Store) for store in listed):
            raise InputError("stores must be a list of Store, such as [Store('counts', 'add', 'bigint')].")
        self.stores: tuple[Store[Any], ...] = listed
        self._indexes: dict[str | int, int] = {id(store): index for index, store in enumerate(listed)}
        for index, store in enumerate(listed):
            if self._indexes.setdefault(store.name, index) != index:
                raise InputError(f"two stores are named {store.name!r}. Give each its own name.")

    def to_wire(self) -> list[list[object]]:
        return [
            [store.name, store.policy, store.value_type, list(map(astuple, store.windows)), store.max_bytes]
            for store in self.stores
        ]

    @classmethod
    def from_wire(cls, wire: Any) -> Catalog:
        return cls(
            Store(name, policy, value_type, windows=[Window(*window) for window in windows], max_bytes=limit)
            for name, policy, value_type, windows, limit in wire
        )

    def index(self, store: object) -> int:
        """The number of a store, given as itself or by name."""
        if (known_index := self._indexes.get(store if type(store) is str else id(store))) is not None:
            return known_index
        name = store.name if isinstance(store, Store) else store
        index = self._indexes.get(name) if isinstance(name, str) else None
        if index is None:
            known = ", ".join(own.name for own in self.stores) or "none"
            raise InputError(f"there is no store {shown(name)}. The stores are: {known}.")
        own = self.stores[index]
        if isinstance(store, Store) and (store.policy != own.policy or store.value_type != own.value_type):
            raise InputError(
                f"store {name!r} is {own.policy}/{own.value_type} in this database, "
                f"not {store.policy}/{store.value_type}. Use the same declaration, or the name alone."
            )
        return index
