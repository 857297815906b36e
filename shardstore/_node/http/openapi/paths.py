"""The routes, with their parameters and statuses."""

from collections.abc import Sequence

from shardstore._node.http.openapi.schemas import OPERATION
from shardstore._node.http.openapi.terms import FLAG, INTEGER, TEXT, Schema, listed, named, told
from shardstore._node.http.query import LIMIT_DEFAULT, LIMIT_MAX

_WHOLE = INTEGER | {"minimum": 0}
_OFF = FLAG | {"default": False}
_COUNT = INTEGER | {"minimum": 1, "maximum": LIMIT_MAX}


def _given(name: str, schema: Schema, description: str, *, required: bool = False) -> Schema:
    return {"name": name, "in": "query", "required": required, "description": description, "schema": schema}


def _reply(description: str, schema: Schema, media_type: str = "application/json") -> Schema:
    return {"description": description, "content": {media_type: {"schema": schema}}}


_REFUSALS = {
    str(status): _reply(description, named("Error"))
    for status, description in {
        400: "A parameter is wrong, or the answer would be too large.",
        401: "The token is missing or wrong.",
        403: "The node has no token, and `Host` is no loopback name.",
        410: "The block, position or history is not kept.",
        500: "The state's folder is damaged.",
        503: "The database is starting, recovering or stopping.",
    }.items()
}


def _open(name: str, summary: str, responses: Schema) -> Schema:
    return {"get": {"operationId": name, "summary": summary, "security": [], "responses": responses}}


def _guarded(
    name: str,
    summary: str,
    answer: str | Schema,
    parameters: Sequence[Schema] = (),
    more: Schema | None = None,
) -> Schema:
    good = _reply("The answer.", named(answer)) if isinstance(answer, str) else answer
    responses = {"200": good, **(more or {}), **_REFUSALS}
    return {
        "get": {
            "operationId": name,
            "summary": summary,
            "parameters": list(parameters),
            "responses": responses,
        }
    }


_STORE = _given("store", TEXT, "A store's name.", required=True)
_KEY = _given("key", TEXT, "A key.", required=True)
_BLOCK = _given("block", _WHOLE, "Read at this block instead of the head.")
_CLOSED = _given("closed", _OFF, "Include the keys of closed windows, in a store with `keep_closed`.")
_LIMIT = _given("limit", _COUNT | {"default": LIMIT_DEFAULT}, "The most items to give.")
_STOP_BLOCK = _given("stop", _WHOLE, "Only blocks below this one.")
_RANGE = [
    _given("prefix", TEXT, "Only keys that start with this."),
    _given("start", TEXT, "Only keys from this one on."),
    _given("stop", TEXT, "Only keys below this one."),
    _given("reverse", _OFF, "The greatest key first."),
    _LIMIT,
    _BLOCK,
    _given("page", TEXT, "A `next` may have this in place of `prefix`, `start` and `stop`."),
]
_MANY = [
    _given("store", listed(TEXT), "Once for all the keys, or once for each.", required=True),
    _given("key", listed(TEXT) | {"minItems": 1, "maxItems": LIMIT_MAX}, "The keys.", required=True),
    _BLOCK,
    _CLOSED,
]
_PERIODS = [
    _STORE,
    _given("window", TEXT, "The window's segment.", required=True),
    _given("suffix", TEXT, "What follows the period's id and its colon in the key, if anything does."),
    _given("stop", _WHOLE, "Only periods with an id below this. By default they end with the block's."),
    _given("limit", _LIMIT["schema"], "How many periods to look at."),
    _BLOCK,
]
_DELTAS = [
    _given("store", listed(TEXT), "Only these stores."),
    _given("after", TEXT, "Start after this position, instead of now."),
    _given("first_segment", listed(TEXT), "Only keys with one of these first segments."),
    _given("last_segment", listed(TEXT), "Only keys with one of these last segments."),
    _RANGE[0],
    _given("operation", listed(OPERATION), "Only these operations."),
    _given("new_items", _OFF, "For an append store, give `kept` and `new_items` instead of both lists."),
    _given("limit", _COUNT, "Give only this many deltas of each event: the last ones."),
    _given("Last-Event-ID", TEXT, "It takes the place of `after`.") | {"in": "header"},
]
_EVENTS = told(TEXT, "The data of a `commit` or `undo` is an Event, and that of an `error` is an Error.")

PATHS: dict[str, Schema] = {
    "/v1/get": _guarded(
        "get",
        "One key's value.",
        "Got",
        [_STORE, _KEY, _BLOCK, _CLOSED],
        {"404": _reply("The key is missing.", named("Got"))},
    ),
    "/v1/get_many": _guarded("getMany", "Several keys' values, all at one block.", "GotMany", _MANY),
    "/v1/scan": _guarded("scan", "A page of keys, in order.", "Scan", [_STORE, *_RANGE, _CLOSED]),
    "/v1/segments": _guarded(
        "segments", "A page of the segments that follow a prefix.", "Segments", [_STORE, *_RANGE, _CLOSED]
    ),
    "/v1/rows": _guarded(
        "rows",
        "A page of an entity's rows.",
        "Rows",
        [_given("entity", TEXT, "An entity's name.", required=True), *_RANGE],
    ),
    "/v1/periods": _guarded("periods", "A windowed key over its periods, oldest first.", "Periods", _PERIODS),
    "/v1/versions": _guarded(
        "versions",
        "A page of the blocks that changed a key, oldest first.",
        "Versions",
        [_STORE, _KEY, _given("start", _WHOLE, "Only blocks from this one on."), _STOP_BLOCK, _LIMIT],
    ),
    "/v1/samples": _guarded(
        "samples",
        "A key's value at evenly spaced blocks, oldest first.",
        "Samples",
        [_STORE, _KEY, _given("start", _WHOLE, "The first block.", required=True), _STOP_BLOCK, _LIMIT],
    ),
    "/v1/deltas": _guarded(
        "deltas",
        "Commits and undos, as they happen.",
        _reply("Server-sent events, whose ids are positions.", _EVENTS, "text/event-stream"),
        _DELTAS,
    ),
    "/v1/catalog": _guarded("catalog", "The stores and entities.", "Catalog"),
    "/v1/stats": _guarded("stats", "Keys, bytes and writes, by store and shard.", "Stats"),
    "/v1/status": _guarded("status", "Progress, lag, and the health of the source and sinks.", "Status"),
    "/metrics": _guarded("metrics", "Metrics.", _reply("In Prometheus's text format.", TEXT, "text/plain")),
    "/healthz": _open(
        "health",
        "Whether the database is open.",
        {"200": _reply("It is.", named("Health")), "503": _reply("It is not.", named("Health"))},
    ),
    "/readyz": _open(
        "readiness",
        "Whether the node has caught up, and its source, shards and sinks work.",
        {"200": _reply("It is ready.", named("Readiness")), "503": _reply("It is not.", named("Readiness"))},
    ),
    "/openapi.json": _open("description", "This description.", {"200": _reply("It.", {"type": "object"})}),
}
