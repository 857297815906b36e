"""`keep_closed`."""

import random

import pytest
from sink_targets import commit

import shardstore
from shardstore import Clock, Pipeline, StateError, Store, Window, sinks

HOURS = Store("hours", "add", "bigint", windows=[Window("h", 3600)])


def add(db, number, hour, *entries):
    return commit(db, number, hour * 3600, hours=[("add", 1, key, value) for key, value in entries])


def keeping(target, db):
    return sinks.open(target.url, db, keep_closed=True)


async def test_without_it_a_closed_window_goes(target):
    async with shardstore.open([HOURS]) as db, sinks.open(target.url, db) as sink:
        await sink.apply(await add(db, 1, 0, ("h:0:a", 5)))
        await sink.apply(await add(db, 2, 1))
    assert await target.entries(HOURS) == {}


async def test_a_window_closes_once_across_a_restart(target, tmp_path):
    async with shardstore.open([HOURS], tmp_path / "state") as db, keeping(target, db) as sink:
        await sink.apply(await add(db, 1, 0, ("h:0", 5)))
        await add(db, 2, 1)
    async with shardstore.open([HOURS], tmp_path / "state") as db, keeping(target, db) as sink:
        await sink.apply(await add(db, 3, 1))
    assert await target.entries(HOURS) == {("h:0", 2): 5}


async def test_an_undo_takes_a_close_back(target):
    async with shardstore.open([HOURS]) as db, keeping(target, db) as sink:
        for number in range(4):
            await sink.apply(await add(db, number, number, (f"h:{number}:a", 10 + number)))
        await sink.apply(await db.undo(1))
        assert await target.entries(HOURS) == {("h:0:a", 1): 10, ("h:1:a", 0): 11}
        await add(db, 2, 1, ("h:1:a", 100))
        await sink.apply(await add(db, 3, 7))
        assert await target.entries(HOURS) == {("h:0:a", 1): 10, ("h:1:a", 3): 111}
        await sink.apply(await db.undo(-1))
        assert await target.entries(HOURS) == {}


async def test_a_handlers_own_deletes_are_not_closes(target):
    async with shardstore.open([HOURS]) as db, keeping(target, db) as sink:
        await add(db, 1, 1, *[(key, 1) for key in ("h:1:a", "h:2:a", "h:01:a", "h:x", "g:1:a")])
        late_and_gone = [("add", 0, "h:0:a", 1), ("delete", 0, "h:0:a")]
        await sink.apply(await commit(db, 2, 7200, hours=[("delete_prefix", 0, ""), *late_and_gone]))
    assert await target.entries(HOURS) == {("h:1:a", 2): 1}


async def test_a_late_write_gets_a_row_of_its_own(target):
    async with shardstore.open([HOURS]) as db, keeping(target, db) as sink:
        await add(db, 1, 0, ("h:0:a", 100))
        await add(db, 2, 1)
        await sink.apply(await add(db, 3, 1, ("h:0:a", 1)))
        assert await target.entries(HOURS) == {("h:0:a", 2): 100, ("h:0:a", 0): 1}
        await sink.apply(await add(db, 4, 1))
        assert await target.entries(HOURS) == {("h:0:a", 2): 100, ("h:0:a", 4): 1}
        await sink.apply(await db.undo(2))
        assert await target.entries(HOURS) == {("h:0:a", 2): 100}


async def test_a_refill_keeps_the_archive_and_marks_what_it_saw_only_in_part(target, caplog):
    async with shardstore.open([HOURS], undo_blocks=2) as db:
        async with keeping(target, db) as sink:
            await add(db, 1, 0, ("h:0:a", 1))
            await sink.apply(await add(db, 2, 1, ("h:1:a", 2), ("h:10:a", 9), ("h:01", 8)))
        for number in range(3, 7):
            await add(db, number, number - 2, (f"h:{number - 2}:a", 10))
        async with keeping(target, db):
            await target.assert_mirrors(db)
    assert await target.closed(HOURS) == {("h:0:a", 2): 1, ("h:1:a", 6): 2}
    assert await target.query("SELECT key FROM hours WHERE partial = 1") == [("h:1:a",)]
    assert "may_miss_closed_windows" in caplog.text


@pytest.mark.parametrize("keep", [1, 2])
async def test_a_refill_takes_back_a_close_whose_undo_it_missed(target, keep):
    store = Store("hours", "add", "bigint", windows=[Window("h", 3600, keep)])
    async with shardstore.open([store], undo_blocks=2) as db:
        async with keeping(target, db) as sink:
            for number in range(keep + 2):
                await sink.apply(await add(db, number, number, (f"h:{number}:a", 1)))
        await db.undo(keep)
        for number in range(10, 14):
            await add(db, number, keep, ("h:1:a", 1))
        async with keeping(target, db):
            await target.assert_mirrors(db)
            assert await target.closed(store) == {("h:0:a", keep): 1}


async def test_a_refill_keeps_what_closed_under_a_lower_keep(target, tmp_path):
    async with shardstore.open([HOURS], tmp_path / "state") as db, keeping(target, db) as sink:
        await add(db, 1, 0, ("h:0:a", 1))
        await sink.apply(await add(db, 2, 1))
    longer = Store("hours", "add", "bigint", windows=[Window("h", 3600, keep=24)])
    async with shardstore.open([longer], tmp_path / "state", undo_blocks=1) as db:
        for number in range(3, 7):
            await add(db, number, 1)
        async with keeping(target, db):
            assert await target.entries(longer) == {("h:0:a", 2): 1}


