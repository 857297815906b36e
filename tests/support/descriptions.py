"""Holds HTTP answers to the OpenAPI description."""

from jsonschema import Draft202012Validator

from shardstore._node.http.openapi import DESCRIPTION

OPERATIONS = {path: methods["get"] for path, methods in DESCRIPTION["paths"].items()}


def closed(schema):
    """The description lets answers grow. Here a field that it lacks must fail."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    return ({"additionalProperties": False} if "properties" in schema else {}) | {
        name: closed(part) for name, part in schema.items()
    }


COMPONENTS = closed(DESCRIPTION["components"])


def check(schema, body):
    Draft202012Validator(schema | {"components": COMPONENTS}).validate(body)


def check_reply(reply):
    media_type = reply.headers["content-type"].partition(";")[0]
    described = OPERATIONS[reply.request.url.path]["responses"][str(reply.status_code)]["content"][media_type]
    if media_type != "text/event-stream":
        check(described["schema"], reply.json() if media_type == "application/json" else reply.text)
    return reply.status_code
