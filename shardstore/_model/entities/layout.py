"""What an entity means among a database's stores: its columns, and the keys that fill them."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from shardstore._model.checks import shown
from shardstore._model.entities.declaration import Entity, check_column_names
from shardstore._model.entities.pattern import Pattern, Placeholder, RowKey
from shardstore._model.store import Store, shape_of
from shardstore._model.values.shapes import FieldType, Many, Maybe
from shardstore._model.window import Window, period_id
from shardstore.errors import InputError

STARTS_AT = "starts_at"
WIDE_KINDS = ("bigint", "bigdecimal")
COLUMNS_MAX = 400  # a wide number takes two, and an old SQLite binds only 999 values

_PADDED = re.compile("(^|:)(-0|0[0-9])[0-9]*(:|$)")
_SHOWN_KEYS_MAX = 3
_FIELD_TYPES = {
    "int64": "Int64",
    "bigint": "int",
    "float64": "float",
    "bigdecimal": "Decimal",
    "string": "str",
    "bytes": "bytes",
    "bool": "bool",
}
_KINDS: dict[FieldType, str] = {field_type: kind for kind, field_type in _FIELD_TYPES.items()}


class Column(NamedTuple):
    """`type` is "record" for a plain record. With a `field`, the column holds that part of a value."""

    name: str
    type: FieldType
    field: str | None = None

    @property
    def kind(self) -> str:
        """A store's value type, or "bool". All that is "record" is written as JSON."""
        own = self.type
        while isinstance(own, Maybe):
            own = own.present
        return _KINDS.get(own, "record")

    @property
    def exact_name(self) -> str:
        """Of the column that has a wide number's digits, where its own is a float."""
        return f"{self.name}_exact"

    def cells(self, values: Sequence[Any]) -> Sequence[Any]:
        if self.field is None or not values:
            return values
        getter = itemgetter if type(values[0]) is dict else attrgetter  # dicts, for who lacks the class
        return list(map(getter(self.field), values))


def value_column(name: str, store: Store[Any]) -> Column:
    own: FieldType = shape_of(store) or _FIELD_TYPES.get(store.value_type, "record")
    return Column(name, Many(own) if store.policy == "append" else own)


@dataclass(eq=False)
class Part:
    """The columns that one key of each row fills."""

    store: Store[Any]
    suffix: str | None
    columns: list[Column] = field(default_factory=list)


