"""Values, keys and names arrive exactly, and nobody else's table is touched."""

import decimal
import json
from decimal import Decimal

import pytest
from sink_samples import HOSTILE, VALUES
from sink_targets import commit

import shardstore
from shardstore import Clock, StateError, Store, Window, sinks

COUNTS = Store("counts", "add", "bigint")


@pytest.mark.parametrize("fill", ["events", "view"])
async def test_every_value_type_is_exact(target, fill):
    stores = [Store(f"{policy}_{kind}", policy, kind) for policy in ("set", "append") for kind in VALUES]
    writes = {
        store.name: [
            (store.policy, 1, "items" if store.policy == "append" else f"k{at}", value)
            for at, value in enumerate(VALUES[store.value_type])
        ]
        for store in stores
    }
    async with shardstore.open(stores) as db:
        if fill == "events":
            async with sinks.open(target.url, db):
                pass
        await commit(db, 1, **writes)
        with decimal.localcontext(prec=3):
            async with sinks.open(target.url, db):
                pass
    for store in stores:
        values = VALUES[store.value_type]
        wanted = {"items": values} if store.policy == "append" else {f"k{n}": v for n, v in enumerate(values)}
        assert await target.live(store) == wanted


async def test_every_number_policy_gives_its_result(target):
    results = {"add": 2**200 + 2, "min": -5, "max": 2**200, "set_if_not_exists": 7, "set_sum": 2**200 + 2}
    stores = [Store(policy, policy, "bigint") for policy in results]
    async with shardstore.open(stores) as db, sinks.open(target.url, db) as sink:
        for number, value in enumerate([7, 2**200, -5]):
            writes = {name: [(name.replace("set_sum", "add"), 1, "k", value)] for name in results}
            await sink.apply(await commit(db, number, **writes))
    assert {store.name: (await target.live(store))["k"] for store in stores} == results


async def test_a_record_is_json_that_no_reader_rounds(target):
    record = {"big": 2**64, "small": -(2**63), "price": Decimal("1e-30"), "raw": b"\0\xff", "a\0": ["\0"]}
    async with shardstore.open([Store("things", "set", "record")]) as db, sinks.open(target.url, db) as sink:
        await sink.apply(await commit(db, 1, things=[("set", 1, "k", record)]))
    ((text,),) = await target.query("SELECT value FROM things")
    assert json.loads(text) == {
        "big": "18446744073709551616",
        "small": -(2**63),
        "price": "0." + "0" * 29 + "1",
        "raw": "0x00ff",
        "a␀": ["␀"],
    }


async def test_segments_have_columns(target):
    async with shardstore.open([COUNTS]) as db, sinks.open(target.url, db) as sink:
        await sink.apply(await commit(db, 1, counts=[("add_many", 1, ["a", "b::", "c:1:2:3:4:5"], 1)]))
    columns = "key, segment_0, segment_1, segment_2, segment_3, last_segment, long_key"
    assert await target.query(f"SELECT {columns} FROM counts ORDER BY key") == [
        ("a", "a", None, None, None, "a", None),
        ("b::", "b", "", "", None, "", None),
        ("c:1:2:3:4:5", "c", "1", "2", "3", "5", None),
    ]


async def test_any_key_is_written_updated_closed_and_deleted(target):
    # Text that does not compress, since PostgreSQL compresses an index entry before it judges the size.
    noise = "".join(chr(0x10000 + pow(7, n, 1_000_003)) for n in range(8000))
    tails = [*HOSTILE, noise + "a", noise + "b", noise[:496], noise[:497], "\0" * 32_000, "x" * 32_764]
    keys = [f"h:0:{tail}" for tail in tails]
    store = Store("counts", "add", "bigint", windows=[Window("h", 10)])
    async with shardstore.open([store]) as db, sinks.open(target.url, db, keep_closed=True) as sink:
        for number in (1, 2):
            await sink.apply(await commit(db, number, 0, counts=[("add_many", 1, keys, 1)]))
        await sink.apply(await commit(db, 3, 10))
        assert await target.entries(store) == {(key, 3): 2 for key in keys}
        await sink.apply(await db.undo(1))
        assert await target.entries(store) == {(key, 0): 1 for key in keys}
        await sink.apply(await db.undo(0))
        assert await target.entries(store) == {}


async def test_values_of_the_greatest_size_and_more_rows_than_a_statement_takes(target):
    stores = [Store("blobs", "set", "bytes"), COUNTS]
    keys = [f"k:{n}" for n in range(5000)]
    async with shardstore.open(stores) as db:
        await commit(db, 1, counts=[("add_many", 1, keys, 1)], blobs=[("set", 1, "a", b"x" * 10 * 2**20)])
        async with sinks.open(target.url, db) as sink:
            await target.assert_mirrors(db)
            await sink.apply(await commit(db, 2, counts=[("delete_prefix", 1, ""), ("add", 2, "k:7", 5)]))
    assert await target.live(COUNTS) == {"k:7": 5}


