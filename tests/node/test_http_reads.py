"""Several keys, segments, entity rows, periods and samples, against plain dicts."""

import itertools
import json
import random
from contextlib import closing

import pytest

import shardstore
from shardstore import Clock, Entity, Store, Window
from shardstore._api.table import Table
from shardstore._model.entities.rows import entity_rows
from shardstore._node.http import answers, rows
from shardstore._node.old_state import OldState
from support.blocks import commit
from support.web import web_node

HOUR = Window("h", 10)
A, B = Store("a", "add"), Store("b", "set", "string")


async def every_page(web, url, field, **parameters):
    pages = [(await web.get(url, params=parameters or None)).raise_for_status().json()]
    while pages[-1]["next"]:
        assert len(pages) < 500
        pages.append((await web.get(pages[-1]["next"])).raise_for_status().json())
    assert all(len(page[field]) <= parameters.get("limit", 100) for page in pages)
    return [item for page in pages for item in page[field]]


@pytest.fixture
def keys_read(monkeypatch):
    """Counts what scans give."""
    counted, pages = [], Table._pages

    async def counting(*arguments):
        async for page in pages(*arguments):
            counted.extend(entries := list(page))
            yield iter(entries)

    monkeypatch.setattr(Table, "_pages", counting)
    return counted


async def test_several_keys_of_several_stores_at_one_block():
    async with web_node([A, B]) as node:
        await commit(node.db, 1, (0, "add", "x&y", 2**70), (0, "add", "z", 1))
        await commit(node.db, 2, (0, "set", "z", "é"), store=B)
        await commit(node.db, 3, (0, "add", "z", 1))
        found = (await node.web.get("/v1/get_many?store=a&key=z&key=none&key=x%26y&key=z")).json()
        assert [entry["value"] for entry in found["entries"]] == ["2", None, str(2**70), "2"]
        assert (found["block"], found["position"]) == (3, (await node.db.stats())["position"])
        found = (await node.web.get("/v1/get_many?store=a&key=z&store=b&key=z&block=2")).json()
        assert found["entries"] == [
            {"store": "a", "key": "z", "value": "1"},
            {"store": "b", "key": "z", "value": "é"},
        ]
        assert len((await node.web.get("/v1/get_many?store=a" + "&key=z" * 1000)).json()["entries"]) == 1000


async def test_an_answer_that_must_be_whole_is_refused_past_its_size(monkeypatch):
    monkeypatch.setattr(answers, "WHOLE_ANSWER_BYTES_MAX", 2500)
    async with web_node([B]) as node:
        await commit(node.db, 1, (0, "set", "k", "x" * 1000))
        reply = await node.web.get("/v1/get_many?store=b" + "&key=k" * 4)
        assert (reply.status_code, reply.json()["error"]) == (400, "LimitError")
        assert "at most 3 at a time" in reply.json()["message"]
        assert (await node.web.get("/v1/get_many?store=b" + "&key=k" * 3)).status_code == 200


async def test_mistakes_name_the_remedy():
    async with web_node([A, Store("w", windows=[HOUR], keep_history=True)], path="state") as node:
        for url, status, words in [
            ("/v1/get_many?store=a", 400, "key 1 to 1000 times"),
            ("/v1/get_many?store=a" + "&key=k" * 1001, 400, "key 1 to 1000 times"),
            ("/v1/get_many?store=a&store=w&key=1&key=2&key=3", 400, "once for each of the 3 keys"),
            ("/v1/rows?entity=pool", 400, "no entity 'pool'"),
            ("/v1/periods?store=w&window=day", 400, "It has: 'h'"),
            ("/v1/samples?store=w&key=k", 400, "start="),
            ("/v1/samples?store=a&key=k&start=0", 410, "keep_history"),
            ("/v1/catalog?store=a", 400, "takes none"),
            ("/v1/deltas?limit=0", 400, "1 to 1000"),
        ]:
            reply = await node.web.get(url)
            assert (reply.status_code, words in reply.json()["message"]) == (status, True), url


