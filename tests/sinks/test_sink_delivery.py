"""Each event takes effect once, however it is handed over."""

import asyncio
import logging
import sqlite3
import threading

import pytest
from sink_targets import commit

import shardstore
from shardstore import Clock, Pipeline, StateError, Store, UnavailableError, sinks
from shardstore.sinks._sqlite import SqliteConnection
from support.waiting import until

COUNTS = Store("counts", "add", "bigint")
ITEMS = Store("items", "append", "int64")
STORES = [COUNTS, ITEMS]


@pytest.fixture
def refills(caplog):
    caplog.set_level(logging.INFO, "shardstore.sinks")
    return lambda: caplog.text.count("refilling")


def add(db, number, amount=1):
    writes = {
        "counts": [("add_many", 1, ["n", f"b:{number}"], amount)],
        "items": [("append", 1, "k", amount)],
    }
    return commit(db, number, **writes)


async def reached(sink, event):
    await until(lambda: sink.position == event.position)


async def test_an_undo_reaches_into_a_batch_of_blocks(target):
    async with shardstore.open(STORES) as db, sinks.open(target.url, db) as sink:
        events = [await add(db, number, amount) for number, amount in [(1, 1), (2, 10), (3, 100)]]
        await sink.apply(events[0])
        assert (await target.live(COUNTS))["n"] == 111
        undo = await db.undo(2)
        await sink.apply(undo)
        assert await target.live(COUNTS) == {"n": 11, "b:1": 1, "b:2": 10}
        assert await target.live(ITEMS) == {"k": [1, 10]}
        assert await target.positions() == {sink.position} == {undo.position}


@pytest.mark.parametrize("order", [[0, 0, 1, 1, 2, 2], [2], [2, 1, 0], [0, 2, 0]])
async def test_events_may_be_repeated_skipped_or_late(target, order, refills):
    async with shardstore.open(STORES) as db, sinks.open(target.url, db) as sink:
        events = []
        for at in order:
            while len(events) <= at:
                events.append(await add(db, len(events)))
            await sink.apply(events[at])
        assert await target.live(ITEMS) == {"k": [1, 1, 1]}
        await target.assert_mirrors(db)
    assert refills() == 0


async def test_an_event_is_not_counted_again_after_a_restart(target, tmp_path, refills):
    async with shardstore.open(STORES, tmp_path / "state") as db, sinks.open(target.url, db) as sink:
        event = await add(db, 7)
        await sink.apply(event)
    async with shardstore.open(STORES, tmp_path / "state") as db, sinks.open(target.url, db) as sink:
        await sink.apply(event)
        await sink.apply(await db.undo(100))
    assert await target.live(ITEMS) == {"k": [1]}
    assert refills() == 0


async def test_a_sink_that_stopped_on_an_orphan_gets_the_undo(target, tmp_path, refills):
    async with shardstore.open(STORES, tmp_path / "state") as db:
        await add(db, 9)
        await add(db, 10, 5)
        async with sinks.open(target.url, db):
            assert await target.live(ITEMS) == {"k": [1, 5]}
        await db.undo(9)
        await add(db, 10, 7)
        await add(db, 11)
    async with shardstore.open(STORES, tmp_path / "state", shards=2) as db, sinks.open(target.url, db):
        assert await target.live(ITEMS) == {"k": [1, 7, 1]}
        await target.assert_mirrors(db)
    assert refills() == 0


async def test_an_outdated_or_foreign_sink_refills(target, refills):
    async with shardstore.open(STORES, undo_blocks=2) as db:
        async with sinks.open(target.url, db) as sink:
            for number in range(5):
                event = await add(db, number)
            await sink.apply(event)
            await target.assert_mirrors(db)
            await sink.apply(await add(db, 5))
            assert refills() == 1
        for number in range(6, 10):
            await commit(db, number, counts=[("delete", 1, f"b:{number - 6}")])
        async with sinks.open(target.url, db):
            await target.assert_mirrors(db)
    async with shardstore.open(STORES) as other, sinks.open(target.url, other):
        assert await target.live(COUNTS) == await target.live(ITEMS) == {}
    assert refills() == 3


@pytest.mark.parametrize("undo_blocks", [0, 1, 3, 128])
async def test_a_pipeline_never_outruns_its_sink(target, undo_blocks, refills):
    pipeline = Pipeline()
    pipeline.store("add", "bigint", name="counts")(lambda clock, out: out.add(1, "n", clock.number))
    async with shardstore.open(pipeline.stores, undo_blocks=undo_blocks) as db:
        blocks = 300 if undo_blocks > 3 else 20
        async with sinks.open(target.url, db) as sink:
            await pipeline.run(db, [(Clock(n), None) for n in range(blocks)], on_event=sink.apply)
    assert await target.live(COUNTS) == {"n": sum(range(blocks))}
    assert refills() == 0


async def test_tables_move_on_their_own(target, refills):
    async with shardstore.open(STORES) as db:
        async with sinks.open(target.url, db, stores=[COUNTS]) as sink:
            await sink.apply(await add(db, 1))
        assert await target.query("SELECT store FROM shardstore_tables") == [("counts",)]
        async with sinks.open(target.url, db, stores="items") as sink:
            await sink.apply(await add(db, 2))
        assert (await target.live(COUNTS))["n"] == 1
        await add(db, 3)
        async with sinks.open(target.url, db) as sink:
            await sink.apply(await add(db, 4))
            await target.assert_mirrors(db)
    assert refills() == 0


