"""Entities as SQL tables: their columns, names, indexes and errors."""

import asyncio
import json
import random
import tracemalloc
from contextlib import AsyncExitStack
from decimal import Decimal
from typing import NamedTuple

import pytest
from sink_targets import commit, quoted, unescaped

import shardstore
from shardstore import Entity, InputError, Int64, StateError, Store, Window, sinks


class Inner(NamedTuple):
    amount: int
    tag: bytes


class Everything(NamedTuple):
    small: Int64
    wide: int
    price: Decimal
    ratio: float
    text: str
    raw: bytes
    flag: bool
    absent: int | None
    inner: Inner
    items: tuple[Int64, ...]


class Label(NamedTuple):
    text: str | None


COUNTS = Store("counts", "add", "int64")
AMOUNTS = Store("amounts", "add", "bigint")
NAMES = Store("names", "set", "string")
LABELS = Store("labels", "set", Label)
POOL = Entity("pool", "pool:{address}", columns={"swaps": ("counts", "swaps"), "mints": ("counts", "mints")})


def adding(*keys):
    return [("add", 1, key, 1) for key in keys]


async def test_every_type_has_its_column(target):
    stores = [
        Store("all", "set", Everything),
        Store("plain", "set", "record"),
        Store("lists", "append", "bigint"),
        Store("usd", "add", "bigdecimal"),
    ]
    columns = {"plain": "plain", "list": "lists", "usd": ("usd", "a:b")}
    entity = Entity("e", "e:{id:int}:{name}", fields=["all"], columns=columns)
    value = Everything(
        -(2**63), 10**400, Decimal("1E-40"), 0.1, "a\0", b"\0", True, None, Inner(1, b"\1"), (1, 2)
    )
    async with shardstore.open(stores) as db, sinks.open(target.url, db, entities=[entity]) as sink:
        key = "e:-007:x"
        event = await commit(
            db,
            1,
            all=[("set", 1, key, value)],
            plain=[("set", 1, key, {"n": [1, Decimal("0.5")]})],
            lists=[("append", 1, key, 1), ("append", 2, key, 2**70)],
            usd=[("add", 1, f"{key}:a:b", Decimal("0"))],
        )
        await sink.apply(event)
    (row,) = await target.rows("e")
    assert {name: json.loads(row.pop(name)) for name in ("inner", "items", "plain", "list")} == {
        "inner": {"amount": "1", "tag": "0x01"},
        "items": [1, 2],
        "plain": {"n": [1, "0.5"]},
        "list": ["1", str(2**70)],
    }
    scalars = dict(zip(value._fields[:8], value, strict=False))
    assert row == {"id": -7, "name": "x", **scalars, "text": "a␀", "usd": 0}
    types = await target.columns("e")
    names = ["id", "name", "small", "wide", "price", "ratio", "raw", "flag", "inner"]
    assert [types[name] for name in names] == {
        "sqlite": ["INTEGER", "TEXT", "INTEGER", "REAL", "REAL", "REAL", "BLOB", "INTEGER", "TEXT"],
        "postgresql": ["int8", "text", "int8", "numeric", "numeric", "float8", "bytea", "bool", "jsonb"],
    }[target.dialect]
    assert ("wide_exact" in types) == (target.dialect == "sqlite")


async def test_wide_numbers_sort_and_sum_as_numbers(target):
    amounts = [9997, 4_003_851, -(2**200), 2**255, 2**64, -5, 0]
    entity = Entity("holder", "{id:int}", columns={"amount": "amounts"})
    async with shardstore.open([AMOUNTS]) as db, sinks.open(target.url, db, entities=[entity]) as sink:
        await sink.apply(
            await commit(db, 1, amounts=[("add", 1, str(at), n) for at, n in enumerate(amounts)])
        )
    assert [row["amount"] for row in await target.rows("holder", "amount")] == sorted(amounts)
    assert await target.query("SELECT max(amount) FROM holder WHERE id < 2") == [(4_003_851,)]
    ((total,),) = await target.query("SELECT sum(amount) FROM holder")
    assert total == (pytest.approx(float(sum(amounts))) if target.dialect == "sqlite" else sum(amounts))


