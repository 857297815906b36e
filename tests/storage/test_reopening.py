"""What a folder keeps across restarts."""

import json
import shutil
import sqlite3
from contextlib import AsyncExitStack, closing
from decimal import Decimal

import pytest

import shardstore
from shardstore import (
    Clock,
    DuplicateBlockError,
    ForkError,
    HistoryError,
    LimitError,
    Pipeline,
    Store,
    Window,
)
from shardstore._storage.folders import back_up
from support import counting
from support.blocks import commit, contents, mirror
from support.nodes import node_here
from support.paths import shared

NUMBERS = Store("numbers")


async def test_history_cursor_and_duplicates_survive(tmp_path):
    async with shardstore.open([NUMBERS], tmp_path) as db:
        for number in (1, 2, 3):
            await commit(db, number, (0, "add", "n", 2**200), cursor=f"after {number}")
    async with shardstore.open([NUMBERS], tmp_path, shards=7, placement="tasks") as db:
        with pytest.raises(DuplicateBlockError):
            await commit(db, 3, (0, "add", "n", 1))
        assert (await db.undo(2)).deltas(NUMBERS) == [("update", 0, "n", 3 * 2**200, 2**201)]
    async with shardstore.open([NUMBERS], tmp_path, shards=2, placement="processes") as db:
        assert (db.cursor, await contents(db)) == ("after 2", {"n": 2**201})


async def test_a_window_closes_once(tmp_path):
    hourly, closes = Store("hourly", windows=[Window("h", 3600)]), []
    for blocks in ([(Clock(1, 3599), (1, "add", "h:0", 5)), (Clock(2, 3600),)], [(Clock(3, 3601),)]):
        async with shardstore.open([hourly], tmp_path) as db:
            for block in blocks:
                closes += (await commit(db, *block)).deltas(hourly).operation("delete")
    assert closes == [("delete", 0, "h:0", 5, None)]


async def test_windows_limits_order_and_depth_may_change(tmp_path):
    other = Store("other", "add", "bigdecimal")
    async with shardstore.open([Store("s", windows=[Window("h", 10)]), other], tmp_path) as db:
        for number in range(1, 7):
            await commit(db, Clock(number, number * 10), (1, "add", f"h:{number}", 1), (1, "add", "g:0", 1))
        await db.undo(2)
        await commit(db, Clock(3, 30), (1, "add", "h:3", 1))
        await commit(db, Clock(4, 30), (1, "add", "d", Decimal("0.1")), store=other)
    changed = Store("s", windows=[Window("g", 10)], max_bytes=12)
    async with shardstore.open([other, changed], tmp_path, undo_blocks=1) as db:
        assert (await contents(db, changed), await contents(db)) == (
            {"g:0": 2, "h:3": 1},
            {"d": Decimal("0.1")},
        )
        assert [clock.number for clock in db.history] == [3, 4]
        with pytest.raises(LimitError):
            await commit(db, Clock(5, 50), (1, "add", "longer", 1), store=changed)
        await commit(db, Clock(5, 50))
    async with shardstore.open([other, changed], tmp_path, undo_blocks=50) as db:
        assert (await contents(db, changed), [clock.number for clock in db.history]) == ({"h:3": 1}, [4, 5])


async def test_a_restored_backup_reuses_no_position(tmp_path):
    positions = []
    async with shardstore.open([NUMBERS], tmp_path / "a") as db:
        common = (await (await commit(db, 1)).committed()).position
        back_up(tmp_path / "a", tmp_path / "b")
        positions.append((await (await commit(db, 2)).committed()).position)
    async with shardstore.open([NUMBERS], tmp_path / "b") as db:
        await commit(db, 2)
        assert (await anext(db.subscribe(after=common))).position not in positions
        with pytest.raises(HistoryError):
            await anext(db.subscribe(after=positions[0]))


async def test_disk_use_follows_the_state_not_the_chain(tmp_path):
    sizes = []
    for _ in range(12):
        async with shardstore.open(counting.STORES, tmp_path, undo_blocks=8) as db:
            first = await counting.checked_head(db) + 1
            for number in range(first, first + 300):
                await counting.commit_next(db, number, wait=False)
        sizes.append((tmp_path / "state.sqlite").stat().st_size)
    assert max(sizes) < 2 << 20  # 7 MB of incompressible writes went in


async def test_a_state_that_shrinks_gives_its_space_back(tmp_path):
    async with shardstore.open(counting.STORES, tmp_path, undo_blocks=1) as db:
        blobs = [(0, "set", f"blob:{at}", counting.block_writes(0)[1]) for at in range(6000)]
        await commit(db, 1, *blobs, store="last")
        await commit(db, 2, (0, "delete_prefix", ""), store="last")
        for number in range(3, 800):
            await counting.commit_next(db, number, wait=False)
    assert (tmp_path / "state.sqlite").stat().st_size < 3 << 20


def polygon_pipeline():
    pipeline = Pipeline()

    @pipeline.store("add", windows=[minute := Window("m", 20)])
    def logs(clock, events, out):
        for at, log in enumerate(events, 1):
            out.add_many(at, ["total", f"by:{log['address']}", minute.key(clock, log["address"])], 1)

    return pipeline


