"""Many rows at once, which take other ways into a database than a few do."""

import json
import logging
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sink_samples import HOSTILE, VALUES
from sink_targets import commit

import shardstore
from shardstore import Clock, Entity, Pipeline, Store, sinks
from shardstore.sinks._encoding import encoder_of, escaped
from support.waiting import until

MANY = 150
COUNTS = Store("counts", "add", "bigint")
# What means something in the text of a COPY, or of JSON.
TEXTS = [*HOSTILE, "\\N", "\\.", "\n\\.\n", "a\tb", "a\rb", "a\r\n", "a\\", '"', "\\u0000", "\\\0", "\u2028"]


def adding(count):
    return [("add_many", 1, [f"k:{at}" for at in range(count)], 1)]


@pytest.mark.parametrize("fill", ["events", "view"])
async def test_every_key_and_value_is_exact(target, fill):
    values = VALUES | {"string": ["", *TEXTS], "record": [{"a": 1e22}, *([text] for text in TEXTS[5:-2])]}
    stores = [Store(kind, "set", kind) for kind in values]
    keys = [f"{at}:{TEXTS[at % len(TEXTS)]}" for at in range(MANY)] + ["alone", "x" * 600]
    wanted = {kind: {key: own[at % len(own)] for at, key in enumerate(keys)} for kind, own in values.items()}
    async with shardstore.open(stores) as db:
        if fill == "events":
            async with sinks.open(target.url, db):
                pass
        await commit(db, 1, **{kind: [("set", 1, *pair) for pair in wanted[kind].items()] for kind in wanted})
        async with sinks.open(target.url, db):
            pass
    for store in stores:
        assert await target.live(store) == wanted[store.name]
    segments = await target.query("SELECT coalesce(long_key, key), segment_1, last_segment FROM int64")
    assert all(own == [[*key.split(":"), None][1], key.split(":")[-1]] for key, *own in segments)


@pytest.mark.parametrize("text", TEXTS[len(HOSTILE) :][:7])
async def test_one_odd_cell_among_plain_ones_stays_text(target, text):
    names = {f"{at}": "plain" for at in range(MANY)} | {"7": text}
    entity = Entity("named", "{id}", columns={"name": "names"})
    async with (
        shardstore.open([Store("names", "set", "string")]) as db,
        sinks.open(target.url, db, entities=[entity]) as sink,
    ):
        await sink.apply(await commit(db, 1, names=[("set", 1, *pair) for pair in names.items()]))
    assert dict(await target.query("SELECT id, name FROM named")) == names


def as_json(value):
    """By docs/sinks.md."""
    if isinstance(value, dict):
        return {escaped(name): as_json(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(as_json, value))
    if isinstance(value, str):
        return escaped(value)
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, bytes):
        return "0x" + value.hex()
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**63 else value