@pytest.mark.parametrize("key", ["p:a", "total"])
async def test_a_row_goes_with_its_last_key_even_if_that_shows_in_no_cell(target, key):
    pattern = key.replace(":a", ":{id}")
    entity = Entity("e", pattern, fields=["labels"], columns={"n": "counts"})
    steps = [
        ({"labels": [("set", 1, key, Label(None))], "counts": adding(key)}, [(None, 1)]),
        ({"counts": [("delete", 1, key)]}, [(None, None)]),
        ({"labels": [("set", 1, key, Label("x"))], "counts": adding(key)}, [("x", 1)]),
        ({"labels": [("delete", 1, key)]}, [(None, 1)]),
        ({"counts": [("delete", 1, key)]}, []),
    ]
    async with shardstore.open([COUNTS, LABELS]) as db:
        for number, (writes, rows) in enumerate(steps):
            async with sinks.open(target.url, db, entities=[entity]) as sink:
                await sink.apply(await commit(db, number, **writes))
            assert await target.query("SELECT text, n FROM e") == rows


@pytest.mark.parametrize("columns", [{"n": "counts"}, {"n": "counts", "m": "amounts"}])
@pytest.mark.parametrize("when", ["at once", "later", "in a refill"])
async def test_two_keys_for_one_cell_are_an_error(target, columns, when):
    entities = [Entity("e", "t:{id:int}", columns=columns)]
    async with shardstore.open([COUNTS, AMOUNTS]) as db:
        if when != "at once":
            await commit(db, 1, counts=adding("t:07"))
        if when == "later":
            async with sinks.open(target.url, db, entities=entities):
                pass
        between = [f"t:{number}" for number in range(1000, 1300)] if when == "in a refill" else []
        await commit(db, 2, counts=adding("t:07", *between, "t:7") if when != "later" else adding("t:7"))
        with pytest.raises(InputError, match=r"entity 'e': two keys of store 'counts' fill one cell.*'t:"):
            async with sinks.open(target.url, db, entities=entities):
                pass
        await commit(db, 3, counts=[("delete_prefix", 0, "t:1"), ("delete", 0, "t:07")])
        async with sinks.open(target.url, db, entities=entities):
            assert await target.query("SELECT id, n FROM e") == [(7, 1)]


HOSTILE = [
    'a"; DROP TABLE counts; --',
    "'); --",
    "$1 ? :x %s",
    "select",
    "excluded",
    "own",
    "given",
    "É",
    "a\nb",
]


async def test_hostile_names_keys_and_values_stay_text(target):
    texts = [*HOSTILE, "", "\0", "␀", "␛", "\\", "NULL", "{1,2}", "007", "1e5", "\t\r\n\\.\n", "😀"]
    texts = [text.replace(":", "") for text in texts]
    columns = dict.fromkeys([*HOSTILE, "column1", "rowid"], "names")
    entities = [
        Entity(name, 'k:{from "where"}', columns=columns, indexes=[tuple(HOSTILE[:2])])
        for name in [*HOSTILE, "e" * 70, "\0", "sqlite_master", "SELECT"]
    ]
    async with shardstore.open([NAMES]) as db, sinks.open(target.url, db, entities=entities) as sink:
        await sink.apply(
            await commit(
                db, 1, names=[("set", 1, f"k:{text}{end}", "") for text in texts for end in ("", "+")]
            )
        )
        writes = [
            call for text in texts for call in [("set", 1, f"k:{text}", text), ("delete", 1, f"k:{text}+")]
        ]
        await sink.apply(await commit(db, 2, names=writes))
    for entity in entities:
        table = await target.table_of(entity.name)
        assert (table == quoted(entity.name)) == (entity.name in HOSTILE[:-1])
        rows = await target.query(f"SELECT * FROM {table}")
        assert {tuple(map(unescaped, row)) for row in rows} == {
            (text,) * (len(columns) + 1) for text in texts
        }
    assert list(await target.columns("own")) == ['from "where"', *columns]


async def test_a_name_that_the_database_keeps_is_refused_on_opening(target):
    name = "_ROWID_" if target.dialect == "sqlite" else "xmin"
    async with shardstore.open([COUNTS]) as db:
        with pytest.raises(InputError, match=f"column '{name}'.*Rename it"):
            async with sinks.open(target.url, db, entities=[Entity("e", "{a}", columns={name: "counts"})]):
                pass


