"""The declaration of a store."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Generic, Literal, TypeAlias, TypedDict, TypeVar, Unpack, overload

from shardstore._model.checks import plain_text, shown, whole_number
from shardstore._model.values.policies import POLICIES
from shardstore._model.values.shapes import Shape, shape_of_class
from shardstore._model.values.value_types import NUMBER_TYPES, RECORD, VALUE_TYPES
from shardstore._model.window import Window
from shardstore.errors import InputError

V = TypeVar("V")
R = TypeVar("R")

DEFAULT_MAX_BYTES = 2**30

_Single: TypeAlias = Literal["set", "set_if_not_exists", "add", "min", "max", "set_sum"]
_Append: TypeAlias = Literal["append"]
_Integer: TypeAlias = Literal["int64", "bigint"]


class _Options(TypedDict, total=False):
    windows: Iterable[Window]
    max_bytes: int | None
    keep_closed: bool
    keep_history: bool


class _ShapedRecord(str):
    """The value type "record", with its fields. As part of a field, it survives `dataclasses.replace`."""

    shape: Shape

    @classmethod
    def of(cls, shape: Shape) -> _ShapedRecord:
        value_type = cls(RECORD.name)
        value_type.shape = shape
        return value_type


@dataclass(frozen=True, init=False, eq=False)
class Store(Generic[V]):
    """A named key space with one update policy and one value type.

    Policies: `set`, `set_if_not_exists`, `add`, `min`, `max`, `set_sum` and `append`.
    Value types: `int64`, `bigint`, `float64`, `bigdecimal`, `string`, `bytes` and `record`; or a
    `NamedTuple` or frozen dataclass, whose records are checked when written and read as that class.
    A block that leaves more than `max_bytes` of keys and values in the store fails; `None` lifts the limit.
    With `keep_closed`, the folder keeps the keys that windows drop; with `keep_history`, each block's result.
    """

    name: str
    policy: str
    value_type: str
    windows: tuple[Window, ...]
    max_bytes: int | None
    keep_closed: bool
    keep_history: bool

    # fmt: off
    @overload
    def __init__(self: Store[int], name: str, policy: _Single = ..., value_type: _Integer = ...,
                 **options: Unpack[_Options]) -> None: ...
    @overload
    def __init__(self: Store[float], name: str, policy: _Single = ..., value_type: Literal["float64"] = ...,
                 **options: Unpack[_Options]) -> None: ...
    @overload
    def __init__(self: Store[Decimal], name: str, policy: _Single = ...,
                 value_type: Literal["bigdecimal"] = ...,
                 **options: Unpack[_Options]) -> None: ...
    @overload
    def __init__(self: Store[str], name: str, policy: _Single, value_type: Literal["string"],
                 **options: Unpack[_Options]) -> None: ...
    @overload
    def __init__(self: Store[bytes], name: str, policy: _Single, value_type: Literal["bytes"],
                 **options: Unpack[_Options]) -> None: ...
    @overload
    def __init__(self: Store[Sequence[int]], name: str, policy: _Append, value_type: _Integer = ...,
                 **options: Unpack[_Options]) -> None: ...
    @overload
    def __init__(self: Store[Sequence[str]], name: str, policy: _Append, value_type: Literal["string"],
                 **options: Unpack[_Options]) -> None: ...
    @overload
    def __init__(self: Store[R], name: str, policy: _Single, value_type: type[R],
                 **options: Unpack[_Options]) -> None: ...
    @overload
    def __init__(self: Store[Sequence[R]], name: str, policy: _Append, value_type: type[R],
                 **options: Unpack[_Options]) -> None: ...
    @overload
    def __init__(self: Store[Any], name: str, policy: str = ..., value_type: str | type = ...,
                 **options: Unpack[_Options]) -> None: ...
    # fmt: on

    def __init__(
        self,
        name: str,
        policy: str = "set_sum",
        value_type: str | type = "bigint",
        *,
        windows: Iterable[Window] = (),
        max_bytes: int | None = DEFAULT_MAX_BYTES,
        keep_closed: bool = False,
        keep_history: bool = False,
    ) -> None:
        name = plain_text("a store's name", name)
        if not name:
            raise InputError("a store's name is empty. Give it one, such as 'counts'.")
        place = f"store {shown(name)}"
        if isinstance(value_type, type):
            value_type = _ShapedRecord.of(shape_of_class(value_type, place))
        _check_types(place, policy, value_type)
        if max_bytes is not None:
            max_bytes = whole_number(f"{place}: max_bytes", max_bytes, 0)
        vars(self).update(
            name=name,
            policy=POLICIES[policy].name,
            value_type=value_type if isinstance(value_type, _ShapedRecord) else VALUE_TYPES[value_type].name,
            windows=_checked_windows(place, windows),
            max_bytes=max_bytes,
            keep_closed=_checked_switch(place, "keep_closed", keep_closed),
            keep_history=_checked_switch(place, "keep_history", keep_history),
        )

    @property
    def record_type(self) -> type | None:
        """The class of a store of typed records, or `None`."""
        shape = shape_of(self)
        return None if shape is None else shape.record_type

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A store that 0.1 pickled lacks these two.
        vars(self).update({"keep_closed": False, "keep_history": False} | state)

    def __eq__(self, other: object) -> bool:
        return self._identity() == other._identity() if isinstance(other, Store) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        kept = self.keep_closed, self.keep_history
        return self.name, self.policy, self.value_type, self.windows, self.max_bytes, kept, shape_of(self)


def shape_of(store: Store[Any]) -> Shape | None:
    """The fields of a store of typed records, which are known even where its class is not."""
    return store.value_type.shape if isinstance(store.value_type, _ShapedRecord) else None


def with_shape(store: Store[Any], shape: Shape | None) -> Store[Any]:
    return replace(store, value_type=RECORD.name if shape is None else _ShapedRecord.of(shape))


def described(store: Store[Any]) -> str:
    """What two declarations of one store must agree on."""
    return f"{store.policy}/{store.value_type}{shape_of(store) or ''}"


def _check_types(place: str, policy: str, value_type: str) -> None:
    if not isinstance(policy, str) or policy not in POLICIES:
        raise InputError(f"{place}: unknown policy {shown(policy)}. Use one of {', '.join(POLICIES)}.")
    if not isinstance(value_type, str) or value_type not in VALUE_TYPES:
        raise InputError(
            f"{place}: unknown value type {shown(value_type)}. Use one of {', '.join(VALUE_TYPES)}."
        )
    if POLICIES[policy].computes and value_type not in NUMBER_TYPES:
        raise InputError(
            f"{place}: policy {policy!r} needs numbers, not {value_type!r}. "
            f"Use one of {', '.join(NUMBER_TYPES)}, or the policy 'set'."
        )


def _checked_switch(place: str, name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{place}: {name} must be True or False, not {shown(value)}.")
    return value


def _checked_windows(place: str, windows: object) -> tuple[Window, ...]:
    listed = tuple(windows) if isinstance(windows, Iterable) else None
    if listed is None or not all(isinstance(window, Window) for window in listed):
        raise InputError(f"{place}: windows must be a list of Window, such as [Window('Hour', 3600)].")
    segments = [window.segment for window in listed]
    for segment in segments:
        if segments.count(segment) > 1:
            raise InputError(f"{place}: two windows share the segment {segment!r}. Give each its own.")
    return listed
