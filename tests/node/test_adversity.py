"""Kills, cuts and rivals, with real processes and sockets."""

import asyncio
import os
import signal

import pytest

import shardstore
from shardstore import (
    BlockError,
    Clock,
    DuplicateBlockError,
    HistoryError,
    LimitError,
    StateError,
    UnavailableError,
)
from support import counting
from support.blocks import commit
from support.commands import is_gone
from support.nodes import node_process
from support.waiting import until, wait_until
from support.wire import cutting_proxy, frame, raw_client, until_it_has_no_writer


@pytest.fixture
def node(tmp_path):
    with node_process(tmp_path, counting.STORES) as node:
        yield node


async def write_until_stopped(node, disturb):
    acknowledged = []

    def note(number):
        acknowledged.append(number)
        if len(acknowledged) == 10:
            asyncio.get_running_loop().call_later(0.003, disturb)  # in the midst of later blocks

    with pytest.raises(UnavailableError):
        async with shardstore.connect(node.address) as db:
            await counting.count_on(db, 50_000, note)
    return acknowledged[-1]


async def head_of(node):
    async with shardstore.connect(node.address) as db:
        return await counting.checked_head(db)


async def test_the_node_recovers_from_a_killed_shard(node):
    for recoveries in (1, 2):
        shards = node.shards()
        acknowledged = await write_until_stopped(node, shards[recoveries % 2].kill)
        wait_until(lambda count=recoveries: len(node.logged("recovered")) == count)
        assert await head_of(node) >= acknowledged
        assert all(map(is_gone, shards))
    first, second = node.logged("recovering from disk")
    assert "died" in first["reason"]
    assert second["retry_seconds"] == 2 * first["retry_seconds"]


async def test_a_killed_node_loses_nothing_and_leaves_no_process(node):
    for _ in range(2):
        acknowledged = await write_until_stopped(node, node.kill)
        node.start()
        assert await head_of(node) >= acknowledged


async def test_sigterm_answers_every_block_that_it_commits(node):
    shards = node.shards()
    with pytest.raises(UnavailableError, match="stopping"):
        async with shardstore.connect(node.address) as db:
            for number in range(1, 50_000):
                await counting.commit_next(db, number, wait=False)
                if number == 200:
                    for process in [node.process, *shards]:  # as a service manager does
                        process.send_signal(signal.SIGTERM)
    assert node.process.wait(30) == 0
    assert all(map(is_gone, shards))
    node.start()
    assert await head_of(node) == db.head.number > 100


@pytest.mark.parametrize(
    ("delivered", "head"), [(0, 1), (200, 1), (None, 2)], ids=["before", "within", "after"]
)
async def test_a_cut_around_a_commit_doubles_nothing(node, delivered, head):
    async with shardstore.connect(node.address) as db:
        await counting.commit_next(db, 1, wait=True)
    async with cutting_proxy(node.address, delivered) as address:
        with pytest.raises(UnavailableError, match="lost"):
            async with shardstore.connect(address) as db:
                await counting.commit_next(db, 2, wait=True)
    await until_it_has_no_writer(node.address)
    async with shardstore.connect(node.address) as db:
        assert db.head.number == head
        try:
            await counting.commit_next(db, 2, wait=True)
        except DuplicateBlockError:
            assert head == 2
        assert await counting.checked_head(db) == 2


async def test_there_is_one_writer_until_it_disconnects(node):
    async with shardstore.connect(node.address) as second:
        with pytest.raises(UnavailableError):
            async with shardstore.connect(node.address) as first:
                await counting.commit_next(first, 1, wait=True)
                async with first.block(Clock(2)) as block:
                    block["counts"].add(0, "total", 100)
                    await block.seal("counts")
                    for attempt in (commit(second, 2), second.undo(0)):
                        with pytest.raises(StateError, match=r"written by the client at 127\.0\.0\.1"):
                            await attempt
                    assert (await second["counts"].get("total"), second.head.number) == (1, 1)
                    first._engine.backend._channel.transport.abort()
        await until_it_has_no_writer(node.address)
        await counting.commit_next(second, 2, wait=True)
        assert await counting.checked_head(second) == 2


async def test_an_idle_client_hears_of_the_head(node):
    async with shardstore.connect(node.address) as idle, shardstore.connect(node.address) as db:
        await counting.count_on(db, 200, lambda number: None)
        await db.undo(150)
        await counting.commit_next(db, 151, wait=True)
        await until(lambda: idle.history == db.history)
        assert idle.cursor == "151"


async def test_stalled_clients_cost_the_others_nothing(tmp_path):
    with node_process(tmp_path, counting.STORES, undo_blocks=4) as node:
        async with (
            shardstore.connect(node.address) as stalled,
            raw_client(node.address, "hello") as deaf,
            raw_client(node.address) as silent,
            shardstore.connect(node.address) as db,
        ):
            events = stalled.subscribe()
            await commit(db, 0, (0, "set", "big", os.urandom(1 << 20)), store="last")
            deaf.writer.write(frame([2, "get", 0, 1, ["big"]]) * 2000)
            silent.writer.write(b"\0\0")
            await counting.count_on(db, 400, lambda number: None)
            assert await counting.checked_head(db) == 400
            assert node.resident_bytes() < 400 << 20  # the replies would take 2 GiB
            with pytest.raises(HistoryError):
                async for _ in events:
                    pass


async def test_each_limit_is_enforced_and_named(tmp_path):
    limits = (
        "[limits]\nconnections = 2\nhandles = 2\nidle_seconds = 0.4\nframe_bytes = 1048576\nqueued_bytes = 1"
    )
    with node_process(tmp_path, counting.STORES, limits) as node:
        async with shardstore.connect(node.address) as db, shardstore.connect(node.address) as other:
            with pytest.raises(UnavailableError, match=r"limits\.connections"):
                await head_of(node)
            await counting.commit_next(db, 1, wait=False)
            with pytest.raises(LimitError, match=r"block 2.*limits\.frame_bytes"):
                await commit(db, 2, (0, "set", "big", bytes(2 << 20)), store="last")
            async with other.view() as view, other.view():
                with pytest.raises(LimitError, match=r"limits\.handles"):
                    await other.view().__aenter__()
                with pytest.raises(BlockError, match=r"limits\.idle_seconds"):
                    async with db.block(Clock(2)) as block:
                        block["counts"].add(0, "total", 100)
                        await block.seal("counts")
                        await asyncio.sleep(1)  # the idleness that is tested
                with pytest.raises(HistoryError, match=r"limits\.idle_seconds"):
                    await view["counts"].get("total")
            for _ in range(10):  # those that are dropped give their place back
                other.subscribe()
                await other.stats()  # by whose reply the client has ended the subscription
            await counting.count_on(db, 19, lambda number: None)
            assert await counting.checked_head(other) == 20
