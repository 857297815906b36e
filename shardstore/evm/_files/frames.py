"""Tables written as one JSON object: a list or a map for each column, or the names beside rows of values."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from shardstore.evm._files.json_text import LISTS
from shardstore.evm._files.shapes import Shape, shape_of
from shardstore.evm._values import BadValue

_NAMES_KEYS = ("columns", "meta", "fields", "header", "headers")
_ROWS_KEYS = ("data", "rows", "values")
_FIELDS_MIN = 3


class Frame(NamedTuple):
    rows: Iterator[dict[str, Any]]
    keys: list[str]
    """The members that the rows are made of."""


def frame_of(value: dict[str, Any], shape: Shape, items: Callable[[Any], Iterable[Any]]) -> Frame | None:
    """`items` iterates over a list of either kind."""
    if len(shape.key_of) >= _FIELDS_MIN:
        columns = [value[key] for key in shape.key_of.values()]
        if all(type(column) in LISTS for column in columns):
            keys = [key for key in value if type(value[key]) in LISTS]
            keys = [key for key in keys if key in shape.key_of.values() or len(value[key]) == len(columns[0])]
            return Frame(_rows(keys, zip(*(items(value[key]) for key in keys), strict=True)), keys)
        if all(type(column) is dict and column.keys() == columns[0].keys() for column in columns):
            keys = [
                key for key in value if type(value[key]) is dict and value[key].keys() == columns[0].keys()
            ]
            return Frame(({key: value[key][label] for key in keys} for label in columns[0]), keys)
    for names_key in _NAMES_KEYS:
        if type(value.get(names_key)) is list:
            names = tuple(str(one.get("name") if type(one) is dict else one) for one in value[names_key])
            for key in _ROWS_KEYS:
                is_table = type(value.get(key)) in LISTS and type(next(iter(items(value[key])), None)) is list
                if is_table and len(set(names)) == len(names) and len(shape_of(names).key_of) >= _FIELDS_MIN:
                    return Frame(_rows(names, items(value[key])), [names_key, key])
    return None


def _rows(names: Iterable[str], rows: Iterable[Any]) -> Iterator[dict[str, Any]]:
    try:
        for row in rows:
            yield dict(zip(names, row, strict=True))
    except (ValueError, TypeError):
        raise BadValue("the table's rows or columns differ in length. Export it again.") from None