@pytest.mark.parametrize("index_first", [True, False])
async def test_long_keys_and_indexed_values_stop_nothing(target, caplog, index_first):
    long = random.Random(1).randbytes(8000).hex()
    indexed = Entity("e", "{a}:{b}", columns={"name": "names"}, indexes=["name", ("b", "name")])
    plain = Entity("e", "{a}:{b}", columns={"name": "names"})
    keys = [f"{long}1:{long}", f"{long}2:{long}", "short:short"]
    async with shardstore.open([NAMES]) as db:
        for number, entity in enumerate([indexed if index_first else plain, indexed]):
            async with sinks.open(target.url, db, entities=[entity]) as sink:
                await sink.apply(await commit(db, number, names=[("set", 1, key, long) for key in keys]))
        async with sinks.open(target.url, db, entities=[indexed]) as sink:
            await sink.apply(await commit(db, 2, names=[("delete", 1, keys[0])]))
    first, second = await target.rows("e")
    assert (first["name"], second) == (long, {"a": "short", "b": "short", "name": long})
    assert len(await target.indexes("e")) == 2
    is_whole = target.dialect == "sqlite"
    assert first["a"].startswith(long[:1200]) and (first["a"] == f"{long}2") == is_whole
    assert caplog.text.count("too long for an index") == (0 if is_whole else 2)
    assert ("too long for a primary key" in caplog.text) != is_whole


async def test_indexes_follow_the_declaration_without_a_refill(target):
    async with shardstore.open([COUNTS]) as db:
        await commit(db, 1, counts=adding("pool:a:swaps"))
        for number, indexes in enumerate([["swaps", ("mints", "address")], ["mints"], []]):
            entity = Entity("pool", POOL.pattern, columns=POOL.columns, indexes=indexes)
            async with sinks.open(target.url, db, entities=[entity]):
                await target.query("UPDATE pool SET swaps = swaps + 1")
            found = [text.replace('"', "").rpartition("(")[2] for text in await target.indexes("pool")]
            assert sorted(found) == [["mints, address)", "swaps)"], ["mints)"], []][number]
    assert await target.query("SELECT swaps FROM pool") == [(4,)]


async def test_a_table_that_gains_a_column_keeps_its_views(target):
    narrow = Entity("pool", POOL.pattern, columns={"swaps": ("counts", "swaps")})
    async with shardstore.open([COUNTS]) as db:
        await commit(db, 1, counts=adding("pool:a:swaps", "pool:b:mints"))
        async with sinks.open(target.url, db, entities=[narrow]):
            await target.query("CREATE VIEW mine AS SELECT address FROM pool")
        async with sinks.open(target.url, db, entities=[POOL]):
            assert await target.query("SELECT * FROM pool ORDER BY 1") == [("a", 1, None), ("b", None, 1)]
            assert len(await target.query("SELECT * FROM mine")) == 2
        if target.dialect == "postgresql":
            with pytest.raises(StateError, match="Drop the views"):
                async with sinks.open(target.url, db, entities=[narrow]):
                    pass
            await target.query("DROP VIEW mine")
        async with sinks.open(target.url, db, entities=[narrow]):
            assert await target.query("SELECT * FROM pool") == [("a", 1)]


async def test_a_sink_stops_when_another_changes_its_entity(target):
    swapped = Entity(
        "pool", POOL.pattern, columns={"swaps": ("counts", "mints"), "mints": ("counts", "swaps")}
    )
    async with shardstore.open([COUNTS]) as db, sinks.open(target.url, db, entities=[POOL]) as old:
        async with sinks.open(target.url, db, entities=[swapped]):
            pass
        with pytest.raises(StateError, match="taken over table 'pool'"):
            await old.apply(await commit(db, 1, counts=adding("pool:a:swaps")))


