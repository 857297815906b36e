"""The rules of docs/model.md that the state machine does not reach."""

import asyncio
import random

import pytest

import shardstore
from shardstore import (
    BlockError,
    Clock,
    DuplicateBlockError,
    ForkError,
    HistoryError,
    InputError,
    LimitError,
    Store,
    UnavailableError,
    Window,
)
from support.blocks import commit, contents, write
from support.scenario import STORES, random_writes

A, B = Store("a", "add", "int64"), Store("b", "add", "int64")
TOP = 2**63 - 1


@pytest.fixture
async def db(open_db):
    async with open_db([A, B], undo_blocks=3) as db:
        yield db


async def test_sharding_cannot_be_seen(open_db):
    async def observe(db):
        rng, seen = random.Random(1), []
        for number in range(60):
            try:
                async with db.block(Clock(number, number * 2)) as block:
                    for name, writes in random_writes(rng, most=20).items():
                        write(block[name], writes)
                seen.append([list(block.deltas(store)) for store in STORES])
            except LimitError as error:
                seen.append(str(error))
        stats = await db.stats()
        return seen, await db.digest(), stats["keys"], stats["bytes"]

    async with shardstore.open(STORES, shards=1) as plain, open_db(STORES, shards=3) as sharded:
        wanted = await observe(plain)
        assert await observe(sharded) == wanted
        assert {"max_bytes", "int64"} <= {
            word for one in wanted[0] for word in str(one).replace(".", "").split()
        }


async def test_the_first_failure_by_store_and_order_is_reported(db):
    keys = [f"k{at}" for at in range(8)]
    async with db.block(Clock(1)) as block:
        for store in (A, B):
            block[store].add_many(0, keys, TOP)
    with pytest.raises(LimitError, match="store 'a', key 'k6'"):
        async with db.block(Clock(2)) as block:
            block[B].add(0, "k0", 1)
            block[A].add_many(5, keys, 1)
            block[A].add_many(4, ["k6", *keys], 1)
    assert set((await contents(db)).values()) == {TOP}


async def test_a_failed_seal_fails_the_block_even_if_caught(db):
    with pytest.raises(LimitError):
        async with db.block(Clock(1)) as block:
            block[B].add(0, "k", 1)
            await block.seal(B)
            block[A].add_many(0, ["k", "k"], TOP)
            with pytest.raises(LimitError):
                await block.seal(A)
    assert (db.head, await contents(db, B)) == (None, {})
    await commit(db, 1, (0, "add", "k", 2), store=B)
    assert await contents(db, B) == {"k": 2}


async def test_a_block_is_used_only_while_it_is_open(db):
    async with db.block(Clock(1)) as block:
        out = block[A]
        out.add(0, "k", 1)
        reader = await block.seal(A)
        assert await out.get("k") == 1
        for misuse in (lambda: out.add(0, "k", 1), lambda: block.deltas(A)):
            with pytest.raises(BlockError):
                misuse()
        for attempt in (commit(db, 2), db.undo(0), block.committed()):
            with pytest.raises(BlockError):
                await attempt
    for attempt in (
        reader.get_last("k"),
        reader.get_at(0, "k"),
        out.get("k"),
        block.seal(B),
        block.__aenter__(),
    ):
        with pytest.raises(BlockError):
            await attempt
    assert reader.deltas == block.deltas(A) == [("create", 0, "k", None, 1)]


@pytest.mark.parametrize("place", ["tasks", "client"])
@pytest.mark.parametrize(
    ("clock", "error", "ancestor"),
    [
        (Clock(21, parent_id="20"), None, None),
        (Clock(99), None, None),
        (Clock(21, parent_id="16"), ForkError, 16),
        (Clock(21, parent_id="12"), ForkError, 13),
        (Clock(21, parent_id="10"), ForkError, None),
        (Clock(20, id="other", parent_id="18"), ForkError, 18),
        (Clock(20, id="other"), ForkError, None),
        (Clock(17, parent_id="16"), ForkError, 16),
        (Clock(18, id="18"), DuplicateBlockError, None),
        (Clock(18), DuplicateBlockError, None),
        (Clock(11, id="too old to tell"), DuplicateBlockError, None),
        (Clock(9), BlockError, None),
    ],
)
async def test_the_chain_is_checked_on_entering(db, clock, error, ancestor):
    for number in range(10, 21, 2):
        await commit(db, Clock(number, id=str(number), parent_id=str(number - 2)), wait=False)
    if error is None:
        await commit(db, clock)
        assert db.head == clock
        return
    with pytest.raises(error) as raised:
        await db.block(clock).__aenter__()
    assert getattr(raised.value, "ancestor", None) == ancestor


async def test_windows_close_in_declared_order_and_never_reopen(open_db):
    store = Store("w", windows=[Window("z", 10, keep=2), Window("a", 10)])
    keys = ["z:10:b", "z:9", "z:10:a", "z:11", "z:010", "z:x", "z:²", "a:9:", "zz:1"]
    async with open_db([store], shards=3) as db:
        await commit(db, Clock(1, 90), *[(0, "set", key, 1) for key in keys])
        block = await commit(db, Clock(2, 120), (0, "set", "a:3", 1))
        assert [delta.key for delta in block.deltas(store)] == ["z:9", "z:10:a", "z:10:b", "a:9:", "a:3"]
        for clock in (Clock(3), Clock(3, 119)):
            with pytest.raises(BlockError, match="window"):
                await commit(db, clock)
        assert (await commit(db, Clock(3, 120))).deltas(store) == [("delete", 0, "a:3", 1, None)]
        await db.undo(1)
        await commit(db, Clock(2, 95))