async def test_real_reorgs_with_a_restart_at_every_point(tmp_path):
    rows = map(json.loads, shared("data/polygon-reorgs.blocks.jsonl").read_text().splitlines())
    met = [
        (Clock(int(r["number"], 16), int(r["timestamp"], 16), r["hash"], r["parentHash"]), r["logs"])
        for r in rows
    ]
    by_id, canonical = {clock.id: (clock, logs) for clock, logs in met}, [met[-1]]
    while canonical[0][0].parent_id in by_id:
        canonical.insert(0, by_id[canonical[0][0].parent_id])
    pipeline = polygon_pipeline()
    async with shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, canonical)
        wanted = await contents(db)
        assert (len(met), len(canonical), wanted["total"]) == (62, 55, 1128)

    copy, position, undos = {}, None, 0
    for at, block in enumerate(met):
        try:
            async with shardstore.open(
                pipeline.stores, tmp_path / "state", shards=at % 4 + 1, undo_blocks=8
            ) as db:
                await db.block(block[0]).__aenter__()
        except ForkError as fork:
            async with shardstore.open(pipeline.stores, tmp_path / "state", undo_blocks=8) as db:
                await db.undo(fork.ancestor)
                undos += 1
        async with shardstore.open(pipeline.stores, tmp_path / "state", undo_blocks=8) as db:
            async with db.view() as view:
                position = position or view.position
            await pipeline.run(db, [block])
            if at % 6 == 1:  # a subscriber that is mostly away, also during the reorgs
                events, latest = db.subscribe(after=position), (await db.stats())["position"]
                while position != latest:
                    event = await anext(events)
                    mirror(copy, event.deltas("logs"))
                    position = event.position
            state = await contents(db)
        if at in (41, 45):  # and a source that starts over, orphans included
            async with shardstore.open(
                pipeline.stores, shutil.copytree(tmp_path / "state", tmp_path / str(at))
            ) as db:
                await pipeline.run(db, met)
                assert await contents(db) == wanted
    assert (state, copy, undos) == (wanted, wanted, 3)


async def test_closing_trims_a_log_that_was_not_yet_due(tmp_path):
    def log_rows():
        with closing(sqlite3.connect(tmp_path / "state.sqlite")) as connection:
            return connection.execute("SELECT count(*) FROM log").fetchone()[0]

    async with shardstore.open(counting.STORES, tmp_path, undo_blocks=2) as db:
        for number in range(20):
            await commit(db, number, (0, "set", f"blob:{number}", bytes(200_000)), store="last")
        assert log_rows() == 20
    assert log_rows() == 2


async def test_a_folder_keeps_its_undo_depth_unless_another_is_given(tmp_path):
    async with shardstore.open([NUMBERS], tmp_path, undo_blocks=1000) as db:
        for number in range(300):
            await commit(db, number, wait=False)
    for options, kept in [({}, 300), ({}, 300), ({"undo_blocks": 5}, 6), ({}, 6)]:
        async with shardstore.open([NUMBERS], tmp_path, **options) as db:
            assert len(db.history) == kept


@pytest.mark.parametrize("place", ["tasks", "client"])
async def test_the_keys_of_a_window_whose_length_changed_are_freed(tmp_path, place):
    minutes, hours = (Store("s", windows=[Window("w", seconds, keep=2)]) for seconds in (60, 3600))
    async with shardstore.open([minutes], tmp_path) as db:
        await commit(db, Clock(1, 7200), (0, "add_many", ["w:120", "w:119:a", "w:x"], 1))
    for stores in ([Store("s")], [hours]):  # neither opening applies a block
        async with shardstore.open(stores, tmp_path):
            pass
    async with AsyncExitStack() as stack:
        if place == "client":
            opening = shardstore.connect(
                await stack.enter_async_context(node_here([hours], path=str(tmp_path)))
            )
        else:
            opening = shardstore.open([hours], tmp_path)
        db = await stack.enter_async_context(opening)
        for _ in range(2):  # the second time after an undo has brought them back
            await db.undo(1)
            async with db.block(Clock(2, 7212)) as block:
                assert await block["s"].get("w:120") is None
                block["s"].add(1, "w:2", 1)
            assert [delta.key for delta in block.deltas("s").operation("delete")] == ["w:119:a", "w:120"]
            await commit(db, Clock(3, 7224), (1, "add", "w:2", 1))
    async with shardstore.open([hours], tmp_path) as db:
        await commit(db, Clock(4, 7236))
        assert await contents(db) == {"w:2": 2, "w:x": 1}


async def test_a_window_loses_nothing_if_its_length_is_put_back_in_time(tmp_path, caplog):
    for number, seconds in enumerate([86_400, 3600, 86_400]):
        async with shardstore.open([Store("s", windows=[Window("w", seconds)])], tmp_path) as db:
            if seconds == 86_400:
                await commit(db, Clock(number, 86_400), (1, "add", "w:1", 1))
            found = await contents(db)
    assert (found, caplog.text.count("a window's seconds changed")) == ({"w:1": 2}, 1)


async def test_the_last_event_outlives_a_snapshot_even_without_undo_history(tmp_path):
    async with shardstore.open(counting.STORES, tmp_path, undo_blocks=0) as db:
        for number in range(12):
            before = (await db.stats())["position"]
            await commit(db, number, (0, "set", "blob", bytes(200_000 + number)), store="last")
    async with shardstore.open(counting.STORES, tmp_path) as db:
        (delta,) = (await anext(db.subscribe(after=before))).deltas("last")
        assert (len(delta.old_value), len(db.history)) == (200_010, 1)