def level_of(values, prefix):
    level = {}
    for key in sorted(key for key in values if key.startswith(prefix)):
        segment, colon, _ = key[len(prefix) :].partition(":")
        name = prefix + segment + colon
        level[name] = {"prefix": name} if colon else {"key": key, "value": str(values[key])}
    return list(level.values())


@pytest.mark.parametrize("settings", [{}, {"path": "state", "memory_bytes": "2KiB", "undo_blocks": 0}])
async def test_segments_equal_a_model(settings):
    rng = random.Random(1)
    pieces = ["a", "a1", "a;", "", "é", "\U0010ffff", "9", "é" * 400]
    values = {
        "k" * rng.randrange(2) + ":".join(rng.choices(pieces, k=rng.randint(2, 4))): n for n in range(300)
    }
    values |= {"a": 1, "a1": 2}
    async with web_node([A], **settings) as node:
        await commit(node.db, 1, *[(0, "add", key, value) for key, value in values.items()])
        await commit(node.db, 2)
        for prefix in ("", "a", "a:", "a1:a", ":", "ka::", "é" * 400 + ":", "none"):
            for limit, reverse in ((2, False), (3, True), (100, False)):
                asked = {"store": "a", "prefix": prefix, "limit": limit, "reverse": reverse}
                found = await every_page(node.web, "/v1/segments", "entries", **asked)
                assert found == level_of(values, prefix)[:: -1 if reverse else 1], asked


async def test_a_level_or_a_row_costs_no_more_for_the_keys_below_it(keys_read):
    async with web_node([A], entities=[Entity("pool", "p:{id}", columns={"n": "a"})]) as node:
        keys = [f"p:{pool}:{n}" for pool in range(10) for n in range(500)]
        await commit(node.db, 1, (0, "add_many", [*keys, "p:9"], 1))
        assert len(await every_page(node.web, "/v1/segments", "entries", store="a", prefix="p:")) == 11
        assert await every_page(node.web, "/v1/rows", "rows", entity="pool") == [{"id": "9", "n": "1"}]
        assert 20 < len(keys_read) < 60


async def test_rows_equal_a_model(monkeypatch):
    monkeypatch.setattr(rows, "KEYS_OF_A_PAGE_MAX", 7)
    rng = random.Random(2)
    columns = {"own": "a", "v": ("a", "v"), "deep": ("a", "v:w"), "text": "b", "note": ("b", "0")}
    entities = [
        Entity("tick", "t:{pool}:{n:int}", columns=columns),
        Entity("any", "{kind}:{pool}", columns={"one": ("b", "1"), "own": "a"}),
        Entity("single", "t:p:1", columns=columns),
    ]
    keys = [
        f"{kind}:{pool}{n}{ending}"
        for kind in "tu"
        for pool in ("p", "p1", "")
        for n in ("", ":1", ":10", ":-1", ":12", ":x")
        for ending in ("", ":v", ":v:w", ":0", ":v:w:z", ":other")
    ]
    values = {name: {key: rng.randrange(99) for key in rng.sample(keys, 110)} for name in "ab"}
    values = {name: {key: str(value) for key, value in own.items()} for name, own in values.items()}
    async with web_node([A, B], entities=entities) as node:
        await commit(node.db, 1, *[(0, "add", key, int(value)) for key, value in values["a"].items()])
        await commit(node.db, 2, *[(0, "set", *entry) for entry in values["b"].items()], store=B)
        await commit(node.db, 3, (0, "delete_prefix", "t:"))
        for entity in entities:
            wanted = entity_rows(entity, [A, B], values)
            assert wanted
            for limit, reverse in ((1, False), (3, True), (100, False)):
                asked = {"entity": entity.name, "limit": limit, "reverse": reverse, "block": 2}
                found = await every_page(node.web, "/v1/rows", "rows", **asked)
                assert sorted(found, key=str) == sorted(wanted, key=str), asked
        found = await every_page(node.web, "/v1/rows", "rows", entity="tick", prefix="t:p1:", block=2)
        wanted = [row for row in entity_rows(entities[0], [A, B], values) if row["pool"] == "p1"]
        assert sorted(found, key=str) == sorted(wanted, key=str)
        assert await every_page(node.web, "/v1/rows", "rows", entity="tick", prefix="u:") == []


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("stem", ["t", "é" * 400])
async def test_rows_that_gain_keys_between_pages_come_once(stem, reverse):
    entity = Entity("e", stem + ":{id}", columns={"own": "a", **{end: ("a", end) for end in "mz"}})
    async with web_node([A], entities=[entity]) as node:
        for number, (before, after) in enumerate(itertools.permutations(["", ":m", ":z"], 2)):
            old, new = ([f"{stem}:{name}{end}" for name in "abc"] for end in (before, after))
            await commit(node.db, 2 * number, (0, "delete_prefix", stem), (1, "add_many", old, 1))
            page = (
                await node.web.get("/v1/rows", params={"entity": "e", "limit": 1, "reverse": reverse})
            ).json()
            await commit(node.db, 2 * number + 1, (0, "add_many", new, 1))
            found = page["rows"] + await every_page(node.web, page["next"], "rows")
            assert "".join(row["id"] for row in found) == ("cba" if reverse else "abc"), (before, after)


