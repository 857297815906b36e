"""The shape of a typed record: its fields' names and types, read from a class or from a folder."""

from __future__ import annotations

import dataclasses
import types
import typing
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Any, TypeAlias

from shardstore._model.checks import shown
from shardstore._model.values.limits import RECORD_LEVELS_MAX
from shardstore.errors import InputError


@dataclass(frozen=True)
class _Bits:
    count: int


Int64: TypeAlias = Annotated[int, _Bits(64)]

_SCALARS = {int: "int", Decimal: "Decimal", float: "float", str: "str", bytes: "bytes", bool: "bool"}
_REMEDY = (
    "Use int, shardstore.Int64, Decimal, float, str, bytes, bool, another such class, "
    "tuple[X, ...] or X | None."
)


@dataclass(frozen=True)
class Many:
    item: FieldType

    def __str__(self) -> str:
        return f"tuple[{self.item}, ...]"


@dataclass(frozen=True)
class Maybe:
    present: FieldType

    def __str__(self) -> str:
        return f"{self.present} | None"


@dataclass(frozen=True)
class Shape:
    """Two shapes are equal if their fields are. One from a folder or a node has no `record_type`."""

    fields: tuple[tuple[str, FieldType], ...]
    record_type: type | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return "(" + ", ".join(f"{name}: {kind}" for name, kind in self.fields) + ")"


FieldType: TypeAlias = str | Many | Maybe | Shape  # text is the name of a scalar type


def field_names(kind: type) -> tuple[str, ...] | None:
    """`None` unless it is a named tuple or a dataclass."""
    if dataclasses.is_dataclass(kind):
        return tuple(one.name for one in dataclasses.fields(kind))
    return getattr(kind, "_fields", None) if issubclass(kind, tuple) else None


def shape_of_class(kind: type, place: str, within: tuple[object, ...] = ()) -> Shape:
    names = field_names(kind)
    if names is None:
        raise InputError(
            f"{place}: {kind.__name__} is not a NamedTuple or a frozen dataclass. "
            "Give one of those, or the name of a value type, such as 'bigint'."
        )
    if dataclasses.is_dataclass(kind) and not kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        raise InputError(f"{place}: {kind.__name__} can be changed. Declare it with @dataclass(frozen=True).")
    if kind in within:
        raise InputError(f"{place}: {kind.__name__} holds itself. Keep the key of the other record instead.")
    try:
        hints = typing.get_type_hints(kind, include_extras=True)
    except (NameError, TypeError, AttributeError, SyntaxError) as error:
        raise InputError(
            f"{place}: the annotations of {kind.__name__} cannot be read ({error}). "
            "Define what they name at the top level of its module, before the store."
        ) from None
    fields = []
    for name in names:
        here = f"{place}, field {kind.__name__}.{name}"
        if name not in hints:
            raise InputError(f"{here} has no type. {_REMEDY}")
        fields.append((name, _field_type(hints[name], here, (*within, kind))))
    return Shape(tuple(fields), kind)


def _field_type(hint: Any, place: str, within: tuple[object, ...]) -> FieldType:
    if len(within) > RECORD_LEVELS_MAX:
        raise InputError(f"{place} is nested deeper than {RECORD_LEVELS_MAX} levels. Flatten it.")
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        is_int64 = arguments[0] is int and _Bits(64) in arguments
        return "Int64" if is_int64 else _field_type(arguments[0], place, within)
    if isinstance(hint, typing.NewType):
        return _field_type(hint.__supertype__, place, within)
    if type(hint).__name__ == "TypeAliasType":  # what the `type` statement makes
        return _field_type(hint.__value__, place, (*within, hint))
    if origin is tuple and arguments[1:] == (...,):
        return Many(_field_type(arguments[0], place, (*within, hint)))
    if origin in (typing.Union, types.UnionType) and len(arguments) == 2 and type(None) in arguments:
        return Maybe(_field_type(arguments[arguments[0] is type(None)], place, within))
    if origin is None and isinstance(hint, type):
        if hint in _SCALARS:
            return _SCALARS[hint]
        if field_names(hint) is not None:
            return shape_of_class(hint, place, within)
    raise InputError(f"{place}: a record cannot hold {shown(hint)}. {_REMEDY}")


def without_classes(shape: Shape) -> FieldType:
    return type_from_wire(type_to_wire(shape))


def type_to_wire(kind: FieldType) -> object:
    if isinstance(kind, Shape):
        return ["record", [[name, type_to_wire(own)] for name, own in kind.fields]]
    if isinstance(kind, Many):
        return ["tuple", type_to_wire(kind.item)]
    return ["optional", type_to_wire(kind.present)] if isinstance(kind, Maybe) else kind


def type_from_wire(wire: Any) -> FieldType:
    if isinstance(wire, str):
        return wire
    form, inner = wire
    if form == "record":
        return Shape(tuple((name, type_from_wire(own)) for name, own in inner))
    return Many(type_from_wire(inner)) if form == "tuple" else Maybe(type_from_wire(inner))
