import json
from decimal import Decimal

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

import shardstore
from shardstore import Clock, Store, Window
from support.blocks import commit
from support.nodes import node_process

STORES = [Store("counts", "add"), Store('a/"b"', "set", "record")]


@pytest.fixture
async def served(tmp_path):
    with node_process(tmp_path, STORES, '[http]\nlisten = "tcp://127.0.0.1:0"') as node:
        async with (
            shardstore.connect(node.address) as db,
            httpx.AsyncClient(base_url=node.http, trust_env=False) as web,
        ):
            await commit(
                db, Clock(1, id="A"), *[(1, "add", f"p{at % 3}:<{at}>&é", 2**70 + at) for at in range(25)]
            )
            yield db, web
        node.process.terminate()
        assert node.process.wait(30) == 0


async def test_closed_keys_history_and_versions(tmp_path):
    store = Store("s", windows=[Window("h", 10)], keep_closed=True, keep_history=True)
    settings = {"undo_blocks": 1, "memory_bytes": "2KiB", "placement": "tasks"}
    with node_process(tmp_path, [store, *STORES], '[http]\nlisten = "tcp://127.0.0.1:0"', **settings) as node:
        async with shardstore.connect(node.address) as db:
            for n in range(1, 6):
                await commit(db, Clock(2 * n, 10 * n), (0, "add_many", [f"h:{n}", "a&b"], n))
        async with httpx.AsyncClient(base_url=node.http, trust_env=False) as web:
            reply = await web.get("/v1/get?store=s&key=h:1&closed=true&block=7")
            assert reply.json() == {"block": 6, "key": "h:1", "value": "1"}
            assert (await web.get("/v1/get?store=s&key=h:1")).status_code == 404
            first = (await web.get("/v1/scan?store=s&prefix=h&closed=true&block=7&limit=2")).json()
            assert (await web.get(first["next"])).json()["entries"] == [{"key": "h:3", "value": "3"}]
            first = (await web.get("/v1/versions?store=s&key=a%26b&start=3&stop=10&limit=2")).json()
            last = (await web.get(first["next"])).json()
            assert (first["versions"][0], last["next"]) == ({"block": 4, "timestamp": 20, "value": "3"}, None)
            assert [one["value"] for one in first["versions"] + last["versions"]] == ["3", "6", "10"]
            for url in ("/v1/get?store=counts&key=a&block=4", "/v1/versions?store=counts&key=a"):
                assert (await web.get(url)).status_code == 410


async def test_get_and_paged_scans(served):
    db, web = served
    await commit(
        db, 2, (0, "set", "k", {"d": Decimal("1E+3"), "b": b"\x01", "n": [1, 2**60]}), store=STORES[1]
    )
    reply = await web.get("/v1/get", params={"store": STORES[1].name, "key": "k"})
    assert reply.json() == {"block": 2, "key": "k", "value": {"d": "1000", "b": "0x01", "n": [1, str(2**60)]}}
    assert (
        await web.get("/v1/get", params={"store": STORES[1].name, "key": "k", "block": 1})
    ).status_code == 404
    wanted = [{"key": key, "value": str(value)} async for key, value in db["counts"].scan("p")]
    for reverse in ("false", "true"):
        url, pages = f"/v1/scan?store=counts&prefix=p&limit=10&reverse={reverse}", []
        while url:
            page = (await web.get(url)).json()
            url = page["next"]
            pages.append(page["entries"])
        assert [len(page) for page in pages] == [10, 10, 5]
        assert [entry for page in pages for entry in page] == wanted[:: -1 if reverse == "true" else 1]


async def test_mistakes_get_a_status_and_a_remedy(served):
    _, web = served
    for url, status, words in [
        ("/v1/get?store=nope&key=k", 400, "The stores are"),
        ("/v1/get?store=counts", 400, "key"),
        ("/v1/scan?store=counts&limit=100000", 400, "1 to 1000"),
        ("/v1/scan?store=counts&limit=-1", 400, "whole number"),
        ("/v1/scan?store=counts&prefx=a", 400, "prefix"),
        ("/v1/scan?store=counts&block=7", 410, "kept"),
        ("/v1/deltas?after=nonsense", 410, "position"),
        ("/v1/deltas?operation=insert", 400, "create"),
    ]:
        reply = await web.get(url)
        assert (reply.status_code, words in reply.json()["message"]) == (status, True), url
    assert (await web.get("/v1/stats", headers={"Host": "elsewhere.example"})).status_code == 403


async def read_events(web, count, then=None, **headers):
    events, fields = [], {}
    async with web.stream("GET", "/v1/deltas?store=counts&first_segment=new", headers=headers) as stream:
        if then:
            await then
        async for line in stream.aiter_lines():
            name, _, value = line.partition(": ")
            fields[name] = value
            if name == "data":
                events.append((fields["id"], fields["event"], json.loads(value)))
                if len(events) == count:
                    return events


async def test_deltas_resume_by_position(served):
    db, web = served
    second = commit(db, Clock(2, id="B"), (3, "add", "new:\n", 5), (3, "add", "p0:x", 1))
    ((position, kind, data),) = await read_events(web, 1, second)
    created = {
        "block": 2,
        "block_id": "B",
        "undo": False,
        "store": "counts",
        "operation": "create",
        "ordinal": 3,
    }
    assert (kind, data["deltas"]) == (
        "commit",
        [{**created, "key": "new:\n", "old_value": None, "new_value": "5"}],
    )
    await db.undo(1)
    await commit(db, 2)
    undo, again = await read_events(web, 2, **{"Last-Event-ID": position})
    assert (undo[1], undo[2]["block"], again[1:]) == (
        "undo",
        1,
        ("commit", {"block": 2, "block_id": None, "deltas": []}),
    )
    assert [(one["block"], one["undo"], one["operation"]) for one in undo[2]["deltas"]] == [
        (2, True, "delete")
    ]


async def test_metrics_agree_with_stats(served):
    db, web = served
    totals = {}
    for family in text_string_to_metric_families((await web.get("/metrics")).text):
        for sample in family.samples:
            totals[sample.name] = totals.get(sample.name, 0) + sample.value
    stats = (await web.get("/v1/stats")).json()
    assert stats == await db.stats()
    names = ["head_block", "commit_seconds_count", "writes_total", "keys", "bytes", "mailbox_depth", "up"]
    assert [totals[f"shardstore_{name}"] for name in names] == [1, 1, 25, 25, stats["bytes"], 0, 1]