async def test_a_page_of_rows_reads_little_more_than_it_gives(monkeypatch):
    reads, get_many = [], Table.get_many
    monkeypatch.setattr(
        Table, "get_many", lambda own, keys, **more: reads.append(keys) or get_many(own, keys, **more)
    )
    wide = Entity("wide", "w:{id}", columns={f"c{n}": ("a", f"c{n}") for n in range(50)})
    async with web_node([A, B], entities=[wide, Entity("large", "l:{id}", columns={"text": "b"})]) as node:
        await commit(node.db, 1, (0, "add_many", [f"w:{row}:c{n}" for row in range(9) for n in range(50)], 1))
        await commit(node.db, 2, (0, "set_many", [f"l:{row}" for row in range(200)], "x" * 1000), store=B)
        assert len((await node.web.get("/v1/rows?entity=wide&limit=2")).json()["rows"]) == 2
        assert list(map(len, reads)) == [50, 50, 50]  # the third row shows that there is a next page

        reads.clear()
        monkeypatch.setattr(answers, "REPLY_BYTES", 4000)
        assert len((await node.web.get("/v1/rows?entity=large&limit=1000")).json()["rows"]) == 4
        assert sum(map(len, reads)) <= 12


async def test_padded_integers_make_one_row_unless_two_keys_fill_one_cell():
    entity = Entity("tick", "t:{n:int}", columns={"count": "a", "text": "b"})
    async with web_node([A, B], entities=[entity]) as node:
        await commit(node.db, 1, (0, "add", "t:007", 1))
        await commit(node.db, 2, (0, "set", "t:07", "x"), store=B)
        assert (await node.web.get("/v1/rows?entity=tick")).json()["rows"] == [
            {"n": 7, "count": "1", "text": "x"}
        ]
        await commit(node.db, 3, (0, "add", "t:7", 1))
        for query in ("", "&reverse=true&limit=1", "&prefix=t:7", "&prefix=t:07"):
            message = (await node.web.get(f"/v1/rows?entity=tick{query}")).json()["message"]
            assert "fill one cell" in message and "'t:007'" in message and "'t:7'" in message


