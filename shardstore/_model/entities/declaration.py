"""The declaration of an entity, and its form in a folder."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from shardstore._model.checks import plain_text, shown
from shardstore._model.entities.pattern import Pattern
from shardstore._model.store import Store
from shardstore.errors import InputError

ENTITIES_NOTE = "entities"

# PostgreSQL's limits. They hold everywhere, so that a declaration fits every target.
NAME_BYTES_MAX = 63
INDEX_COLUMNS_MAX = 32

StoreName: TypeAlias = Store[Any] | str
Columns: TypeAlias = Mapping[str, StoreName | tuple[StoreName, str]]
Indexes: TypeAlias = Iterable[str | Sequence[str]]


@dataclass(frozen=True, init=False)
class Entity:
    """A table made of the keys that share a pattern. It is a view of stores, and holds no state of its own.

    `pattern` is a key in which whole segments are `{name}` or `{name:int}`: those are the primary key.
    `columns` maps a column to a store, for the value at that key; or to `(store, suffix)`, for the value at
    the key, a colon and the suffix. `fields` lists stores of typed records, whose fields become columns.
    `indexes` lists columns, or tuples of them.
    """

    name: str
    pattern: str
    columns: Mapping[str, str | tuple[str, str]]
    fields: tuple[str, ...]
    indexes: tuple[str | tuple[str, ...], ...]

    def __init__(
        self,
        name: str,
        pattern: str,
        *,
        columns: Columns | None = None,
        fields: Iterable[StoreName] = (),
        indexes: Indexes = (),
    ) -> None:
        name = plain_text("an entity's name", name)
        if not name:
            raise InputError("an entity's name is empty. Give it one, such as 'pool'.")
        place = f"entity {shown(name)}"
        pattern = plain_text(f"{place}: the pattern", pattern)
        placeholders = [one.name for one in Pattern(pattern, place).placeholders]
        if len(placeholders) > INDEX_COLUMNS_MAX:
            raise InputError(f"{place} has over {INDEX_COLUMNS_MAX} placeholders. Use fewer segments.")
        checked = _checked_columns(place, {} if columns is None else columns)
        stores = tuple(_store_name(f"{place}: fields", one) for one in _listed(place, "fields", fields))
        if not (checked or stores):
            raise InputError(f"{place} names no store, so it would have no rows. Give columns= or fields=.")
        if len(set(stores)) < len(stores):
            raise InputError(f"{place}: fields names a store twice. Name each once.")
        check_column_names(place, [*placeholders, *checked])
        vars(self).update(
            name=name,
            pattern=pattern,
            columns=checked,
            fields=stores,
            indexes=tuple(_checked_index(place, one) for one in _listed(place, "indexes", indexes)),
        )

    def __hash__(self) -> int:
        return hash((self.name, self.pattern))


def check_column_names(place: str, names: Iterable[str]) -> None:
    seen: dict[bytes, str] = {}
    for name in names:
        if not name or "\0" in name or len(name.encode()) > NAME_BYTES_MAX:
            raise InputError(
                f"{place}: SQL cannot name a column {shown(name)}. "
                f"Use 1 to {NAME_BYTES_MAX} bytes, without NUL."
            )
        folded = name.encode().lower()  # as SQLite compares them
        if (earlier := seen.get(folded)) is not None:
            twins = (
                f"are named {name!r}" if earlier == name else f"differ only by case, {earlier!r} and {name!r}"
            )
            raise InputError(f"{place}: two columns {twins}. Rename one.")
        seen[folded] = name


def _listed(place: str, what: str, given: object) -> list[object]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise InputError(f"{place}: {what} must be a list, not {shown(given)}. Write {what}=[...].")
    return list(given)


def _store_name(place: str, store: object) -> str:
    if isinstance(store, Store):
        return store.name
    if not isinstance(store, str):
        example = getattr(store, "__name__", "volumes")
        raise InputError(f"{place}: {shown(store)} is no store. Give its name as text, such as {example!r}.")
    return plain_text(f"{place}: a store's name", store)


def _checked_columns(place: str, columns: object) -> dict[str, str | tuple[str, str]]:
    if not isinstance(columns, Mapping):
        raise InputError(
            f"{place}: columns must be a dict, not {shown(columns)}. "
            "Write {'price': 'prices', 'volume': ('volumes', 'usd')}."
        )
    checked: dict[str, str | tuple[str, str]] = {}
    for name, origin in columns.items():
        name = plain_text(f"{place}: a column's name", name)
        here = f"{place}, column {shown(name)}"
        if not isinstance(origin, tuple | list):
            checked[name] = _store_name(here, origin)
        elif len(origin) == 2:
            checked[name] = (_store_name(here, origin[0]), plain_text(f"{here}: the suffix", origin[1]))
        else:
            raise InputError(f"{here}: give a store or (store, suffix), not {shown(origin)}.")
    return checked


def _checked_index(place: str, index: object) -> str | tuple[str, ...]:
    if not isinstance(index, tuple | list):
        return plain_text(f"{place}: an index", index)
    names = tuple(plain_text(f"{place}: an index's column", name) for name in index)
    if not 0 < len(set(names)) == len(names) <= INDEX_COLUMNS_MAX:
        raise InputError(f"{place}: give an index 1 to {INDEX_COLUMNS_MAX} different columns, not {names}.")
    return names


def entity_to_wire(entity: Entity) -> dict[str, object]:
    return {
        "name": entity.name,
        "pattern": entity.pattern,
        "columns": [[name, _as_list(origin)] for name, origin in entity.columns.items()],
        "fields": list(entity.fields),
        "indexes": list(map(_as_list, entity.indexes)),
    }


def _as_list(names: str | tuple[str, ...]) -> str | list[str]:
    return names if isinstance(names, str) else list(names)


def recorded_entities(notes: Mapping[str, Any]) -> list[Entity]:
    """Those of the last run."""
    return [
        Entity(
            one["name"],
            one["pattern"],
            columns=dict(one["columns"]),
            fields=one["fields"],
            indexes=one["indexes"],
        )
        for one in notes.get(ENTITIES_NOTE, ())
    ]
