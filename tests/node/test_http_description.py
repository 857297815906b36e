"""The routes are what /openapi.json says: their paths, methods, parameters and answers."""

import json
import re

import pytest
from jsonschema import ValidationError
from openapi_spec_validator import validate
from starlette.applications import Starlette

from shardstore import Clock, Entity, Store, Window
from shardstore._node.http import routes
from support.blocks import commit
from support.descriptions import OPERATIONS, check, check_reply
from support.paths import ROOT
from support.web import web_node

STORES = [
    Store("s", "add", windows=[Window("h", 10)], keep_closed=True, keep_history=True),
    Store("lists", "append", "record", max_bytes=None),
]
ENTITIES = [Entity("hour", "h:{id:int}:{name}", columns={"count": "s"})]
NEEDED = {"store": "s", "key": "h:1:a", "entity": "hour", "window": "h", "start": 1}
SAMPLES = {"integer": 1, "boolean": "true", "string": "h"}


async def status_of(web, path, parameters=None, **headers):
    """Of an answer that fits the description."""
    async with web.stream("GET", path, params=parameters, headers=headers) as reply:
        if not reply.headers["content-type"].startswith("text/event-stream"):
            await reply.aread()
        return check_reply(reply)


def in_query(path):
    return [one for one in OPERATIONS[path].get("parameters", ()) if one["in"] == "query"]


def required(path):
    return {one["name"]: NEEDED[one["name"]] for one in in_query(path) if one["required"]}


async def fill(db):
    for number in (1, 2, 3):
        async with db.block(Clock(number, 10 * number, f"id{number}")) as block:
            block["s"].add_many(0, [f"h:{number}:a", "h", "other"], number)
            block["lists"].append(0, "list", {"n": number})


async def test_it_is_valid_and_has_exactly_the_routes(monkeypatch):
    made = []
    monkeypatch.setattr(routes, "Starlette", lambda **given: made.append(Starlette(**given)) or made[-1])
    async with web_node(STORES, path="state") as node:
        served = (await node.web.get("/openapi.json")).json()
    validate(served)
    routed = {
        route.path: {method.lower() for method in route.methods - {"HEAD"}}
        for route in made[0].routes
        if route.path != "/" and not route.path.startswith("/page/")
    }
    assert routed == {path: set(methods) for path, methods in served["paths"].items()}


def test_the_manual_names_each_route_and_parameter():
    manual = (ROOT / "docs" / "http.md").read_text(encoding="utf-8")
    for path in OPERATIONS:
        (row,) = re.findall(rf"^\| \[?`{path}`.*", manual, re.MULTILINE)
        assert set(re.findall(r"`(\w+)`", row.split("|")[2])) == {one["name"] for one in in_query(path)}, path


async def test_each_route_takes_exactly_its_parameters():
    async with web_node(STORES, entities=ENTITIES, path="state") as node:
        await fill(node.db)
        given = {"after": (await node.db.stats())["position"], "operation": "create", "store": "s"}
        for path in (path for path, operation in OPERATIONS.items() if "security" not in operation):
            needed = required(path)
            message = (await node.web.get(path, params={"unknown": 1})).json()["message"]
            assert set(re.findall(r"\w+", message.partition("Use:")[2])) == {
                one["name"] for one in in_query(path)
            }, path
            for name in needed:
                assert await status_of(node.web, path, {k: v for k, v in needed.items() if k != name}) == 400
            for one in in_query(path):
                name, schema = one["name"], one["schema"]
                if name not in (*needed, "page"):
                    value = given.get(name) or SAMPLES[schema.get("items", schema)["type"]]
                    assert await status_of(node.web, path, needed | {name: value}) in (200, 404), (path, name)
                if schema["type"] in ("integer", "boolean"):
                    wrong = ["x", schema.get("minimum", 0) - 1, schema.get("maximum", 10**19) + 1]
                    for value in wrong:
                        assert await status_of(node.web, path, needed | {name: value}) == 400, (path, name)


async def test_answers_fit_before_and_after_blocks_and_once_stopped():
    async with web_node(STORES, entities=ENTITIES, path="state") as node:

        async def statuses(**headers):
            return {path: await status_of(node.web, path, required(path), **headers) for path in OPERATIONS}

        good = dict.fromkeys(OPERATIONS, 200) | {"/v1/get": 404}
        assert await statuses() == good
        await fill(node.db)
        await node.db.undo(to=2)
        assert await statuses() == good
        assert await status_of(node.web, "/v1/get", {"store": "lists", "key": "list"}) == 200
        assert await status_of(node.web, "/v1/periods", required("/v1/periods") | {"suffix": "a"}) == 200
        assert await status_of(node.web, "/v1/scan", {"store": "s", "block": 99}) == 410
        assert await status_of(node.web, "/v1/deltas", **{"Last-Event-ID": "gone"}) == 410
        assert await status_of(node.web, "/v1/stats", Host="elsewhere.example") == 403
        node.hub.database = None
        down = {path for path, status in (await statuses()).items() if status == 503}
        assert down >= {"/healthz", "/v1/get", "/v1/stats"} and "/v1/status" not in down


async def test_the_token_is_needed_where_it_says(monkeypatch):
    monkeypatch.setenv("SHARDSTORE_READ_TOKEN", "secret")
    async with web_node(STORES, path="state") as node:
        for path, operation in OPERATIONS.items():
            assert await status_of(node.web, path) == (200 if operation.get("security") == [] else 401)


@pytest.mark.parametrize("options", ["", "new_items=true&limit=1"])
async def test_events_fit(options):
    async with (
        web_node(STORES, path="state") as node,
        node.web.stream("GET", f"/v1/deltas?{options}") as stream,
    ):
        await fill(node.db)
        await commit(node.db, Clock(4, 40), (0, "delete", "list"), store="lists")
        await node.db.undo(to=0)
        async for line in stream.aiter_lines():
            if line.startswith("data: "):
                check({"$ref": "#/components/schemas/Event"}, event := json.loads(line[6:]))
                if event["block"] is None:
                    break
        assert event["deltas"]
        with pytest.raises(ValidationError):
            check({"$ref": "#/components/schemas/Event"}, event | {"undescribed": 1})
