"""A sink that the release made, and one whose stores were rebuilt."""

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


async def test_only_a_rebuilt_stores_tables_lose_their_closed_rows(target):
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
    assert await index("bigint", [3, 4], {"rebuilt": "a"}) == [["h:3"], ["h:1", "h:3"]]
    assert await index("bigint", [5, 6], {"rebuilt": "a"}) == [["h:3", "h:5"], ["h:1", "h:3", "h:5"]]
    assert (await index("int64", [7, 8], {"rebuilt": "b"}))[0] == ["h:7"]