class EntityLayout:
    """Raises `InputError` if the entity does not fit the stores."""

    def __init__(self, entity: Entity, stores: Iterable[Store[Any]]) -> None:
        self.entity = entity
        self.name = entity.name
        self.place = f"entity {shown(entity.name)}"
        self.pattern = Pattern(entity.pattern, self.place)
        self._known = {store.name: store for store in stores}
        if entity.name in self._known:
            raise InputError(f"{self.place} is named like a store, and both would be tables. Rename it.")
        self.key_columns = [
            Column(one.name, "Int64" if one.is_integer else "str") for one in self.pattern.placeholders
        ]
        parts: dict[tuple[str, str | None], Part] = {}
        filled = []
        for store, suffix, columns in self._origins():
            parts.setdefault((store.name, suffix), Part(store, suffix)).columns += columns
            filled += columns
        self.parts = list(parts.values())
        self.stores = list({part.store.name: part.store for part in self.parts}.values())
        self.window = self._window()
        # What a row's key alone decides.
        self.leading_columns = self.key_columns + ([Column(STARTS_AT, "Int64")] if self.window else [])
        self.columns = self.leading_columns + filled
        self.indexes = list(dict.fromkeys((one,) if isinstance(one, str) else one for one in entity.indexes))
        self._check_columns()

    def matches(self, part: Part, keys: Collection[str]) -> tuple[list[str], list[RowKey]]:
        """Those of the keys of the part's store that fill it, and the row of each."""
        return self.pattern.matches(keys, part.suffix)

    def leading_cells(self, rows: Sequence[RowKey]) -> list[Sequence[Any]]:
        """For each of `leading_columns`, its cells in these rows."""
        columns: list[Sequence[Any]] = [
            list(map(itemgetter(at), rows)) for at in range(len(self.key_columns))
        ]
        if self.window is not None:
            second = self.pattern.segments[1]
            periods = columns[0] if isinstance(second, Placeholder) else [second] * len(rows)
            starts = {period: _start(self.window, period) for period in set(periods)}
            columns.append([starts[period] for period in periods])
        return columns

    def shared_cell(self, part: Part, suspects: Sequence[str], twin: str | None = None) -> InputError:
        """The error for two keys that differ only in how they write an integer. One is among `suspects`."""
        likeliest = sorted(suspects, key=lambda key: _PADDED.search(key) is None)[:_SHOWN_KEYS_MAX]
        one = " or ".join(map(shown, likeliest)) + (
            " or one near them" if len(suspects) > len(likeliest) else ""
        )
        return InputError(
            f"{self.place}: two keys of store {shown(part.store.name)} fill one cell, as they write an "
            f"integer in two ways: {one}, and {'an earlier key' if twin is None else shown(twin)}. "
            "Pad it in one way, or match it as text by leaving out ':int'."
        )

    def _origins(self) -> Iterator[tuple[Store[Any], str | None, list[Column]]]:
        placeholders = {column.name for column in self.key_columns}
        for name in self.entity.fields:
            store = self._store(name, "fields")
            shape = shape_of(store)
            if shape is None or not shape.fields or store.policy == "append":
                raise InputError(
                    f"{self.place}: store {shown(name)} does not hold one typed record for each key, so it "
                    "has no fields. Give it a NamedTuple as its value type, or name it in columns=."
                )
            yield (
                store,
                None,
                [Column(own, kind, own) for own, kind in shape.fields if own not in placeholders],
            )
        for column, origin in self.entity.columns.items():
            name, suffix = (origin, None) if isinstance(origin, str) else origin
            store = self._store(name, f"column {column!r}")
            yield store, suffix, [value_column(column, store)]

    def _store(self, name: str, named_by: str) -> Store[Any]:
        if name not in self._known:
            raise InputError(
                f"{self.place}: {named_by} names the store {shown(name)}, which does not exist. "
                f"The stores are: {', '.join(map(shown, self._known)) or 'none'}."
            )
        return self._known[name]

    def _window(self) -> Window | None:
        first, *rest = self.pattern.segments
        if not rest or (isinstance(rest[0], str) and period_id(rest[0]) is None):
            return None  # its keys are in no period
        window = next((one for store in self.stores for one in store.windows if one.segment == first), None)
        for store in self.stores if window else ():
            if window not in store.windows or not store.keep_closed:
                raise InputError(
                    f"{self.place}: its pattern starts with a window, so its rows must outlast their period. "
                    f"Declare the store {shown(store.name)} with windows=[{window}] and keep_closed=True."
                )
        return window

    def _check_columns(self) -> None:
        names = [column.name for column in self.columns]
        if len(names) > COLUMNS_MAX:
            raise InputError(f"{self.place} has {len(names):,} columns. Give it at most {COLUMNS_MAX}.")
        check_column_names(self.place, names)
        folded = {name.encode().lower(): name for name in names}
        for column in self.columns:
            if column.kind in WIDE_KINDS and (name := folded.get(column.exact_name.encode().lower())):
                raise InputError(
                    f"{self.place}: the column name {name!r} is taken by the digits of {column.name!r}, "
                    "which is a wide number. Rename one."
                )
        for name in (name for index in self.indexes for name in index if name not in names):
            raise InputError(
                f"{self.place}: an index names {shown(name)}, which is no column. "
                f"The columns are: {', '.join(map(repr, names))}."
            )


def _start(window: Window, period: int | str) -> int | None:
    number = period_id(period) if isinstance(period, str) else period
    return None if number is None or abs(number * window.seconds) >> 63 else number * window.seconds


def layouts_of(entities: object, stores: Sequence[Store[Any]]) -> list[EntityLayout]:
    listed: list[Any] = list(entities) if isinstance(entities, Iterable) else [entities]
    if not all(isinstance(entity, Entity) for entity in listed):
        raise InputError("entities must be a list of Entity, such as pipeline.entities.")
    layouts: dict[str, EntityLayout] = {}
    for entity in listed:
        if entity.name in layouts:
            raise InputError(f"two entities are named {shown(entity.name)}. Give each its own name.")
        layouts[entity.name] = EntityLayout(entity, stores)
    return list(layouts.values())
