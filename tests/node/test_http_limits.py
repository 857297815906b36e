"""HTTP with the longest keys, with lists that grow, and with a database that has stopped."""

import http.client
import json
import random
from contextlib import closing
from urllib.parse import urlencode

import httpx
import psutil
import pytest

import shardstore
from shardstore import Store
from support.blocks import commit
from support.commands import wait_until
from support.nodes import node_process

KEY_BYTES = 32_768
STORES = [Store("counts", "add"), Store("lists", "append", "string")]
HTTP = '[http]\nlisten = "tcp://127.0.0.1:0"'


@pytest.fixture
def node(tmp_path):
    with node_process(tmp_path, STORES, HTTP, placement="tasks") as running:
        yield running


def long_keys():
    rng = random.Random(1)
    noise = "".join(chr(rng.randrange(0x10000, 0x110000)) for _ in range(KEY_BYTES // 4 - 1))
    controls = "".join(rng.choices("\0\x01\n +%&#=?/", k=KEY_BYTES - 4))
    keys = [start + end for start in (noise, controls, "é" * 3500) for end in ("", "\0", "a", "\U0010ffff")]
    return sorted([*keys, "a", "b" * KEY_BYTES]), noise


def ask(node, url):
    """httpx sends no URL of over 64 KiB."""
    with closing(http.client.HTTPConnection(node.http.removeprefix("http://"), timeout=30)) as web:
        web.request("GET", url)
        reply = web.getresponse()
        return reply.status, json.loads(reply.read())


@pytest.mark.parametrize("reverse", [False, True])
async def test_every_key_can_be_paged_past_and_asked_for(node, reverse):
    keys, noise = long_keys()
    async with shardstore.connect(node.address) as db:
        await commit(db, 1, (0, "add_many", keys, 1))
    under = [key for key in keys if key.startswith(noise)]
    for bounds, wanted in [
        ({}, keys),
        ({"prefix": noise}, under),
        ({"prefix": noise, "start": under[1], "stop": under[3]}, under[1:3]),
    ]:
        url = "/v1/scan?" + urlencode(
            {"store": "counts", "limit": 1, "reverse": json.dumps(reverse), **bounds}
        )
        found = []
        while url and len(found) <= len(keys):
            status, page = ask(node, url)
            assert status == 200
            found += [entry["key"] for entry in page["entries"]]
            url = page["next"]
            assert len(url or "") < 50_000
        assert found == wanted[:: -1 if reverse else 1]
    for key in keys:
        assert ask(node, "/v1/get?" + urlencode({"store": "counts", "key": key}))[1]["value"] == "1"


def test_a_damaged_page_or_key_is_refused(node):
    for query, words in [
        ("scan?store=counts&page=abc", "damaged"),
        ("scan?store=counts&page=%C3%A9", "damaged"),
        ("scan?store=counts&page=eJxjBAAAAgAC", "damaged"),
        ("scan?store=counts&page=abc&prefix=a", "Leave those out"),
        ("get?store=counts&key=%FF", "not UTF-8"),
        ("deltas?new_items=yes", "true or false"),
    ]:
        status, reply = ask(node, f"/v1/{query}")
        assert (status, words in reply["message"]) == (400, True), query


async def test_a_growing_list_is_streamed_and_can_come_item_by_item(node):
    items = [f"{at:0100}" for at in range(1200)]
    async with shardstore.connect(node.address) as db:
        after = (await db.stats())["position"]
        await commit(db, 1, *[(0, "append", "k", item) for item in items], store="lists")
    process, size, ending = psutil.Process(node.process.pid), 0, b""
    peak = before = process.memory_info().rss
    with httpx.Client(base_url=node.http, trust_env=False, timeout=60) as web:
        with web.stream("GET", "/v1/deltas", params={"after": after}) as stream:
            for chunk in stream.iter_raw():
                size, ending = size + len(chunk), (ending + chunk)[-200:]
                peak = max(peak, process.memory_info().rss)
                if ending.endswith(b"]}\n\n"):
                    break
        assert ending.endswith(f'"{items[-1]}"]}}]}}\n\n'.encode())
        assert peak - before < 30e6 and size > 140e6
        with web.stream("GET", "/v1/deltas", params={"after": after, "new_items": "true"}) as stream:
            data = next(line for line in stream.iter_lines() if line.startswith("data: "))
    deltas = json.loads(data.removeprefix("data: "))["deltas"]
    assert [(one["kept"], one["new_items"]) for one in deltas] == [(at, [it]) for at, it in enumerate(items)]


def test_health_is_bad_while_the_database_is_stopped(tmp_path):
    with node_process(tmp_path, STORES, HTTP) as node:
        assert ask(node, "/healthz") == (200, {"status": "ok"})
        node.shards()[0].kill()
        wait_until(lambda: ask(node, "/healthz") == (503, {"status": "unavailable"}))
        wait_until(lambda: ask(node, "/healthz")[0] == 200)