_texts = st.lists(st.sampled_from(["\0", "\\", "u0000", "␀", "␛", "\n", "\x1f", "\x7f", '"', "é"])).map(
    "".join
)
_records = st.recursive(
    st.one_of(
        _texts,
        st.sampled_from([None, True, 2**63 - 1, 2**63, -(2**63), -(2**63) - 1, b"\0", Decimal("1E+3")]),
        st.floats(allow_nan=False, allow_infinity=False),
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_texts, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(_records, max_size=3))
def test_records_are_spelt_as_the_json_module_does(records):
    wanted = [json.dumps(as_json(one), ensure_ascii=False, separators=(",", ":")) for one in records]
    assert encoder_of(Store("things", "set", "record"))(records) == wanted


@pytest.mark.parametrize("count", [1, MANY])
@pytest.mark.parametrize("is_away", [False, True])
async def test_a_row_that_the_sink_did_not_write_is_overwritten(target, count, is_away, caplog):
    async with shardstore.open([COUNTS]) as db:
        async with sinks.open(target.url, db) as sink:
            await sink.apply(await commit(db, 1))
            await target.query("INSERT INTO counts (key, closed_at, value) VALUES ('k:0', 0, 9)")
            if not is_away:
                await sink.apply(await commit(db, 2, counts=adding(count)))
        if is_away:
            await commit(db, 2, counts=adding(count))
        async with sinks.open(target.url, db):
            assert await target.live(COUNTS) == dict([entry async for entry in db[COUNTS].scan()])
    assert caplog.text.count("did not write") == 1


async def test_a_row_that_was_deleted_by_hand_comes_back_with_its_next_change(target):
    async with shardstore.open([COUNTS]) as db, sinks.open(target.url, db) as sink:
        await sink.apply(await commit(db, 1, counts=adding(MANY)))
        await target.query("DELETE FROM counts WHERE segment_1 = '7'")
        await sink.apply(await commit(db, 2, counts=adding(MANY)))
        await target.assert_mirrors(db)
    assert await target.query("SELECT key FROM counts WHERE segment_1 = '7'") == [("k:7",)]


async def test_a_role_under_row_level_security_writes_too(cluster, postgres_target):
    ((schema,),) = await postgres_target.query("SELECT current_schema()")
    await postgres_target.query(f"CREATE ROLE {schema} LOGIN PASSWORD '{cluster.password}'")
    await postgres_target.query(f"GRANT ALL ON SCHEMA {schema} TO {schema}")
    url = postgres_target.url.replace(f"//{cluster.user}:", f"//{schema}:")
    async with shardstore.open([COUNTS]) as db, sinks.open(url, db) as sink:
        await postgres_target.query("ALTER TABLE counts ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
        await postgres_target.query("CREATE POLICY anyone ON counts USING (true)")
        await sink.apply(await commit(db, 1, counts=adding(MANY)))
        await postgres_target.assert_mirrors(db)


def counting():
    pipeline = Pipeline()

    @pipeline.store("add", "bigint")
    def counts(clock, out):
        out.add(1, f"k:{clock.number % 200}", 1)

    return pipeline


async def test_a_run_that_catches_up_fills_its_transactions(sqlite_target, tmp_path):
    pipeline, positions = counting(), set()
    async with (
        shardstore.open(pipeline.stores, tmp_path / "state") as db,
        sinks.open(sqlite_target.url, db) as sink,
    ):

        async def on_event(event):
            await sink.apply(event)
            positions.add(sink.position)

        await pipeline.run(db, [(Clock(number), None) for number in range(1280)], on_event=on_event)
        await sqlite_target.assert_mirrors(db)
    assert 1280 / 128 <= len(positions) < 1280 / 64


@pytest.mark.parametrize("undo_blocks", [9, 128, 300])
async def test_a_sink_that_fails_at_its_furthest_behind_resumes_by_events(
    sqlite_target, tmp_path, caplog, undo_blocks
):
    pipeline, state = counting(), tmp_path / "state"
    async with (
        shardstore.open(pipeline.stores, state, undo_blocks=undo_blocks) as db,
        sinks.open(sqlite_target.url, db) as sink,
    ):

        async def has_come_to(number):
            return not (await db.stats())["queued_blocks"] and db.head.number >= number

        async def on_event(event):
            if event.clock.number >= 500 and sink.position == previous[0]:
                await until(lambda: has_come_to(event.clock.number + undo_blocks - 1))
                raise KeyError
            await sink.apply(event)
            previous[0] = event.position

        previous = [None]
        with pytest.raises(KeyError):
            await pipeline.run(db, [(Clock(number), None) for number in range(3000)], on_event=on_event)
        ((reached,),) = await sqlite_target.query("SELECT block_number FROM shardstore_tables")
        assert db.head.number - reached == undo_blocks
    caplog.set_level(logging.INFO, "shardstore.sinks")
    async with (
        shardstore.open(pipeline.stores, state, undo_blocks=undo_blocks) as db,
        sinks.open(sqlite_target.url, db),
    ):
        await sqlite_target.assert_mirrors(db)
    assert not caplog.records