async def test_any_padding_of_any_integer_gives_whole_rows():
    chance = random.Random(1)

    def spelled(number):
        sign = "-" if number < 0 or (number == 0 and chance.random() < 0.5) else ""
        return sign + "0" * chance.choice([0, 0, 1, 2, 30]) + str(abs(number))

    entity = Entity("tick", "t:{m:int}:{n:int}", columns={"count": ("a", "v"), "text": "b"})
    pairs = [(m, n) for m in (-10, -1, 0, 1, 10) for n in (-3, 0, 3, 30)]
    async with web_node([A, B], entities=[entity]) as node:
        others = [(0, "add", key, 1) for key in ("t:0", "t:00-", "t:000x", "t:1:00!")]
        await commit(
            node.db, 1, *others, *[(0, "add", f"t:{spelled(m)}:{spelled(n)}:v", m) for m, n in pairs]
        )
        await commit(
            node.db, 2, *[(0, "set", f"t:{spelled(m)}:{spelled(n)}", f"{n}") for m, n in pairs], store=B
        )
        for limit, reverse in ((1, False), (3, True), (100, False)):
            found = await every_page(
                node.web, "/v1/rows", "rows", entity="tick", limit=limit, reverse=reverse
            )
            assert sorted(tuple(row.values()) for row in found) == [(m, n, f"{m}", f"{n}") for m, n in pairs]


CANDLES = """
from decimal import Decimal
from typing import NamedTuple
from shardstore import Clock, Int64, Pipeline, Window

HOUR = Window("h", 10)
pipeline = Pipeline(source=lambda *_: [(Clock(n, 10 * n), [n]) for n in (1, 2, 4, 5)])

class Candle(NamedTuple):
    close: Decimal
    trades: Int64
    wei: int
    tags: tuple[bytes, ...]

@pipeline.store("set", Candle, windows=[HOUR], keep_closed=True)
def candles(clock, events, out):
    out.set(0, HOUR.key(clock, "ETH"), Candle(Decimal(events[0]) / 4, events[0], 7, (b"a",)))

pipeline.entity("candle", "h:{hour:int}:{market}", fields=["candles"])
"""


async def test_a_pipelines_entity_and_periods_include_closed_windows(tmp_path):
    (tmp_path / "candles.py").write_text(CANDLES)
    async with web_node([], pipeline=str(tmp_path / "candles.py"), path="state") as node:
        await node.reach(5)
        found = await every_page(node.web, "/v1/rows", "rows", entity="candle", limit=3, reverse=True)
        candle = {"close": "0.5", "trades": 2, "wei": "7", "tags": ["0x61"]}
        assert [row["hour"] for row in found] == [5, 4, 2, 1]
        assert found[2] == {"hour": 2, "market": "ETH", "starts_at": 20, **candle}

        found = (await node.web.get("/v1/periods?store=candles&window=h&suffix=ETH&limit=4")).json()
        assert (found["start"], found["stop"], found["current"]) == (2, 6, 5)
        assert [period["id"] for period in found["periods"]] == [2, 4, 5]
        assert found["periods"][0] == {"id": 2, "starts_at": 20, "key": "h:2:ETH", "value": candle}
        found = (await node.web.get("/v1/periods?store=candles&window=h&suffix=ETH&stop=2")).json()
        assert (found["start"], [period["id"] for period in found["periods"]]) == (0, [1])
        assert (await node.web.get("/v1/periods?store=candles&window=h")).json()["periods"] == []

        catalog = (await node.web.get("/v1/catalog")).json()
        assert catalog["stores"][0]["windows"] == [{"segment": "h", "seconds": 10, "keep": 1}]
        columns = [tuple(column.values()) for column in catalog["entities"][0]["columns"]]
        assert columns[1:4] == [
            ("market", "string", True),
            ("starts_at", "int64", False),
            ("close", "bigdecimal", False),
        ]


