"""What overlapping, cancelled and closing callers see, wherever the database runs."""

import asyncio
import time
from contextlib import suppress

import pytest

import shardstore
from shardstore import Clock, Commit, LimitError, Pipeline, Store, Undo, Window
from shardstore._core.blocks import queue
from support.blocks import commit, contents
from support.nodes import node_here
from support.waiting import turn

A, B = Store("a", "add", "int64"), Store("b", "add", "int64")


async def test_a_subscriber_gets_every_event_from_before_the_close(open_db):
    async with open_db([A]) as db:
        events = db.subscribe()
        for number in range(100):
            await commit(db, number, (0, "add", "k", 1), wait=False)
    assert [event.clock.number async for event in events] == list(range(100))


async def test_a_block_does_not_overtake_an_earlier_undo(tmp_path, monkeypatch):
    monkeypatch.setattr(queue, "QUEUED_BLOCKS_MAX", 2)
    async with shardstore.open([A], tmp_path) as db:
        events = db.subscribe()
        for number in (1, 2):
            await commit(db, number, (0, "add", "k", 1), wait=False)
        undoing = asyncio.create_task(db.undo(1))  # it starts once block 3 waits for room
        for number in (3, 4):
            await commit(db, number, (0, "add", "k", 1), wait=False)
        await undoing
    assert [(type(event), event.clock.number) async for event in events][2:] == [
        (Commit, 3),
        (Undo, 1),
        (Commit, 4),
    ]


async def test_a_reader_of_a_failed_block_raises_its_error(open_db):
    async with open_db([A, B]) as db:
        outcomes = []
        with pytest.raises(LimitError):
            async with db.block(Clock(1)) as block:
                block[A].add(1, "k", 5)
                block[B].add_many(1, ["x", "x"], 2**62)
                reader = await block.seal(A)
                outcomes.append(await reader.get_last("k"))
                with pytest.raises(LimitError):
                    await block.seal(B)
                outcomes += await asyncio.gather(reader.get_last("k"), return_exceptions=True)
        assert outcomes[0] == 5
        assert isinstance(outcomes[1], LimitError)


async def test_a_run_reports_a_failed_block_while_its_source_is_quiet(open_db):
    pipeline = Pipeline()
    pipeline.store("add", "int64", name="a")(lambda out: out.add_many(0, ["x", "x"], 2**62))

    async def source():
        yield Clock(1), []
        await asyncio.Event().wait()

    async with open_db([A]) as db, asyncio.timeout(20):
        with pytest.raises(LimitError):
            await pipeline.run(db, source())


async def test_a_view_does_not_see_a_later_key_whose_deletion_failed(open_db):
    async with open_db([A]) as db, db.view() as view:
        await commit(db, 1, (0, "add", "k", 1))
        with suppress(ZeroDivisionError):
            async with db.block(Clock(2)) as block:
                block[A].delete(0, "k")
                await block.seal(A)
                assert await view[A].get("k") is None
                raise ZeroDivisionError
        assert await contents(db) == {"k": 1}
        assert (await view[A].get("k"), await contents(view, A)) == (None, {})


async def test_a_view_keeps_nothing_of_keys_that_came_and_went():
    store = Store("s", windows=[Window("H", 1)])
    async with shardstore.open([store], shards=1) as db, db.view() as view:
        for number in range(200):
            await commit(db, Clock(number, number), (1, "add", f"H:{number}", 1))
        assert await contents(view, store) == {}
        (pasts,) = db._engine.backend.shards.group.pins.values()
        assert len(pasts[0].overlay) == 1


async def test_a_busy_clients_subscription_starts_at_the_call():
    async with (
        node_here([A]) as address,
        shardstore.connect(address) as db,
        shardstore.connect(address) as busy,
    ):
        await commit(db, 1, (0, "add_many", [f"k:{at}" for at in range(20_000)], 1))
        reads = asyncio.gather(*[busy.digest() for _ in range(20)])
        await turn()
        assert len(busy._engine.backend._channel._repliers) > 1  # they are on their way
        events = busy.subscribe()
        await commit(db, 2)
        await reads
        await commit(db, 3)
        assert (await anext(events)).clock.number == 2


async def test_a_cancelled_view_leaves_no_handle_on_the_node():
    async with node_here([A], "[limits]\nhandles = 2") as address, shardstore.connect(address) as db:
        for turns in range(40):
            opening = asyncio.create_task(db.view().__aenter__())
            for _ in range(turns // 4):
                await turn()
                time.sleep(0.0005)  # so that the reply and the cancellation can meet in one turn
            opening.cancel()
            await asyncio.wait([opening])
            if not opening.cancelled():
                opening.result()._close()
            await db.stats()
        async with db.view() as first, db.view() as second:
            assert first.position == second.position


async def test_an_abandoned_oversized_seal_does_not_fail_the_next_block():
    blobs = Store("blobs", "set", "bytes")
    async with (
        node_here([blobs], "[limits]\nframe_bytes = 1048576") as address,
        shardstore.connect(address) as db,
    ):
        with pytest.raises(TimeoutError):
            async with db.block(Clock(1)) as block, asyncio.timeout(0):
                block[blobs].set(0, "k", bytes(2 << 20))
                await block.seal(blobs)
        await commit(db, 2, (0, "set", "k", b"x"))
        assert await contents(db) == {"k": b"x"}