async def test_indexing_again_replaces_the_archive_window_by_window(target):
    async with shardstore.open([HOURS]) as db, keeping(target, db) as sink:
        for hour in range(4):
            await sink.apply(await add(db, 10 * hour, hour, (f"h:{hour}:a", 1), (f"h:{hour}:old", 1)))
    archive = await target.closed(HOURS)
    async with shardstore.open([HOURS]) as db, keeping(target, db) as sink:
        assert await target.entries(HOURS) == archive and len(archive) == 6
        await add(db, 0, 0, ("h:0:a", 2))
        await add(db, 11, 1, ("h:1:a", 2))
        await add(db, 12, 1)
        await sink.apply(await db.undo(11))
    untouched = {("h:2:a", 30): 1, ("h:2:old", 30): 1}
    assert await target.entries(HOURS) == {("h:0:a", 11): 2, ("h:1:a", 0): 2, **untouched}


async def test_an_archive_is_neither_dropped_nor_left_with_a_hole(target):
    async with shardstore.open([HOURS]) as db:
        async with keeping(target, db) as sink:
            await add(db, 1, 0, ("h:0", 1))
            await sink.apply(await add(db, 2, 1))
        with pytest.raises(StateError, match="keep_closed=True"):
            async with sinks.open(target.url, db):
                pass
    async with shardstore.open([Store("hours", "set", "string")]) as db:
        with pytest.raises(StateError, match=r"add/bigint, but store 'hours' is now set/string"):
            async with keeping(target, db):
                pass
        assert await target.entries(HOURS) == {("h:0", 2): 1}
        await target.query("ALTER TABLE hours RENAME TO old_hours")
        async with keeping(target, db):
            assert await target.query("SELECT key FROM old_hours") == [("h:0",)]


async def test_a_close_that_failed_is_made_good_even_without_undo_history(sqlite_target, tmp_path):
    pipeline = Pipeline()

    @pipeline.store("add", "bigint", windows=HOURS.windows)
    def hours(clock, out):
        out.add(1, HOURS.windows[0].key(clock), 1)

    @pipeline.store("set", "bytes")
    def filler(clock, out):  # so that closing the folder trims its log
        out.set(1, "k", random.Random(clock.number).randbytes(1_200_000))

    async def run(blocks):
        async with (
            shardstore.open(pipeline.stores, tmp_path / "state", undo_blocks=0) as db,
            keeping(sqlite_target, db) as sink,
        ):
            await pipeline.run(db, [(Clock(n, n * 600), None) for n in range(blocks)], on_event=sink.apply)

    await run(1)
    await sqlite_target.query(
        "CREATE TRIGGER broken BEFORE INSERT ON hours WHEN new.closed_at BEGIN SELECT raise(ABORT, 'no'); END"
    )
    with pytest.raises(StateError):
        await run(8)
    await sqlite_target.query("DROP TRIGGER broken")
    await run(8)
    found = await sqlite_target.query("SELECT key, closed_at, partial, value FROM hours ORDER BY key")
    assert found == [("h:0", 6, 0, "6"), ("h:1", 0, 0, "2")]


KEEPS = {"a": 1, "b": 2}


def replayed(chain, appends):
    """The table that a chain of `(number, timestamp, calls)` should give, from plain dicts."""
    live, closed = {}, {}
    for number, timestamp, calls in chain:
        for key in list(live):
            segment, period, _ = key.split(":")
            if segment in KEEPS and int(period) <= timestamp // 10 - KEEPS[segment]:
                closed[key, number] = live.pop(key)
        for verb, _, key, *value in calls:
            if verb == "write":
                live[key] = live.get(key, []) + value if appends else live.get(key, 0) + value[0]
            else:
                gone = key.__eq__ if verb == "delete" else lambda other, key=key: other.startswith(key)
                live = {other: held for other, held in live.items() if not gone(other)}
    return {(key, 0): value for key, value in live.items()} | closed


def random_calls(rng, timestamp):
    for ordinal in sorted(rng.choices(range(3), k=rng.randrange(8))):
        key = f"{rng.choice('abc')}:{max(timestamp // 10 + rng.choice([0, 0, 0, 0, 1, -1, -2]), 0)}:"
        yield rng.choice(
            [("write", ordinal, key + rng.choice("xy"), rng.randrange(2**70))] * 6
            + [("delete", ordinal, key + "x"), ("delete_prefix", ordinal, key[: rng.randrange(1, 5)])]
        )


@pytest.mark.parametrize("seed", range(4))
async def test_random_blocks_undos_and_batches_match_a_model(target, seed):
    rng = random.Random(seed)
    windows = [Window(segment, 10, keep) for segment, keep in KEEPS.items()]
    stores = [Store(policy, policy, "bigint", windows=windows) for policy in ("add", "append")]
    chain = []
    async with shardstore.open(stores, shards=seed + 1) as db:
        for _ in range(4):
            async with keeping(target, db) as sink:
                for _ in range(30):
                    if chain and rng.random() < 0.15:
                        del chain[-rng.randint(1, 6) :]
                        event = await db.undo(chain[-1][0] if chain else -1)
                    else:
                        number, timestamp, _ = chain[-1] if chain else (-1, 0, None)
                        number, timestamp = number + rng.randint(1, 2), timestamp + rng.choice([0, 3, 6, 25])
                        calls = list(random_calls(rng, timestamp))
                        chain.append((number, timestamp, calls))
                        writes = {
                            store.name: [
                                (verb.replace("write", store.policy), *rest) for verb, *rest in calls
                            ]
                            for store in stores
                        }
                        event = await commit(db, number, timestamp, **writes)
                    if rng.random() < 0.3:
                        await sink.apply(event)
                        for store in stores:
                            assert await target.entries(store) == replayed(chain, store.policy == "append")
