"""Faults that users of other indexers have hit. Those that need a disk are in tests/storage."""

import asyncio
from decimal import Decimal

import pytest

from shardstore import (
    BlockError,
    Clock,
    DuplicateBlockError,
    ForkError,
    HistoryError,
    LimitError,
    Pipeline,
    Store,
    Undo,
    Window,
    WriteError,
)
from support.blocks import commit, contents, mirror

NUMBERS = Store("numbers")
HOURLY = Store("hourly", windows=[Window("h", 3600)])


@pytest.fixture
async def db(open_db):
    async with open_db([NUMBERS]) as db:
        yield db


async def test_undo_goes_on_past_a_delete(db):
    await commit(db, 1, (0, "set", "k", 1), (0, "set", "h:1:a", 3), (0, "set", "h:1:b", 4))
    size = (await db.stats())["bytes"]
    await commit(db, 2, (1, "set", "j", 9), (2, "set", "k", 2), (3, "delete_prefix", "h:1:"))
    await db.undo(1)
    assert await contents(db) == {"k": 1, "h:1:a": 3, "h:1:b": 4}
    assert (await db.stats())["bytes"] == size == 11 + 3 * 8


async def test_undo_restores_the_oldest_value(db):
    await commit(db, 1, (0, "set", "k", 1))
    await commit(db, 2, (1, "set", "k", 2), (2, "set", "k", 3))
    assert (await db.undo(1)).deltas(NUMBERS) == [("update", 2, "k", 3, 2), ("update", 1, "k", 2, 1)]
    assert await contents(db) == {"k": 1}


async def test_undo_leaves_no_phantom_row(db):
    for number, one in enumerate([(0, "set", "k", 1), (0, "delete", "k"), (0, "set", "k", 3)], 1):
        await commit(db, number, one)
    await db.undo(2)
    assert (await db[NUMBERS].has("k"), await contents(db)) == (False, {})


async def test_undo_of_a_queued_block_is_not_lost(db):
    for number in (1, 2, 3):
        await commit(db, number, (0, "add", "n", 1), wait=number < 3)
    await asyncio.gather(db.undo(2), db.undo(1))
    assert (await contents(db), db.head.number) == ({"n": 1}, 1)


async def test_undo_above_the_head_changes_nothing(db):
    await commit(db, 37, (0, "add", "n", 1))
    undo = await db.undo(111)
    assert (undo.clock.number, len(undo.deltas(NUMBERS))) == (37, 0)
    await commit(db, 112, (0, "add", "n", 1))
    assert await contents(db) == {"n": 2}


async def test_blocks_queued_together_are_undone_one_by_one(db):
    for number, amount in enumerate([1, 10, 100], 1):
        await commit(db, number, (0, "add", "n", amount), wait=False)
    await db.undo(2)
    assert await contents(db) == {"n": 11}


async def test_a_rival_block_is_never_added_on_top(db):
    chain = [(Clock(10, id="A", parent_id="9"), 5), (Clock(10, id="B", parent_id="9"), 7)]
    await commit(db, chain[0][0], (0, "add", "n", 5))
    with pytest.raises(ForkError) as fork:
        await commit(db, chain[1][0], (0, "add", "n", 7))
    assert fork.value.ancestor == 9
    pipeline = Pipeline()
    pipeline.store(name="numbers")(lambda events, out: out.add(0, "n", events))
    result = await pipeline.run(db, chain)
    assert (result.applied, result.skipped, result.undid, await contents(db)) == (1, 1, 1, {"n": 7})


async def test_a_reorg_past_the_history_changes_nothing(open_db):
    async with open_db([NUMBERS], undo_blocks=2) as db:
        for number in range(1, 6):
            await commit(db, number, (0, "add", "n", 1))
        with pytest.raises(HistoryError, match="oldest kept block is 3"):
            await db.undo(1)
        assert (await contents(db), [clock.number for clock in db.history]) == ({"n": 5}, [3, 4, 5])


async def test_a_block_sent_again_counts_once(db):
    await commit(db, 7, (0, "add", "n", 1), wait=False)
    with pytest.raises(DuplicateBlockError):
        await commit(db, 7, (0, "add", "n", 1))
    await db.drain()
    assert await contents(db) == {"n": 1}


