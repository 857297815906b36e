"""The answers."""

from typing import get_args

from shardstore._node.health.reasons import State
from shardstore._node.http.openapi.terms import (
    FLAG,
    INTEGER,
    NUMBER,
    TEXT,
    Schema,
    among,
    fields,
    listed,
    maybe,
    named,
    told,
)

OPERATION = among("create", "update", "delete")

_VALUE = named("Value")
_BLOCK = told(maybe(INTEGER), "The block that was read, or null before the first.")
_AT = {"block": _BLOCK, "position": told(TEXT, "As `after` of /v1/deltas, it gives every later event.")}
_NEXT = told(maybe(TEXT), "The path and query of the next page, or null after the last.")
_COUNTS = {"keys": INTEGER, "bytes": INTEGER, "writes": INTEGER}
_READINESS = {"ready": FLAG, "state": among(*get_args(State)), "reasons": listed(TEXT)}

_DATA: dict[str, Schema] = {
    "Value": {
        "description": "A bigint or bigdecimal is a string of digits, and bytes are a 0x string. An int64 or "
        "float64 is a number, a record an object, and an append store's value a list. A missing one is null."
    },
    "Got": fields(block=_BLOCK, key=TEXT, value=_VALUE),
    "GotMany": fields(**_AT, entries=listed(fields(store=TEXT, key=TEXT, value=_VALUE))),
    "Entry": fields(key=TEXT, value=_VALUE),
    "Branch": fields(prefix=told(TEXT, "It ends in a colon, and at least one key starts with it.")),
    "Scan": fields(**_AT, entries=listed(named("Entry")), next=_NEXT),
    "Segments": fields(**_AT, entries=listed({"oneOf": [named("Entry"), named("Branch")]}), next=_NEXT),
    "Rows": fields(**_AT, rows=listed({"type": "object", "additionalProperties": _VALUE}), next=_NEXT),
    "Periods": fields(
        **_AT,
        start=INTEGER,
        stop=INTEGER,
        current=told(maybe(INTEGER), "The id of the block's period."),
        periods=listed(fields(id=INTEGER, starts_at=INTEGER, key=TEXT, value=_VALUE)),
    ),
    "Version": fields(block=INTEGER, timestamp=maybe(INTEGER), value=_VALUE),
    "Versions": fields(block=_BLOCK, key=TEXT, versions=listed(named("Version")), next=_NEXT),
    "Samples": fields(block=_BLOCK, key=TEXT, samples=listed(named("Version"))),
    "Delta": fields(
        {"old_value": _VALUE, "new_value": _VALUE, "kept": INTEGER, "new_items": listed(_VALUE)},
        block=INTEGER,
        block_id=maybe(TEXT),
        undo=FLAG,
        store=TEXT,
        operation=OPERATION,
        ordinal={"type": "integer", "minimum": 0},
        key=TEXT,
    ),
    "Event": fields(
        {"omitted": told(INTEGER, "With `limit`: how many earlier deltas are left out.")},
        block=told(maybe(INTEGER), "The head after the event."),
        block_id=maybe(TEXT),
        deltas=listed(named("Delta")),
    ),
}

_STORE = fields(
    name=TEXT,
    policy=TEXT,
    value_type=TEXT,
    windows=listed(fields(segment=TEXT, seconds=INTEGER, keep=INTEGER)),
    keep_closed=FLAG,
    keep_history=FLAG,
)
_ENTITY = fields(
    name=TEXT,
    pattern=TEXT,
    prefix=told(TEXT, "What all of its keys start with."),
    stores=listed(TEXT),
    columns=listed(fields(name=TEXT, type=TEXT, is_key=FLAG)),
)
_STORE_STATS = fields(
    policy=TEXT,
    value_type=TEXT,
    max_bytes=maybe(INTEGER),
    stale=FLAG,
    **_COUNTS,
    shards=listed(fields(**_COUNTS)),
)

_NODE: dict[str, Schema] = {
    "Catalog": fields(stores=listed(_STORE), entities=listed(_ENTITY)),
    "Stats": fields(
        head=maybe(INTEGER),
        position=TEXT,
        undoable_blocks=INTEGER,
        queued_blocks=INTEGER,
        **_COUNTS,
        stores={"type": "object", "additionalProperties": _STORE_STATS},
        shards=listed(fields(**_COUNTS, write_share=NUMBER, mailbox_depth=INTEGER)),
    ),
    "Status": fields(
        version=maybe(TEXT),
        **_READINESS,
        head=maybe(fields(number=INTEGER, timestamp=maybe(INTEGER), id=maybe(TEXT))),
        first_block=maybe(INTEGER),
        chain_head=maybe(INTEGER),
        target_block=maybe(INTEGER),
        lag_blocks=maybe(INTEGER),
        lag_seconds=maybe(NUMBER),
        share_done=maybe(NUMBER),
        seconds_left=maybe(NUMBER),
        blocks_per_second=maybe(NUMBER),
        writes_per_second=maybe(NUMBER),
        reorgs=listed(fields(at=NUMBER, to=maybe(INTEGER), depth=INTEGER)),
        stale_stores=listed(TEXT),
        modules=listed(
            fields(name=TEXT, kind=among("map", "store"), inputs=listed(TEXT), time_share=maybe(NUMBER))
        ),
        endpoints=listed(fields(name=TEXT, requests=INTEGER, errors=INTEGER, working=FLAG)),
        cache=fields(hits=INTEGER, misses=INTEGER),
        sinks=listed(fields(name=TEXT, lag_blocks=maybe(INTEGER), error=maybe(TEXT))),
        memory=fields(bytes=maybe(INTEGER), budget_bytes=maybe(INTEGER)),
    ),
    "Readiness": fields(**_READINESS),
    "Health": fields(status=among("ok", "unavailable")),
    "Error": fields(error=told(TEXT, "The name of the library's error, such as InputError."), message=TEXT),
}

SCHEMAS = _DATA | _NODE