async def test_with_entities_only_named_stores_and_those_with_tables_are_mirrored(target):
    async def tables(**options):
        async with sinks.open(target.url, db, **options) as sink:
            await sink.apply(await commit(db, db.head.number + 1, counts=adding("a"), amounts=adding("a")))
            assert await target.positions() == {sink.position}
        return {name for name in await target.tables() if not name.startswith("shardstore_")}

    async with shardstore.open([COUNTS, AMOUNTS, NAMES]) as db:
        await commit(db, 1)
        assert await tables(stores=["amounts"]) == {"amounts"}
        assert await tables(entities=[POOL]) == {"amounts", "pool"}
        assert await tables(entities=[POOL], stores=["counts"]) == {"amounts", "pool", "counts"}
        assert await target.live(AMOUNTS) == {"a": 3}
        await target.query("DROP TABLE amounts")
        assert await tables(entities=[POOL], stores=[]) == {"pool", "counts"}
        await target.query("DROP TABLE pool")
        assert await tables(stores=["counts"]) == {"counts"}


async def test_a_users_table_of_an_entitys_name_is_left_alone(target):
    await target.query("CREATE TABLE pool AS SELECT 'a' AS address, 1 AS swaps, 2 AS mints")
    async with shardstore.open([COUNTS]) as db:
        with pytest.raises(StateError, match="left alone"):
            async with sinks.open(target.url, db, entities=[POOL]):
                pass
    assert await target.query("SELECT * FROM pool") == [("a", 1, 2)]


async def test_an_entity_and_a_store_can_take_each_others_name(target):
    for store, entities in [(Store("pool", "add", "int64"), []), (COUNTS, [POOL])] * 2:
        async with shardstore.open([store]) as db, sinks.open(target.url, db, entities=entities) as sink:
            await sink.apply(await commit(db, 1, **{store.name: adding("pool:a:swaps")}))
        assert await target.query(f"SELECT {'swaps' if entities else 'value'} FROM pool") == [(1,)]


async def test_two_chains_share_a_database_by_prefixes(target, caplog):
    async with AsyncExitStack() as stack:
        chains = {}
        for prefix in ("base_", 'O"p '):
            db = await stack.enter_async_context(shardstore.open([COUNTS, Store("s" * 63)]))
            options = {"entities": [POOL], "stores": db.stores, "prefix": prefix}
            chains[prefix] = db, await stack.enter_async_context(sinks.open(target.url, db, **options))
        for number in range(3):
            for prefix, (db, sink) in chains.items():
                await sink.apply(
                    await commit(db, len(prefix) + number, counts=adding(f"pool:{prefix}:swaps"))
                )
    tables = await target.tables()
    for prefix in chains:
        assert await target.query(f"SELECT * FROM {quoted(prefix + 'pool')}") == [(prefix, 3, None)]
        progress = f"SELECT min(block_number) FROM {quoted(prefix + 'shardstore_tables')}"
        assert await target.query(progress) == [(len(prefix) + 2,)]
        assert sum(name.startswith(prefix) for name in tables) == len(tables) / 2
    assert not caplog.records


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prefix": None}, "must be text"),
        ({"prefix": "p" * 33}, "at most 32 bytes"),
        ({"prefix": "a\n"}, "control characters"),
        ({"prefix": "SQLite_"}, "reserved"),
        ({"entities": ["pool"]}, "list of Entity"),
        ({"entities": [POOL, POOL]}, "two entities"),
        ({"entities": [Entity("e", "{a}", fields=["counts"])]}, "has no fields"),
    ],
)
async def test_a_wrong_argument_makes_no_file(sqlite_target, options, message):
    async with shardstore.open([COUNTS]) as db:
        with pytest.raises(InputError, match=message):
            sinks.open(sqlite_target.url, db, **options)
    assert not sqlite_target.path.exists()


async def test_a_follower_writes_the_last_events_of_a_database_that_closes(target):
    async with AsyncExitStack() as outer:
        async with shardstore.open([COUNTS]) as db:
            await commit(db, 1, counts=adding("pool:a:swaps", "pool:a:mints", "pool:b:swaps"))
            sink = await outer.enter_async_context(sinks.open(target.url, db, entities=[POOL]))
            await commit(db, 2, counts=[("delete", 1, "pool:a:mints"), ("delete", 1, "pool:b:swaps")])
        await asyncio.wait_for(sink.follow(), 30)
    assert await target.query("SELECT * FROM pool") == [("a", 1, None)]


