"""A queued block's failure belongs to its writer: no other task can take it away."""

import asyncio
from contextlib import suppress

import pytest

import shardstore
from shardstore import Clock, LimitError, Pipeline, Store, UnavailableError
from shardstore._storage.writer import StateWriter
from support.blocks import commit, contents
from support.waiting import turn, until

A = Store("a", "add", "int64")
OVERFLOW = (0, "add_many", ["x", "x"], 2**62)


async def drained_by_another_task(db):
    async def drain():
        with pytest.raises(LimitError, match="block 3"):
            await db.drain()
        await db.drain()

    await asyncio.create_task(drain())


async def has_an_empty_queue(db):
    return not (await db._engine.backend.stats())["queued_blocks"]


async def lose_block_3(db):
    for number in (1, 2):
        await commit(db, number, (0, "add", "k", 1), wait=False)
    await commit(db, 3, OVERFLOW, wait=False)


async def test_no_block_commits_over_the_gap(open_db):
    async with open_db([A]) as db:
        await lose_block_3(db)
        await drained_by_another_task(db)
        for number in (4, 5, 6):
            with pytest.raises(LimitError, match="block 3"):
                await commit(db, number, (0, "add", "k", 1))
        with pytest.raises(LimitError, match="block 3"):
            await db.undo(5)
        with pytest.raises(LimitError, match="block 3"):
            await db.drain()
        assert (db.head.number, await contents(db)) == (2, {"k": 2})
        await commit(db, 4)  # now by its own choice


async def test_closing_tells_a_writer_that_never_heard(open_db):
    with pytest.raises(LimitError, match="block 3"):
        async with open_db([A]) as db:
            await lose_block_3(db)
            await drained_by_another_task(db)


async def test_a_run_hears_of_it_beside_a_task_that_drains(open_db):
    pipeline = Pipeline()
    pipeline.store("add", "int64", name="a")(
        lambda clock, out: out.add_many(0, ["x"] * 2, 2**62 * (clock.number == 3))
    )

    async def source():
        for number in range(1, 11):
            yield Clock(number), []
            with suppress(LimitError):
                await asyncio.create_task(db.drain())

    async with open_db([A]) as db:
        with pytest.raises(LimitError, match="block 3"):
            await pipeline.run(db, source())
        assert db.head.number == 2


async def test_the_lost_block_may_be_given_again_once_anyone_has_drained(open_db):
    async with open_db([A]) as db:
        await lose_block_3(db)
        await drained_by_another_task(db)
        for number in (3, 4):
            await commit(db, number, (0, "add", "k", 1))
        assert await contents(db) == {"k": 4}


@pytest.mark.parametrize("attempt", ["a retry", "an undo"])
async def test_what_another_task_then_tries_takes_nothing_away(open_db, attempt):
    async def meddle():
        with suppress(LimitError):
            await db.drain()
        with suppress(LimitError):
            await (commit(db, 3, OVERFLOW) if attempt == "a retry" else db.undo(2))

    async with open_db([A]) as db:
        await lose_block_3(db)
        await asyncio.create_task(meddle())
        for next_step in (commit(db, 4), db.drain()):
            with pytest.raises(LimitError, match="block 3"):
                await next_step
        assert db.head.number == 2


async def test_no_block_slips_over_the_gap_while_another_task_closes(tmp_path):
    async def write(db):
        await lose_block_3(db)
        submitted.set()
        await closing.wait()
        await commit(db, 4)

    submitted, closing = asyncio.Event(), asyncio.Event()
    with pytest.raises(LimitError):
        async with shardstore.open([A], tmp_path) as db:
            writing = asyncio.create_task(write(db))
            await submitted.wait()
            await until(lambda: has_an_empty_queue(db))
            try:
                await db.drain()
            finally:
                closing.set()
    with pytest.raises((UnavailableError, LimitError)):
        await writing
    assert db.head.number == 2


@pytest.mark.parametrize("block_has_a_task", [False, True])
async def test_a_writer_that_drains_in_a_task_of_its_own_gets_past_the_loss(block_has_a_task):
    wrapped = asyncio.create_task if block_has_a_task else lambda work: work
    async with shardstore.open([A]) as db:
        await wrapped(lose_block_3(db))
        with pytest.raises(LimitError):
            await wrapped(commit(db, 4))
        with pytest.raises(LimitError):
            await asyncio.shield(db.drain())
        await wrapped(commit(db, 5))


async def test_a_drain_under_a_timeout_is_the_writers_own(open_db):
    async with open_db([A]) as db:
        await lose_block_3(db)
        with pytest.raises(LimitError):
            await asyncio.wait_for(db.drain(), 30)
        await commit(db, 4)


async def test_a_supervisor_may_drain_and_start_a_new_writer(open_db):
    async with open_db([A]) as db:
        await asyncio.create_task(lose_block_3(db))
        with pytest.raises(LimitError):
            await db.drain()
        await asyncio.create_task(commit(db, 4))
        assert db.head.number == 4


async def test_a_writer_that_is_cancelled_as_its_block_fails_leaves_the_failure_behind():
    async with shardstore.open([A], placement="processes", shards=1) as db:
        writing = asyncio.create_task(commit(db, 1, OVERFLOW))
        await turn()
        async with asyncio.timeout(30):
            while not await has_an_empty_queue(db):  # at every turn, to come before its waiter wakes
                await turn()
        writing.cancel()
        await asyncio.wait([writing])
        with pytest.raises(LimitError):
            await (db.drain() if writing.cancelled() else writing)


async def test_a_disk_error_is_not_hidden_by_a_later_blocks_failure(tmp_path, monkeypatch):
    def refuse(self, work):
        raise OSError("no space left")

    async with shardstore.open([A], tmp_path) as db:
        monkeypatch.setattr(StateWriter, "write", refuse)
        await lose_block_3(db)
        with pytest.raises(UnavailableError, match="no space left"):
            await db.drain()
