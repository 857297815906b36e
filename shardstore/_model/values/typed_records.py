"""Turns a typed record into the dict that is stored, and back. Each shape's way is planned once."""

from collections.abc import Callable
from decimal import Decimal
from operator import attrgetter, itemgetter
from typing import Any

from shardstore._model.checks import as_integer, shown
from shardstore._model.values import scalars
from shardstore._model.values.limits import VALUE_BYTES_MAX, too_large
from shardstore._model.values.shapes import FieldType, Many, Maybe, Shape, field_names, without_classes
from shardstore.errors import InputError, LimitError, WriteError

Convert = Callable[[Any], Any]

# A value of exactly this class needs no converting. Packing checks its limits.
_PLAIN = {"int": int, "str": str, "bytes": bytes, "bool": bool}


def flattener(kind: FieldType, path: str = "") -> Convert:
    """The function that checks a value of this type, and gives it as dicts, lists and scalars."""
    if isinstance(kind, Shape):
        return _record_flattener(kind, path)
    if isinstance(kind, Many):
        return _tuple_flattener(kind, path)
    if isinstance(kind, Maybe):
        present = flattener(kind.present, path)
        return lambda value: None if value is None else present(value)
    return lambda value: _scalar(kind, path, value)


def _scalar(kind: str, path: str, value: Any) -> object:
    try:
        if kind == "Decimal" and isinstance(value, Decimal):
            return value if value.is_finite() else scalars.checked_decimal(value)
        if kind == "float" and isinstance(value, float):
            return scalars.checked_float(value)
        if kind == "bytes" and isinstance(value, bytes | bytearray | memoryview):
            return scalars.checked_bytes(value)
        if (kind == "str" and isinstance(value, str)) or (kind == "bool" and isinstance(value, bool)):
            return value
        number = value if type(value) is int else as_integer(value)
        if number is not None:
            if kind == "int" or (kind == "Int64" and -(2**63) <= number < 2**63):
                return number
            if kind == "Int64":
                raise LimitError(f"{shown(number)} does not fit 64 bits. Declare the field as int.")
            if kind == "Decimal":
                return Decimal(scalars.integer_within(number))
            if kind == "float":
                return scalars.float_of(number)
    except (WriteError, LimitError) as error:
        raise type(error)(f"field {path}: {error}") from None
    raise _wrong_type(path, kind, value)


def _tuple_flattener(kind: Many, path: str) -> Convert:
    item = flattener(kind.item, path + "[]")

    def flatten(value: Any) -> list[object]:
        if not isinstance(value, tuple | list):
            raise _wrong_type(path, kind, value)
        if len(value) > VALUE_BYTES_MAX:
            raise too_large()
        return list(map(item, value))

    return flatten


def _record_flattener(shape: Shape, path: str) -> Convert:
    names = tuple(name for name, _ in shape.fields)
    plan = [
        (name, _PLAIN.get(kind) if isinstance(kind, str) else None, flattener(kind, _joined(path, name)))
        for name, kind in shape.fields
    ]
    declared = shape.record_type
    is_tuple = declared is not None and issubclass(declared, tuple)
    attributes, items = _getter(attrgetter, names), _getter(itemgetter, names)

    def values_of(value: Any) -> Any:
        if isinstance(value, declared or object) and field_names(type(value)) == names:
            return attributes(value)
        if declared is None and isinstance(value, dict) and value.keys() == set(names):
            return items(value)
        wanted = f"a dict with the fields {shape}" if declared is None else declared.__qualname__
        raise _wrong_type(path, wanted, value)

    def flatten(value: Any) -> dict[str, object]:
        values: Any = (
            (value if is_tuple else attributes(value)) if type(value) is declared else values_of(value)
        )
        record = {}
        for (name, plain, convert), own in zip(plan, values, strict=False):
            record[name] = own if type(own) is plain else convert(own)
        return record

    return flatten


def _getter(kind: Any, names: tuple[str, ...]) -> Convert:
    """Always gives a sequence, which `operator`'s getters do only for two names or more."""
    getter: Convert = kind(*names) if len(names) > 1 else lambda value: [kind(name)(value) for name in names]
    return getter


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _wrong_type(path: str, wanted: object, value: object) -> WriteError:
    what = f"field {path}" if path else "this store"
    return WriteError(f"{what} cannot take {shown(value)} ({type(value).__name__}). Give {wanted}.")


def checking_builder(shape: Shape, store: str) -> Convert:
    """For a store of plain records, in which nothing keeps a writer to the shape."""
    flatten, build = flattener(without_classes(shape)), _record_builder(shape)

    def check_and_build(record: object) -> object:
        try:
            return build(flatten(record))
        except (WriteError, LimitError) as error:
            raise InputError(
                f"store {store!r} holds a record that does not fit its class: {error} "
                "Name the store by text to read its records as they are."
            ) from None

    return check_and_build


def builder(kind: FieldType) -> Convert | None:
    """The function that makes the user's classes from a stored value, or `None` if that will do as it is."""
    if isinstance(kind, Shape):
        return _record_builder(kind)
    if isinstance(kind, Many):
        item = builder(kind.item)
        return tuple if item is None else lambda items: tuple(map(item, items))
    if isinstance(kind, Maybe) and (present := builder(kind.present)) is not None:
        return lambda value: None if value is None else present(value)
    return None


def _record_builder(shape: Shape) -> Convert:
    """The class's own `__new__` and `__init__` do not run: they ran when the record was first made."""
    declared: Any = shape.record_type
    nested = [(name, build) for name, kind in shape.fields if (build := builder(kind)) is not None]
    is_tuple = issubclass(declared, tuple)

    def build_record(record: dict[str, Any]) -> object:
        for name, build in nested:
            record[name] = build(record[name])
        if is_tuple:
            return tuple.__new__(declared, record.values())
        made = object.__new__(declared)
        for name, value in record.items():
            object.__setattr__(made, name, value)
        return made

    return build_record
