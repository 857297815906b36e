"""Which entities a run leaves recorded in a folder."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from shardstore._model.entities.declaration import Entity, entity_to_wire, recorded_entities
from shardstore._model.entities.layout import EntityLayout
from shardstore._model.store import Store
from shardstore.errors import InputError


def entities_note(
    notes: Mapping[str, Any], entities: Sequence[Entity], written: set[str], stores: Sequence[Store[Any]]
) -> list[dict[str, object]]:
    """The run's own, and those of other pipelines: they use none of the stores that it has `written`."""
    kept = {}
    for entity in recorded_entities(notes):
        with suppress(InputError):  # its stores have changed since
            if written.isdisjoint(store.name for store in EntityLayout(entity, stores).stores):
                kept[entity.name] = entity
    return list(map(entity_to_wire, (kept | {entity.name: entity for entity in entities}).values()))
