"""The OpenAPI description that `/openapi.json` gives. A test holds the routes to it."""

from typing import Any

from shardstore._node.http.openapi.paths import PATHS
from shardstore._node.http.openapi.schemas import SCHEMAS

DESCRIPTION: dict[str, Any] = {
    "openapi": "3.1.0",
    "info": {
        "title": "shardstore",
        "version": "1",
        "description": "Reads the state of a shardstore node. Later releases may add fields to any answer.",
    },
    "servers": [{"url": "."}],
    "security": [{"token": []}, {}],
    "paths": PATHS,
    "components": {
        "securitySchemes": {
            "token": {"type": "http", "scheme": "bearer", "description": "Needed if the node has a token."}
        },
        "schemas": SCHEMAS,
    },
}