async def test_a_long_scan_sees_one_block(open_db):
    keys = sorted(f"s{at % 7}:{at}" for at in range(6000))
    async with open_db([A], undo_blocks=1) as db:
        async with db.block(Clock(0)) as block:
            block[A].add_many(0, keys, 1)
        scans = [db[A].scan(), db[A].scan(reverse=True)]
        firsts = [await anext(scan) for scan in scans]
        for number in range(1, 80):
            await commit(
                db, number, (0, "delete_prefix", f"s{number % 7}:{number}"), (1, "add", f"s3:{number}x", 1)
            )
        seen = [[first] + [entry async for entry in scan] for first, scan in zip(firsts, scans, strict=True)]
    assert seen[0] == seen[1][::-1] == [(key, 1) for key in keys]


async def test_a_view_of_an_old_block_with_many_writes_since(open_db):
    async with open_db([A]) as db:
        await commit(db, 0, (0, "add", "k:5", 1), (0, "add", "z", 2))
        for number in range(1, 5):
            async with db.block(Clock(number)) as block:
                block[A].add_many(0, [f"k:{at}" for at in range(10_000)], 1)
        for reverse in (False, True):
            async with db.view(0) as view:
                assert sorted([entry async for entry in view[A].scan(reverse=reverse)]) == [
                    ("k:5", 1),
                    ("z", 2),
                ]
        with pytest.raises(HistoryError, match="closed"):
            await view[A].get("z")
        with pytest.raises(HistoryError, match="not among the kept"):
            await db.view(9).__aenter__()


async def test_large_reads_are_whole(open_db):
    async with open_db([Store("blobs", "set", "bytes")]) as db:
        values = {f"k{at}": bytes([at]) * (3 << 20) for at in range(4)}
        await commit(db, 1, *[(0, "set", *pair) for pair in values.items()])
        keys = [*values, *(f"{at:0200}" for at in range(5000)), "x" * 2_000_000, "k0"]
        assert await db["blobs"].get_many(keys) == [values.get(key) for key in keys]
        assert await contents(db) == values


async def test_subscribers_get_every_event_until_the_close(open_db):
    async def collect(events):
        return [(event.clock.number, event.position) async for event in events]

    async with open_db([A, B], undo_blocks=4) as db:
        collecting = asyncio.create_task(collect(db.subscribe([B])))
        last = db.subscribe(["b"])
        event = await (await commit(db, 0)).committed()
        with pytest.raises(InputError, match="leaves out"):
            (await anext(last)).deltas(A)
        for number in range(1, 40):
            await commit(db, number, (0, "add", "k", 1), wait=False)
        await db.drain()
    numbers, positions = zip(*await collecting, strict=True)
    assert (numbers, len(set(positions)), positions[0]) == (tuple(range(40)), 40, event.position)


async def test_a_subscriber_that_falls_behind_starts_over(db):
    stalled = db.subscribe()
    async with shardstore.open([A, B]) as other, other.view() as foreign:
        for position in (foreign.position, "nonsense", "x-1"):
            with pytest.raises(HistoryError):
                await anext(db.subscribe(after=position))
    for number in range(150):
        await commit(db, number, (0, "add", "k", 1), wait=False)
    await db.drain()
    with pytest.raises(HistoryError, match="view"):
        async for _ in stalled:
            pass
    async with db.view(147) as view:
        events = db.subscribe(after=view.position)
    assert [(await anext(events)).clock.number for _ in range(2)] == [148, 149]
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(events), 0.01)
    await commit(db, 150)
    assert (await anext(events)).clock.number == 150


async def test_a_cancelled_commit_is_whole_or_absent(db):
    async def both(number):
        async with db.block(Clock(number)) as block:
            block[A].add_many(0, ["x", "y", "z"], 1)
            await block.seal(A)
            block[B].add(0, "x", 1)

    for turns in range(25):
        task = asyncio.create_task(both(db.head.number + 1 if db.head else 1))
        for _ in range(turns):  # the cancellation's moment, later each time
            await asyncio.sleep(0 if turns < 12 else 0.001)
        task.cancel()
        await asyncio.wait([task])
        await db.drain()
        applied = db.head.number if db.head else None
        assert [*await db[A].get_many(["x", "y", "z"]), await db[B].get("x")] == [applied] * 4


async def test_closing_waits_for_queued_blocks_and_reports_their_failure(open_db):
    with pytest.raises(LimitError, match="block 2"):
        async with open_db([A]) as db:
            first = await commit(db, 1, (0, "add", "k", TOP), wait=False)
            await commit(db, 2, (0, "add", "k", 1), wait=False)
    assert first.deltas(A) == [("create", 0, "k", None, TOP)]
    for attempt in (db[A].get("k"), commit(db, 3), db.stats(), db.digest(), contents(db), db.undo(0)):
        with pytest.raises(UnavailableError):
            await attempt


async def test_a_polling_reader_lets_others_run(db):
    writing = asyncio.create_task(commit(db, 1, (0, "add", "k", 1)))
    for _ in range(1_000_000):
        if await db[A].get("k"):
            break
    else:
        pytest.fail("the writer never ran")
    await writing