async def test_has_at_takes_the_whole_ordinal(db):
    async with db.block(Clock(1)) as block:
        block[NUMBERS].set(2**32 + 5, "k", 1)
        reader = await block.seal(NUMBERS)
        assert [await reader.has_at(at, "k") for at in (5, 2**32 + 4, 2**32 + 5, 2**64 - 1)] == [0, 0, 1, 1]


async def test_writes_out_of_order_make_the_right_candle(open_db):
    policies = {"open": "set_if_not_exists", "low": "min", "high": "max", "close": "set"}
    async with open_db([Store(name, policy) for name, policy in policies.items()]) as db:
        for number, logs in [(1, [(9, 5), (3, 6)]), (2, [(0, 7)])]:
            async with db.block(Clock(number)) as block:
                for name, policy in policies.items():
                    for index, price in logs:
                        getattr(block[name], policy)(index, "k", price)
        assert [await db[name].get("k") for name in policies] == [6, 5, 7, 7]


async def test_big_numbers_stay_exact(open_db):
    async with open_db([NUMBERS, money := Store("money", "add", "bigdecimal")]) as db:
        await commit(db, 1, (0, "add", "n", 2**200), (0, "add", "n", -(2**200 + 5)))
        long = Decimal("1234567890123456789012345678.90")
        amounts = [("a", Decimal("0.1")), ("a", Decimal("0.2")), ("b", long), ("b", 1)]
        await commit(db, 2, *[(0, "add", *pair) for pair in amounts], store=money)
        assert await contents(db) == {"n": -5}
        assert await contents(db, money) == {
            "a": Decimal("0.3"),
            "b": Decimal("1234567890123456789012345679.90"),
        }


async def test_the_size_limit_names_the_culprits_and_the_next_block_works(open_db):
    async with open_db([Store("tight", max_bytes=100)], shards=3) as db:
        writes = [
            (0, "add", f"{segment}:{at}", 1)
            for segment, count in [("p", 2), ("big", 9)]
            for at in range(count)
        ]
        with pytest.raises(
            LimitError, match=r"block 1, store 'tight'.*139 bytes.*'big' \(117 bytes\), 'p' \(22"
        ):
            await commit(db, 1, *writes)
        await commit(db, 1, *writes, (1, "delete_prefix", "big"))
        assert await contents(db) == {"p:0": 1, "p:1": 1}


async def test_empty_values_are_present(open_db):
    values = {"bytes": (b"", b"x"), "bigint": (0, 1), "string": ("", "x"), "record": ({}, [1])}
    async with open_db([Store(kind, "set", kind) for kind in values]) as db:
        for at, (kind, (empty, full)) in enumerate(values.items()):
            await commit(db, 2 * at, (0, "set", "k", empty), store=kind)
            block = await commit(db, 2 * at + 1, (0, "set", "k", full), store=kind)
            assert block.deltas(kind) == [("update", 0, "k", empty, full)]
            await db.undo(2 * at)
            assert (await db[kind].has("k"), await db[kind].get("k", default="absent")) == (True, empty)


async def test_items_are_not_split(open_db):
    async with open_db([Store("lists", "append", "string")]) as db:
        await commit(db, 1, (0, "append", "k", "a;b"), (0, "append", "k", ""))
        assert await db["lists"].get("k") == ["a;b", ""]


async def test_a_value_never_changes_after_it_was_read(open_db):
    async with open_db([Store("lists", "append", "record"), Store("records", "set", "record")]) as db:
        passed = {"a": [1]}
        first = await commit(db, 1, (0, "append", "k", passed))
        await commit(db, 2, (0, "set", "k", passed), store="records")
        items, record = await db["lists"].get("k"), await db["records"].get("k")
        passed["a"].append(2)
        items[0]["a"].append(3)
        record["a"].append(4)
        second = await commit(db, 3, (0, "append", "k", {"b": 1}))
        await db.undo(2)
        await commit(db, 3, (0, "append", "k", {"c": 1}))
        assert items == first.deltas("lists")[0].new_value == [{"a": [1]}]
        assert second.deltas("lists")[0].new_value == [{"a": [1]}, {"b": 1}]
        assert await db["records"].get("k") == {"a": [1]}


