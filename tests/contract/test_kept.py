"""Closed keys and history, wherever a database with a folder can run."""

import random
from dataclasses import replace

import pytest

import shardstore
from shardstore import Clock, HistoryError, InputError, Pipeline, StateError, Store, Window, WriteError
from support import kept
from support.blocks import commit, contents
from support.eager import make_eager
from support.flushes import always_flushing, flushing_every

HOUR = Window("h", 10)
HOURLY = Store("hourly", windows=[HOUR], keep_closed=True)
BALANCES = Store("balances", keep_history=True)
WITH_A_FOLDER = ["cold", "cold processes", "client", "dask"]


async def entries(scan):
    return [entry async for entry in scan]


async def numbered(versions):
    return [(clock.number, value) async for clock, value in versions]


@pytest.fixture
def open_folder(open_db, place, tmp_path):
    def opened(stores, **options):
        return open_db(stores, **{"path": str(tmp_path), "undo_blocks": 2, "memory_bytes": 2000, **options})

    with flushing_every(20_000):
        yield opened


@pytest.mark.parametrize("place", WITH_A_FOLDER)
async def test_every_block_reads_as_the_model_has_it_through_reorgs_and_restarts(open_folder, place):
    rng = random.Random(1)
    chain, orphans = kept.random_chain(rng, kept.STORES, 30), kept.random_chain(rng, kept.STORES, 2)
    for done, more in ((0, 18), (18, 30)):
        async with open_folder(kept.STORES, shards=more // 9) as db:
            await kept.apply_chain(db, chain[done:more])
            head, wanted = db.head, kept.model_of(kept.STORES, 2, chain[:more])
            async with db.view(5) as earlier:
                for at, (_, writes) in enumerate(orphans, 1):
                    late = Clock(head.number + at, head.timestamp + 100 * at)
                    await kept.apply_chain(db, [(late, {"records": writes.get("records", [])})])
                await db.undo(head.number)
                await kept.check_view(rng, earlier, wanted, 5)
            wanted.floor = len(wanted.states) - 1
            await kept.check_every_block(rng, db, wanted, step=1 if place == "cold" else 7)


@pytest.mark.parametrize("place", WITH_A_FOLDER[:3])
async def test_closed_keys_are_out_of_reach_of_blocks_and_limits(open_folder):
    async with open_folder([small := replace(HOURLY, max_bytes=30)]) as db:
        for number in range(1, 7):
            await commit(db, Clock(number, 10 * number), (1, "add", f"h:{number}:volume", number))
        async with db.block(Clock(7, 60)) as block:
            with pytest.raises(WriteError, match=r"block 7, store 'hourly', key 'h:5:x'.*has closed"):
                block[small].add_many(1, ["total", "h:5:x"], 1)
            assert await block[small].get("h:5:volume") is None
            block[small].delete(2, "h:5:volume")
            block[small].delete_prefix(3, "h:")
        assert (await contents(db), (await db.stats())["bytes"]) == ({}, 0)
        closed = [(f"h:{number}:volume", number) for number in range(1, 6)]
        assert await entries(db[small].scan(closed=True)) == closed
        assert await db[small].get_many(["h:1:volume", "h:6:volume"], closed=True) == [1, None]
        await db.undo(5)
        assert await entries(db[small].scan(closed=True)) == closed
        await commit(db, Clock(6, 59), (1, "delete", "h:5:volume"))
        assert await db[small].get("h:5:volume", closed=True, default="gone") == "gone"


@pytest.mark.parametrize("place", ["cold", "client"])
async def test_a_period_stays_closed_when_time_steps_back_or_keep_is_raised(open_folder):
    for number, keep in ((1, 2), (4, 5)):
        async with open_folder([replace(HOURLY, windows=[Window("h", 10, keep)])]) as db:
            await commit(db, Clock(number, 15 if keep == 2 else 35), (1, "add", f"h:{number}", 1))
            await commit(db, Clock(number + 1, 35 + number))
            with pytest.raises(WriteError, match="has closed"):
                await commit(db, Clock(number + 2, 25), (1, "add", "h:1", 1))
            await commit(db, Clock(number + 2, 25), (1, "add", "h:2", 1))
    async with open_folder([HOURLY]) as db:
        assert await db[HOURLY].get_many(["h:1", "h:2"], closed=True) == [1, 2]


async def test_a_window_with_closed_periods_keeps_its_length(tmp_path):
    async with shardstore.open([HOURLY], tmp_path) as db:
        await commit(db, Clock(1, 30), (1, "add", "h:3", 1))
    for keep_closed in (True, False):
        with pytest.raises(StateError, match=r"window 'h', which have 10 seconds on disk, but 20.*--rebuild"):
            await shardstore.open(
                [Store("hourly", windows=[Window("h", 20)], keep_closed=keep_closed)], tmp_path
            ).__aenter__()


def late_writer(clock, out):
    out.add(1, "h:1", 1)


@pytest.mark.parametrize("workers", [0, 1])
async def test_a_handler_that_writes_into_a_closed_period_is_named(tmp_path, monkeypatch, workers):
    make_eager(monkeypatch)
    pipeline = Pipeline()
    pipeline.store("add", windows=[HOUR], keep_closed=True)(late_writer)
    async with shardstore.open(pipeline.stores, tmp_path) as db:
        with pytest.raises(WriteError, match="block 9, store 'late_writer', key 'h:1'") as raised:
            await pipeline.run(db, [(Clock(at, 11 + at), []) for at in range(1, 10)], workers=workers)
        assert (db.head.number, raised.value.__notes__[0]) == (8, "In module 'late_writer', at block 9.")


@pytest.mark.parametrize("place", ["cold", "client"])
async def test_what_is_turned_on_later_holds_from_that_block(open_folder, caplog):
    both = replace(HOURLY, keep_history=True)
    plain = replace(both, keep_closed=False, keep_history=False)

    async def run(store, numbers):
        async with open_folder([store]) as db:
            for number in numbers:
                await commit(db, Clock(number, 10 * number), (1, "add_many", [f"h:{number}", "total"], 1))

    await run(plain, range(1, 6))
    await run(both, range(6, 9))
    await run(plain, [])  # no block, so no gap
    assert "keep_history was turned off" in caplog.text
    await run(both, range(9, 15))
    async with open_folder([both]) as db:
        assert [key async for key, _ in db[both].scan("h", closed=True)] == sorted(
            f"h:{n}" for n in range(5, 15)
        )
        assert await numbered(db[both].versions("total", stop=9)) == [(6, 6), (7, 7), (8, 8)]
        async with db.view(5) as view:
            assert (view.clock, await contents(view, both)) == (Clock(5, 50), {"h:5": 1, "total": 5})
        with pytest.raises(HistoryError, match=r"block 4 .* history \(from 5 to 14\)"):
            await db.view(4).__aenter__()
        for bounds in ({"start": 2}, {"stop": 5}):
            with pytest.raises(HistoryError, match="since block 5"):
                await numbered(db[both].versions("total", **bounds))
    await run(plain, [15])
    await run(both, range(16, 22))
    async with open_folder([both]) as db:
        with pytest.raises(HistoryError, match="from 15 to 21"):
            await db.view(10).__aenter__()
        assert await db[both].get_many(["h:13", "h:14", "h:15"], closed=True) == [1, None, 1]


async def test_an_undo_below_the_start_of_a_history_moves_it_back(tmp_path):
    async with shardstore.open([Store("balances")], tmp_path) as db:
        for number in (1, 2, 3):
            await commit(db, number, (0, "add", "a", 1))
    with always_flushing():
        async with shardstore.open([BALANCES], tmp_path, undo_blocks=2) as db:
            await db.undo(1)
            for number in range(2, 9):
                await commit(db, number, (0, "add", "a", 10))
    with shardstore.read(tmp_path, block=1) as state:
        assert state["balances"].get("a") == 1


@pytest.mark.parametrize("place", ["cold", "client"])
async def test_a_long_history_comes_in_pages_and_a_growing_list_is_kept_once(open_folder, tmp_path):
    lists, items = Store("lists", "append", "bytes", keep_history=True), []
    async with open_folder([BALANCES, lists], memory_bytes=1 << 30) as db:
        with flushing_every(1 << 20):
            for number in range(1, 1201):
                async with db.block(Clock(2 * number), wait=False) as block:
                    block[BALANCES].add(0, "a", 1)
                    if number % 4 == 0:
                        items.append(random.Random(number).randbytes(100))
                        block[lists].append(0, "l", items[-1])
            await db.drain()
        assert await numbered(db[BALANCES].versions("a")) == [(2 * n, n) for n in range(1, 1201)]
        assert await numbered(db[lists].versions("l")) == [(8 * n, items[:n]) for n in range(1, 301)]
        async with db.view(99) as view:
            assert await entries(view[lists].scan()) == [("l", items[:12])]
    assert sum(file.stat().st_size for file in tmp_path.glob("*/*.sst")) < 500_000  # whole lists take 4.5 MB


@pytest.mark.parametrize("place", ["cold", "client"])
async def test_a_store_without_the_options_says_so(open_folder):
    async with open_folder([plain := Store("plain")]) as db:
        for number in range(1, 6):
            await commit(db, number, (0, "add", "a", 1))
        assert await db[plain].get("a", closed=True) == 5
        with pytest.raises(HistoryError, match=r"'plain' keeps no history.*keep_history=True"):
            await entries(db[plain].versions("a"))
        with pytest.raises(HistoryError, match=r"kept blocks \(from 3 to 5\).*keep_history=True"):
            await db.view(1).__aenter__()
        with pytest.raises(InputError, match="start of versions"):
            db[plain].versions("a", start=-1)


@pytest.mark.parametrize("store", [HOURLY, BALANCES])
def test_both_options_need_a_folder(store):
    with pytest.raises(InputError, match=f"'{store.name}' has keep_.*needs a folder"):
        shardstore.open([store])
    with pytest.raises(InputError, match="keep_closed must be True or False"):
        replace(store, keep_closed="no")