async def test_any_store_name_gets_a_table_of_its_own(target):
    long = "n" * 63
    names = ["counts", "Counts", "COUNTS", long, long + "a", long + "b", "é" * 32, "x" * 5000, "counts_pkey"]
    names += ['a"; DROP TABLE counts; --', "select", "sqlite_master", "shardstore_tables", "pg_class"]
    names += ["a\0b", "a␀b", "$1 ? :x %s", "a.b", "_counts", "excluded", "own", "given"]
    stores = [Store(name, "add", "int64") for name in names]
    for order in (stores, stores[::-1]):
        async with shardstore.open(order) as db, sinks.open(target.url, db) as sink:
            await sink.apply(await commit(db, 1, **{n: [("add", 1, "k", at)] for at, n in enumerate(names)}))
        for at, store in enumerate(stores):
            if (store.name, target.dialect) != ("pg_class", "postgresql"):  # a bare name finds the system's
                assert await target.live(store) == {"k": at}
        assert [await target.table_of(name) for name in ("counts", long)] == ['"counts"', f'"{long}"']


@pytest.mark.parametrize("name", ["counts", "shardstore_tables", "shardstore_layout"])
@pytest.mark.parametrize("kind", ["TABLE", "VIEW"])
async def test_a_users_table_is_left_alone(target, name, kind):
    await target.query(f"CREATE {kind} {name} AS SELECT 42 AS mine")
    async with shardstore.open([Store("first"), COUNTS]) as db:
        with pytest.raises(StateError, match=f'"{name}" exists.*Rename it'):
            async with sinks.open(target.url, db):
                pass
    assert await target.query(f"SELECT * FROM {name}") == [(42,)]
    await target.query("CREATE TABLE first (nothing_was_left_behind TEXT)")


async def test_a_users_table_in_other_letter_case_is_left_alone(sqlite_target):
    await sqlite_target.query("CREATE TABLE COUNTS AS SELECT 42 AS mine")
    async with shardstore.open([COUNTS]) as db:
        with pytest.raises(StateError, match="exists"):
            async with sinks.open(sqlite_target.url, db):
                pass


async def test_a_dropped_table_is_made_again_but_a_replaced_one_is_not_taken(target):
    async with shardstore.open([COUNTS]) as db:
        await commit(db, 1, counts=[("add", 1, "k", 1)])
        for _ in range(2):
            async with sinks.open(target.url, db):
                assert await target.live(COUNTS) == {"k": 1}
            await target.query("DROP TABLE counts")
        await target.query("CREATE TABLE counts AS SELECT 42 AS mine")
        with pytest.raises(StateError, match="left alone"):
            async with sinks.open(target.url, db):
                pass


async def test_a_store_of_another_type_gets_a_new_table(target):
    for store, verb, value in [(COUNTS, "add", 1), (Store("counts", "append", "string"), "append", "x")]:
        async with shardstore.open([store]) as db, sinks.open(target.url, db) as sink:
            await sink.apply(await commit(db, 1, counts=[(verb, 1, "k", value)]))
    assert await target.live(store) == {"k": ["x"]}


async def test_a_later_layout_is_refused(target):
    async with shardstore.open([COUNTS]) as db:
        async with sinks.open(target.url, db):
            await target.query("UPDATE shardstore_layout SET version = 2")
        with pytest.raises(StateError, match=r"layout version 2.*Upgrade shardstore"):
            async with sinks.open(target.url, db):
                pass


async def test_layout_1_as_released_still_opens(target):
    number = "TEXT" if target.dialect == "sqlite" else "numeric"
    for statement in [
        "CREATE TABLE shardstore_layout (version BIGINT PRIMARY KEY)",
        "INSERT INTO shardstore_layout VALUES (1)",
        "CREATE TABLE shardstore_tables (table_name TEXT PRIMARY KEY, store TEXT, policy TEXT,"
        " value_type TEXT, keep_closed BIGINT, position TEXT, block_number BIGINT, block_time BIGINT,"
        " block_id TEXT)",
        "INSERT INTO shardstore_tables VALUES ('counts', 'counts', 'add', 'bigint', 1, 'gone', 5, 10, NULL)",
        "CREATE TABLE counts (key TEXT, segment_0 TEXT, segment_1 TEXT, segment_2 TEXT, segment_3 TEXT,"
        " last_segment TEXT, long_key TEXT, closed_at BIGINT, partial BIGINT,"
        f" value {number}, PRIMARY KEY (key, closed_at))",
        "INSERT INTO counts VALUES ('h:0', 'h', '0', NULL, NULL, '0', NULL, 5, 0, '7')",
    ]:
        await target.query(statement)
    store = Store("counts", "add", "bigint", windows=[Window("h", 10)])
    async with shardstore.open([store]) as db, sinks.open(target.url, db, keep_closed=True) as sink:
        events = db.subscribe()
        async with db.block(Clock(9, 20, "id\0")) as block:
            block[store].add(1, "h:2", 3)
        await sink.apply(await anext(events))
    assert await target.entries(store) == {("h:0", 5): 7, ("h:2", 0): 3}
    head = await target.query("SELECT position, block_number, block_time, block_id FROM shardstore_tables")
    assert head == [(sink.position, 9, 20, "id␀")]
