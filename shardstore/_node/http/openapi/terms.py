"""Short ways to write JSON Schema."""

from typing import Any

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
INTEGER: Schema = {"type": "integer", "format": "int64"}
NUMBER: Schema = {"type": "number"}
FLAG: Schema = {"type": "boolean"}


def named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def maybe(schema: Schema) -> Schema:
    return schema | {"type": [schema["type"], "null"]}


def listed(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def among(*texts: str) -> Schema:
    return TEXT | {"enum": list(texts)}


def told(schema: Schema, description: str) -> Schema:
    return schema | {"description": description}


def fields(optional: dict[str, Schema] | None = None, /, **required: Schema) -> Schema:
    return {"type": "object", "properties": required | (optional or {}), "required": list(required)}
