"""Typed records on their way to JSON, where a field has one type whatever the size of its value."""

from typing import Any

from shardstore._model.values.shapes import FieldType, Many, Maybe, Shape


def with_integers_as_text(kind: FieldType, value: Any) -> Any:
    """Dicts, lists and scalars, in which only an `Int64` field is still an integer."""
    if isinstance(kind, Shape):
        is_dict = isinstance(value, dict)
        return {
            name: with_integers_as_text(own, value[name] if is_dict else getattr(value, name))
            for name, own in kind.fields
        }
    if isinstance(kind, Many):
        return [with_integers_as_text(kind.item, item) for item in value]
    if isinstance(kind, Maybe):
        return None if value is None else with_integers_as_text(kind.present, value)
    return str(value) if kind == "int" else value
