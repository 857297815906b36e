"""What a node holds: the declarations of its stores and entities."""

from contextlib import suppress
from dataclasses import asdict

from starlette.responses import JSONResponse, Response

from shardstore._actors.startup import Running
from shardstore._model.checks import shown
from shardstore._model.entities.declaration import recorded_entities
from shardstore._model.entities.layout import EntityLayout
from shardstore._node.http.query import Query
from shardstore.errors import InputError


async def catalog(served: Running, query: Query) -> Response:
    stores = [
        {
            "name": schema.name,
            "policy": schema.store.policy,
            "value_type": schema.value_type.name,
            "windows": list(map(asdict, schema.store.windows)),
            "keep_closed": schema.store.keep_closed,
            "keep_history": schema.store.keep_history,
        }
        for schema in served.engine.layout.schemas
    ]
    entities = [
        {
            "name": layout.name,
            "pattern": layout.entity.pattern,
            "prefix": layout.pattern.prefix,
            "stores": [store.name for store in layout.stores],
            "columns": [
                {"name": column.name, "type": column.kind, "is_key": column in layout.key_columns}
                for column in layout.columns
            ],
        }
        for layout in _layouts(served)
    ]
    return JSONResponse({"stores": stores, "entities": entities})


def layout_named(served: Running, name: str) -> EntityLayout:
    entities = recorded_entities(served.engine.notes)
    for entity in (entity for entity in entities if entity.name == name):
        return EntityLayout(entity, served.engine.layout.catalog.stores)
    names = ", ".join(shown(entity.name) for entity in entities) or "none"
    raise InputError(f"there is no entity {shown(name)}. Those that a pipeline has recorded are: {names}.")


def _layouts(served: Running) -> list[EntityLayout]:
    layouts = []
    for entity in recorded_entities(served.engine.notes):
        with suppress(InputError):  # its stores have changed since it was recorded
            layouts.append(EntityLayout(entity, served.engine.layout.catalog.stores))
    return layouts