async def test_prefixes_are_text_and_windows_are_segments(open_db):
    async with open_db([Store("days", windows=[Window("D", 10)])]) as db:
        await commit(db, Clock(1, 10), *[(0, "set", key, 1) for key in ("D:1", "D:1:x", "D:10")])
        for time, writes, removed in [
            (10, [(0, "delete_prefix", "D:1:")], ["D:1:x"]),
            (10, [(0, "delete_prefix", "D:1")], ["D:1", "D:10", "D:1:x"]),
            (20, [], ["D:1", "D:1:x"]),
        ]:
            block = await commit(db, Clock(2, time), *writes)
            assert [delta.key for delta in block.deltas("days")] == removed
            await db.undo(1)


async def test_a_gap_in_time_leaks_no_window(open_db):
    async with open_db([HOURLY]) as db:
        await commit(db, Clock(1, 3600), (1, "add", "h:1:x", 5))
        assert (await commit(db, Clock(2, 14_400))).deltas(HOURLY) == [("delete", 0, "h:1:x", 5, None)]


async def test_a_consumer_that_missed_a_reorg_gets_the_undo_first(db):
    event = await (await commit(db, Clock(10, id="A"), (0, "add", "n", 5))).committed()
    copy = await contents(db)
    await db.undo(9)
    await commit(db, Clock(10, id="B"), (0, "add", "n", 7))
    await commit(db, Clock(11, parent_id="B"), (0, "add", "m", 1))
    events = db.subscribe(after=event.position)
    missed = [await anext(events) for _ in range(3)]
    assert isinstance(missed[0], Undo)
    for event in missed:
        mirror(copy, event.deltas(NUMBERS))
    assert copy == await contents(db) == {"n": 7, "m": 1}


async def test_an_unseen_parent_is_a_fork(db):
    await commit(db, Clock(10, id="A", parent_id="9"))
    with pytest.raises(ForkError) as fork:
        await commit(db, Clock(12, id="C", parent_id="unseen"))
    assert fork.value.ancestor is None


async def test_a_failed_queued_block_stops_the_writer_but_not_readers(open_db):
    async with open_db([Store("small", "add", "int64")]) as db:
        await commit(db, 6, (0, "add", "n", 2**63 - 1))
        seventh = await commit(db, 7, (0, "add", "n", 1), wait=False)
        with pytest.raises(LimitError):
            await seventh.committed()
        assert await asyncio.create_task(db["small"].get("n")) == 2**63 - 1
        for attempt in (commit(db, 9), db.undo(5), db.drain()):
            with pytest.raises(LimitError, match="block 7, store 'small', key 'n'"):
                await attempt
        await commit(db, 7, (0, "add", "n", -1))
        assert db.head.number == 7


async def test_an_earlier_range_is_not_skipped_in_silence(db):
    pipeline = Pipeline()
    pipeline.store(name="numbers")(lambda out: out.add(0, "n", 1))
    await pipeline.run(db, [(Clock(number), None) for number in range(1000, 1200)])
    with pytest.raises(BlockError, match="first block, 1000"):
        await pipeline.run(db, [(Clock(number), None) for number in range(800)])


async def test_a_sum_over_shards_never_varies(db):
    keys = [f"holder{at}" for at in range(8)]

    async def move():
        for number in range(150):
            moves = [(0, "add", keys[number % 8], -number), (0, "add", keys[(number * 3 + 1) % 8], number)]
            await commit(db, number, *moves, wait=number % 5 == 0)

    moving, sums = asyncio.create_task(move()), set()
    while not moving.done():
        sums.add(sum(await db[NUMBERS].get_many(keys, default=0)))
        sums.add(sum((await contents(db)).values()))
    await moving
    assert sums == {0}
    assert all(shard["keys"] for shard in (await db.stats())["shards"])


async def test_one_key_is_not_a_list_of_keys(db):
    async with db.block(Clock(1)) as block:
        with pytest.raises(WriteError, match="list of keys"):
            block[NUMBERS].add_many(1, "pool:x", 1)
    assert await contents(db) == {}