async def test_samples_are_spread_over_the_range():
    async with web_node([Store("s", "add", keep_history=True)], path="state", undo_blocks=2) as node:

        async def sampled(parameters):
            found = (await node.web.get(f"/v1/samples?store=s&key=k&{parameters}")).json()
            return [(sample["block"], sample["value"]) for sample in found["samples"]]

        assert await sampled("start=0") == []
        await commit(node.db, 2)
        for number in range(10, 101, 10):
            await commit(node.db, number, (0, "add", "k", 1))
        assert await sampled("start=0&limit=5") == [(2, None), (20, "2"), (50, "5"), (70, "7"), (100, "10")]
        assert await sampled("start=15&stop=31") == [(10, "1"), (20, "2"), (30, "3")]
        assert await sampled("start=0&limit=1") == [(100, "10")]
        assert await sampled("start=101") == []


async def test_a_limit_keeps_an_events_last_deltas_and_counts_the_rest():
    async with web_node([A, B]) as node, node.web.stream("GET", "/v1/deltas?limit=3") as stream:
        async with node.db.block(Clock(1)) as block:
            block[A].add_many(0, ["a", "b", "c"], 1)
            block[B].set_many(0, ["d", "e"], "x")
        await commit(node.db, 2, (0, "add", "f", 1))
        await node.db.undo(to=0)
        events = []
        async for line in stream.aiter_lines():
            if line.startswith("data: "):
                event = json.loads(line[6:])
                events.append((event["omitted"], "".join(delta["key"] for delta in event["deltas"])))
                if len(events) == 3:
                    break
        assert events == [(2, "cde"), (0, "f"), (3, "aed")]


async def test_a_stream_of_a_state_that_is_replaced_says_so(tmp_path):
    async with shardstore.open([A], tmp_path) as db:
        await commit(db, 1)
    async with web_node([A]) as node:
        with closing(OldState(tmp_path)) as old:
            node.hub.switch_to(await old.served())
            async with node.web.stream("GET", "/v1/deltas") as stream:
                old.close()
                text = (await stream.aread()).decode()
        assert "event: error" in text and "as after a rebuild. Connect again" in text


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("https://App.Example.com:443/", "https://app.example.com"),
        ("http://[::1]:5173", "http://[::1]:5173"),
        ("*", "https://any.example"),
    ],
)
async def test_an_allowed_origin_can_read_answers_and_errors(given, sent, monkeypatch):
    monkeypatch.setenv("SHARDSTORE_TOKEN", "secret")
    async with web_node([A], f'cors_origins = ["{given}"]') as node:
        allowed = "*" if given == "*" else sent
        asking = {"Access-Control-Request-Method": "GET", "Access-Control-Request-Headers": "authorization"}
        reply = await node.web.options("/v1/stats", headers={"Origin": sent, **asking})
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, allowed)
        for url, token, status in [("/v1/stats", "secret", 200), ("/v1/stats", "x", 401), ("/no", "x", 404)]:
            reply = await node.web.get(url, headers={"Origin": sent, "Authorization": f"Bearer {token}"})
            assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (status, allowed)


@pytest.mark.parametrize("http", ["", 'cors_origins = ["https://app.example.com"]'])
async def test_other_origins_are_not_allowed(http):
    async with web_node([A], http) as node:
        headers = {"Origin": "https://app.example.com.other.example", "Access-Control-Request-Method": "GET"}
        for method in ("GET", "OPTIONS"):
            reply = await node.web.request(method, "/v1/stats", headers=headers)
            assert "access-control-allow-origin" not in reply.headers


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ('"https://a.example"', "http.cors_origins: it should be a valid list"),
        ('["localhost:5173"]', r'cors_origins\[0\]: it should be "\*", or an origin'),
        ('["*", "https://a.example/app"]', r"cors_origins\[1\]: .* with no path"),
        ('["https://*.a.example"]', "an origin"),
        ('["null"]', "an origin"),
    ],
)
async def test_what_is_no_origin_is_refused(given, words):
    with pytest.raises(shardstore.InputError, match=words):
        async with web_node([A], f"cors_origins = {given}"):
            pass