async def test_two_sinks_of_one_database_share_a_target(target, refills):
    async def run(start):
        async with sinks.open(target.url, db) as sink:
            events = db.subscribe()
            both.append(sink)
            await start.wait()
            for _ in range(20):
                await sink.apply(await anext(events))

    async with shardstore.open(STORES) as db, asyncio.TaskGroup() as group:
        start, both = asyncio.Barrier(3), []
        group.create_task(run(start))
        group.create_task(run(start))
        await start.wait()
        for number in range(20):
            event = await add(db, number, number)
            # So they race for each block, and cannot take all in one batch.
            await until(lambda event=event: event.position in [sink.position for sink in both])
    assert await target.live(ITEMS) == {"k": list(range(20))}
    assert refills() == 0


async def test_a_sink_stops_when_another_database_takes_its_tables(target):
    async with (
        shardstore.open(STORES) as first,
        shardstore.open(STORES) as second,
        sinks.open(target.url, first) as old,
        sinks.open(target.url, second) as new,
    ):
        await new.apply(await add(second, 1, 2))
        with pytest.raises(StateError, match="another writer has taken over table 'counts'"):
            await old.apply(await add(first, 1, 1))
        await target.assert_mirrors(second)


async def test_a_failed_transaction_leaves_nothing_and_can_be_repeated(target):
    async with shardstore.open(STORES) as db, sinks.open(target.url, db) as sink:
        first = await add(db, 1)
        await sink.apply(first)
        await target.query("CREATE UNIQUE INDEX in_the_way ON items (value)")
        second = await add(db, 2)
        with pytest.raises(StateError, match=r"(?i)unique"):
            await sink.apply(second)
        assert (await target.live(COUNTS))["n"] == 1
        assert await target.positions() == {sink.position} == {first.position}
        await target.query("DROP INDEX in_the_way")
        await sink.apply(second)
        await target.assert_mirrors(db)


async def test_a_cancelled_apply_is_whole_or_absent(target, refills):
    async with shardstore.open(STORES) as db, sinks.open(target.url, db) as sink:
        for number in range(1, 30):
            event = await add(db, number)
            applying = asyncio.create_task(sink.apply(event))
            await asyncio.sleep(number * 0.0002)  # the cancellation's moment, later each time
            applying.cancel()
            await asyncio.wait([applying])
            ((total, items, block),) = await target.query(
                "SELECT (SELECT value FROM counts WHERE key = 'n'), (SELECT count(*) FROM items),"
                " (SELECT max(block_number) FROM shardstore_tables)"
            )
            assert int(total or 0) == items == (block or 0)
        await sink.apply(event)
        await target.assert_mirrors(db)
    assert refills() == 0


async def test_follow_ends_with_the_database_and_has_its_last_events(target):
    opening = shardstore.open(STORES)
    db = await opening.__aenter__()
    async with sinks.open(target.url, db) as sink:
        await add(db, 1)
        following = asyncio.create_task(sink.follow())
        await reached(sink, await add(db, 2))
        await add(db, 3)
        await db.undo(2)
        await add(db, 3, 7)
        await opening.__aexit__(None, None, None)
        await following
        await sink.follow()
    assert await target.live(ITEMS) == {"k": [1, 1, 7]}


async def test_follow_refills_when_behind_and_ends_with_the_sink(target, refills):
    async with shardstore.open(STORES, undo_blocks=1) as db:
        async with sinks.open(target.url, db) as sink:
            following = asyncio.create_task(sink.follow())
            for burst in (0, 100):
                for number in range(burst, burst + 100):
                    event = await add(db, number)
                await reached(sink, event)
                await target.assert_mirrors(db)
        await following
        with pytest.raises(UnavailableError, match="is closed"):
            await sink.apply(event)
    assert refills() > 0


async def test_a_sink_outlives_a_crash_of_postgresql(postgres_target, cluster):
    async with shardstore.open(STORES) as db, sinks.open(postgres_target.url, db) as sink:
        await sink.apply(await add(db, 1))
        cluster.stop()
        try:
            with pytest.raises(UnavailableError, match="Check that the server is up"):
                await sink.apply(await add(db, 2))
        finally:
            cluster.start()
        await sink.apply(await add(db, 3))
        await postgres_target.reconnect()
        await postgres_target.query(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE usename = current_user AND backend_type = 'client backend' AND pid != pg_backend_pid()"
        )
        await sink.apply(await add(db, 4))
        await postgres_target.assert_mirrors(db)


async def test_sqlite_waits_for_another_writer_off_the_event_loop(sqlite_target, monkeypatch):
    def begin(self, file, begin=SqliteConnection._begin):
        if not (has_begun := begin(self, file)):
            refused_in.append(threading.current_thread())
        return has_begun

    monkeypatch.setattr(SqliteConnection, "_begin", begin)
    threads, refused_in = set(threading.enumerate()), []
    async with shardstore.open(STORES) as db, sinks.open(sqlite_target.url, db) as sink:
        other = sqlite3.connect(sqlite_target.path, isolation_level=None)
        other.execute("BEGIN IMMEDIATE")
        applying = asyncio.create_task(sink.apply(await add(db, 1)))
        await until(lambda: len(refused_in) >= 2 or applying.done())
        assert not applying.done()
        assert threading.current_thread() not in refused_in
        other.close()
        await applying
        await sqlite_target.assert_mirrors(db)
    for thread in set(threading.enumerate()) - threads:
        thread.join(30)
        assert not thread.is_alive()
