"""Notices a pattern or suffix that matches nothing, since a typo would otherwise give an empty table."""

from typing import Any

from shardstore._model.entities.layout import EntityLayout, Part
from shardstore._model.store import Store

MANY_KEYS = 1000
UNMATCHED = "no key has matched an entity after many writes to its store. Check its pattern and suffixes"


class Unmatched:
    def __init__(self, layout: EntityLayout) -> None:
        self._layout = layout
        self._misses = dict.fromkeys(layout.parts, 0)

    def __contains__(self, part: Part) -> bool:
        return part in self._misses

    def has_any_of(self, store: Store[Any]) -> bool:
        return any(part.store is store for part in self._misses)

    def matched(self, part: Part) -> None:
        self._misses.pop(part, None)

    def suspects(self, store: Store[Any], keys: int) -> list[Part]:
        """Counts that many more of the store's keys. Each part is given once."""
        own = [part for part in self._misses if part.store is store]
        for part in own:
            self._misses[part] += keys
        found = [part for part in own if self._misses[part] >= MANY_KEYS]
        for part in found:
            del self._misses[part]
        return found

    def details(self, parts: list[Part]) -> dict[str, object]:
        """For the warning about some parts of one store."""
        pattern = self._layout.entity.pattern
        return {
            "entity": self._layout.name,
            "store": parts[0].store.name,
            "columns": [column.name for part in parts for column in part.columns],
            "keys": [pattern if part.suffix is None else f"{pattern}:{part.suffix}" for part in parts],
        }
