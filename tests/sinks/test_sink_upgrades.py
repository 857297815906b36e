"""A sink that the release made, and one whose stores were rebuilt."""

import pytest
import sink_indexers
from sink_indexers import chain_up_to, expected, forking_blocks, found_in, pipeline, source_of
from sink_targets import commit

import shardstore
from shardstore import Entity, Store, Window, sinks
from shardstore._api.database import engine_of
from support.commands import python

HOUR = Window("h", 3600)


async def test_the_releases_tables_go_on_unchanged_beside_a_new_entity(target, release, tmp_path, caplog):
    python(sink_indexers.__file__, tmp_path / "state", target.url, 60, PYTHONPATH=release)
    blocks = forking_blocks(120)
    holder = Entity("holder", "{token}:{address}", columns={"balance": "balances"})
    async with (
        shardstore.open(pipeline.stores, tmp_path / "state") as db,
        sinks.open(target.url, db, keep_closed=True, entities=[holder]) as sink,
    ):
        assert await found_in(target) == expected(chain_up_to(blocks, "59"))
        await pipeline.run(db, source_of(blocks[60:]), on_event=sink.apply)
    balances, _, closed = wanted = expected(chain_up_to(blocks, "119"))
    assert len(closed) > 10 and await found_in(target) == wanted
    assert {
        f"{row['token']}:{row['address']}": row["balance"] for row in await target.rows("holder")
    } == balances
    assert not [record for record in caplog.records if record.name == "shardstore.sinks"]


async def test_closed_rows_that_a_rebuild_did_not_replace_stay(target):
    async def index(kind, hours, builds):
        stores = [Store("rebuilt", "add", kind, windows=[HOUR]), Store("other", "add", windows=[HOUR])]
        entities = [Entity("total", "total", columns={"n": "rebuilt"})]
        async with shardstore.open(stores) as db:
            await engine_of(db).keep_note("builds", builds)
            async with sinks.open(target.url, db, stores=stores, keep_closed=True, entities=entities) as sink:
                for hour in hours:
                    calls = [("add", 1, f"h:{hour}", 1), ("add", 1, "total", 1)]
                    await sink.apply(await commit(db, hour, hour * 3600, rebuilt=calls, other=calls))
        assert [row["n"] for row in await target.rows("total")] == [len(hours)]
        return [sorted(key for key, _ in await target.closed(store)) for store in stores]

    assert await index("bigint", [1, 2], {}) == [["h:1"], ["h:1"]]
    assert await index("bigint", [3, 4], {"rebuilt": "a"}) == [["h:1", "h:3"]] * 2
    assert await index("bigint", [5, 6], {"rebuilt": "a"}) == [["h:1", "h:3", "h:5"]] * 2
    with pytest.raises(shardstore.StateError, match="Rename or drop the table"):
        await index("int64", [7, 8], {"rebuilt": "b"})


async def test_an_archive_stays_when_the_store_starts_to_keep_closed_windows(target, tmp_path, caplog):
    freeing, keeping = (Store("s", "add", windows=[HOUR], keep_closed=keeps) for keeps in (False, True))

    async def index(db, hours):
        for hour in hours:
            event = await commit(
                db, db.head.number + 1 if db.head else 1, hour * 3600, s=[("add", 1, f"h:{hour}", 1)]
            )
        return event

    async with (
        shardstore.open([freeing], tmp_path / "state", undo_blocks=1) as db,
        sinks.open(target.url, db, keep_closed=True) as sink,
    ):
        for hour in (1, 2):
            await sink.apply(await index(db, [hour]))
    for hours in ([2, 3, 4], [5, 6, 7]):
        async with shardstore.open([keeping], tmp_path / "state") as db:
            await index(db, hours)
            async with sinks.open(target.url, db):
                await target.assert_mirrors(db)
    later = {(f"h:{hour}", hour + 2): 1 for hour in range(3, 7)}
    assert await target.closed(keeping) == {("h:1", 2): 1, ("h:2", 4): 2, **later}
    assert await target.query("SELECT max(partial) FROM s") == [(0,)]
    assert caplog.text.count("lack any window that has closed") == 1 and "may_miss" not in caplog.text