@pytest.mark.parametrize("attached", ["first", "later"])
async def test_a_pattern_or_suffix_that_matches_nothing_is_reported_once(target, caplog, attached):
    entities = [
        Entity("typo", "pools:{address}", columns={"swaps": ("counts", "swaps")}),
        Entity("pool", POOL.pattern, columns={"swaps": ("counts", "swaps"), "mints": ("counts", "mint")}),
        Entity("quiet", POOL.pattern, columns={"amount": "amounts"}),
    ]
    busy = adding(*(f"pool:{number}:{kind}" for number in range(300) for kind in ("swaps", "mints")))
    async with shardstore.open([COUNTS, AMOUNTS]) as db:
        if attached == "later":
            await commit(db, 1, counts=busy + adding(*map(str, range(400))))
        async with sinks.open(target.url, db, entities=entities) as sink:
            for number in range(2, 6):
                await sink.apply(await commit(db, number, counts=busy, amounts=adding("other")))
                assert len(caplog.records) == (0 if (attached, number) == ("first", 2) else 2)
    first, second = caplog.messages
    assert "typo" in first and "pools:{address}:swaps" in first
    assert "pool:{address}:mint'" in second and "swaps" not in second


async def test_a_column_that_an_earlier_run_matched_is_not_reported(target, caplog):
    async with shardstore.open([COUNTS]) as db:
        for number, keys in enumerate([["pool:a:mints"], ["pool:a:swaps"] * 2000]):
            async with sinks.open(target.url, db, entities=[POOL]) as sink:
                await sink.apply(await commit(db, number, counts=adding(*keys)))
    assert not caplog.records


async def test_a_reorg_brings_back_a_window_that_closed_before_the_store_kept_any(target, tmp_path):
    entity = Entity("e", "h:{hour:int}", columns={"n": "counts"})
    freeing, keeping = (
        Store("counts", "add", "int64", windows=[Window("h", 10)], keep_closed=keeps)
        for keeps in (False, True)
    )
    async with shardstore.open([freeing], tmp_path / "state") as db:
        await commit(db, 1, 10, counts=adding("h:1"))
        await commit(db, 2, 20, counts=adding("h:2"))
    async with (
        shardstore.open([keeping], tmp_path / "state") as db,
        sinks.open(target.url, db, entities=[entity]) as sink,
    ):
        await sink.apply(await db.undo(1))
    assert await target.query("SELECT * FROM e") == [(1, 10, 1)]


async def test_a_refill_streams_a_state_that_does_not_fit_its_memory(sqlite_target, tmp_path):
    store = Store("names", "set", "string", windows=[Window("h", 1)], keep_closed=True)
    entity = Entity("e", "h:{second:int}:{id}", columns={"name": "names"})
    options = {"undo_blocks": 1, "memory_bytes": 2**20}
    async with shardstore.open([store], tmp_path / "state", **options) as db:
        for number in range(50):
            await commit(
                db, number, number, names=[("set", 1, f"h:{number}:{at}", " " * 100_000) for at in range(10)]
            )
    async with shardstore.open([store], tmp_path / "state", **options) as db:
        tracemalloc.start()
        try:
            async with sinks.open(sqlite_target.url, db, entities=[entity], stores=[store]):
                peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    for statement in ("SELECT sum(length(name)) FROM e", "SELECT sum(length(value)) FROM names"):
        assert await sqlite_target.query(statement) == [(50_000_000,)]
    assert peak < 20_000_000


async def test_closed_rows_outlast_a_change_of_how_many_periods_are_kept(target, tmp_path):
    entity = Entity("e", "h:{hour:int}", columns={"n": "counts"})
    brief, longer = (
        Store("counts", "add", "int64", windows=[Window("h", 10, keep)], keep_closed=True) for keep in (1, 5)
    )
    async with (
        shardstore.open([brief], tmp_path / "state") as db,
        sinks.open(target.url, db, entities=[entity]) as sink,
    ):
        await sink.apply(await commit(db, 1, 10, counts=adding("h:1")))
        await commit(db, 2, 20, counts=adding("h:2"))
    async with (
        shardstore.open([longer], tmp_path / "state") as db,
        sinks.open(target.url, db, entities=[entity]) as sink,
    ):
        assert await target.query("SELECT hour FROM e ORDER BY 1") == [(1,), (2,)]
        await sink.apply(await db.undo(1))
    assert await target.query("SELECT * FROM e") == [(1, 10, 1)]
