"""`follow` against a real node: catching up, reorgs and restarts."""

import asyncio
import random
from contextlib import aclosing, asynccontextmanager, suppress
from itertools import pairwise

import pytest

import shardstore
from shardstore import Clock, Pipeline, evm
from shardstore.errors import HistoryError, InputError, UnavailableError
from support.anvil import TRANSFER_TOPIC, Transfer, anvil
from support.rpc_proxy import Reply, method_of, range_width, rpc_proxy
from support.waiting import until

TOKEN, OTHER, ALICE, BOB = ("0x" + pair * 20 for pair in ("11", "22", "aa", "bb"))

pipeline = Pipeline()


@pipeline.store("append", "bigint")
def amounts(events, out):
    for transfer in evm.erc20_transfers(events):
        out.append(transfer.ordinal, "all", transfer.amount)


@pytest.fixture
def chain():
    with anvil() as started:
        yield started


def pay(*values, token=TOKEN):
    return [Transfer(token, ALICE, BOB, value) for value in values]


def follow(url, **options):
    return evm.follow(url, **{"poll_seconds": 0.005} | options)


async def collect(url, **options):
    return [block async for block in follow(url, **options)]


async def state(db):
    return list(await db["amounts"].get("all", default=[]))


async def index(db, chain, url=None, **options):
    """Follows to the present head, and checks the state against the node's own logs."""
    options = {"history": db.history, "last_block": chain.head} | options
    run = await pipeline.run(db, follow(url or chain.url, **options))
    assert db.head.id == chain.hash_of(chain.head)
    assert await state(db) == [one.amount for one in chain.transfers() if one.token == TOKEN]
    return run


@asynccontextmanager
async def running(db, chain, **options):
    task = asyncio.create_task(pipeline.run(db, follow(chain.url, history=db.history, **options)))

    async def caught_up():
        head = chain.hash_of(chain.head)
        await until(lambda: (db.head and db.head.id == head) or task.done())
        assert not task.done(), task.result()

    try:
        yield caught_up
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        await db.drain()


async def test_blocks_are_linked_timed_and_whole(chain):
    chain.mine([], [], pay(1, 2), [], pay(3))
    chain.mine_empty(200)
    head = chain.mine(pay(4), [])
    blocks = await collect(chain.url, first_block=1, last_block=head)
    clocks = [clock for clock, _ in blocks]
    assert [(clock.number, [log.ordinal for log in logs]) for clock, logs in blocks if logs] == [
        (3, [1, 2]),
        (5, [1]),
        (206, [1]),
    ]
    assert all((c.id, c.timestamp) == (chain.hash_of(c.number), chain.time_of(c.number)) for c in clocks)
    assert all(child.parent_id == parent.id for parent, child in pairwise(clocks))
    assert (clocks[0].number, clocks[0].parent_id) == (1, chain.hash_of(0))
    assert [clock.number for clock in clocks[-64:]] == list(range(head - 63, head + 1))
    assert len(clocks) < 90
    raw = chain.logs()[1]
    topics = tuple(raw["topics"])
    assert blocks[1][1][1] == evm.Log(2, TOKEN, topics, (2).to_bytes(32), 1, 1, raw["transactionHash"])


@pytest.mark.parametrize("depth", [0, 70])
async def test_filters(chain, depth):
    last = chain.mine([*pay(1), *pay(2, token=OTHER), Transfer(TOKEN, BOB, ALICE, 3)])
    chain.mine(*[[]] * depth)
    for options, wanted in [
        ({"address": TOKEN}, [1, 3]),
        ({"address": {TOKEN, OTHER}, "topics": [TRANSFER_TOPIC, None, BOB, None]}, [1, 2]),
        ({"topics": [None, [BOB, OTHER]]}, [3]),
        ({"topics": ["0x" + "00" * 32]}, []),
    ]:
        blocks = await collect(chain.url, last_block=last, **options)
        assert [one.amount for _, logs in blocks for one in evm.erc20_transfers(logs)] == wanted


async def test_confirmations_hold_blocks_back(chain):
    chain.mine(pay(1), pay(2), pay(3))
    async with aclosing(follow(chain.url, first_block=1, confirmations=2)) as source:
        assert (await anext(source))[0].number == 1
        waiting = asyncio.ensure_future(anext(source))
        assert not (await asyncio.wait([waiting], timeout=0.05))[0]
        chain.reorg(2, pay(7), [], [])
        _, logs = await waiting
        assert evm.erc20_transfers(logs)[0].amount == 7


@pytest.mark.parametrize("seed", range(2))
async def test_reorgs_and_restarts_end_as_a_fresh_run_does(chain, tmp_path, seed):
    chance = random.Random(seed)

    def blocks(count):
        return [
            pay(*chance.sample(range(10**6), chance.randrange(3)), token=chance.choice((TOKEN, OTHER)))
            for _ in range(count)
        ]

    def change():
        depth = min(chance.randint(1, 10), chain.head)
        chain.reorg(depth, *blocks(chance.randint(1, 12)))

    chain.mine(*blocks(12))
    for _ in range(3):
        async with shardstore.open(pipeline.stores, path=tmp_path / "state") as db:
            async with running(db, chain, address=TOKEN) as caught_up:
                for _ in range(3):
                    await caught_up()
                    assert await state(db) == [one.amount for one in chain.transfers() if one.token == TOKEN]
                    await asyncio.to_thread(change)
                await caught_up()
            digest = await db.digest()
        async with shardstore.open(pipeline.stores) as fresh:
            await index(fresh, chain, address=TOKEN)
            assert await fresh.digest() == digest
        change()


async def test_a_shorter_branch_without_logs_undoes_the_longer(chain, caplog):
    chain.mine(pay(1), pay(2), pay(3), pay(4))
    async with shardstore.open(pipeline.stores) as db, running(db, chain) as caught_up:
        await caught_up()
        chain.roll_back(3)
        await until(lambda: "the node is behind" in caplog.text)
        chain.mine([])
        await caught_up()
        assert (db.head.number, await state(db)) == (2, [1])


async def test_a_reorg_into_skipped_blocks(chain):
    chain.mine(pay(1), [], [], [], pay(2))
    chain.mine_empty(80)
    async with shardstore.open(pipeline.stores) as db:
        await index(db, chain)
        assert [clock.number for clock in db.history[:3]] == [0, 1, 5]
        chain.reorg(83, pay(3))
        chain.mine_empty(100)
        await index(db, chain)
        assert await state(db) == [1, 3]


@pytest.mark.parametrize("depth", [2, 4])
async def test_the_very_first_block_is_orphaned(chain, depth):
    chain.mine([], [], [], pay(1))
    async with shardstore.open(pipeline.stores) as db:
        await index(db, chain, first_block=3)
        for value in (2, 3):
            chain.reorg(depth, *[[]] * (depth - 2), pay(value), [])
            assert (await index(db, chain, first_block=3)).undid == 2


async def test_a_reorg_deeper_than_the_history_changes_nothing(chain):
    chain.mine(*map(pay, range(8)))
    async with shardstore.open(pipeline.stores, undo_blocks=2) as db:
        await index(db, chain)
        chain.reorg(2, pay(8), pay(9))
        await index(db, chain)
        before = db.head, await state(db)
        for depth in (3, 6):
            chain.reorg(depth, *[pay(10)] * depth)
            with pytest.raises(HistoryError):
                await index(db, chain)
            assert (db.head, await state(db)) == before


async def test_the_history_of_another_chain(chain):
    chain.mine([], [])
    history = [
        Clock(0, 0, "0x" + "01" * 32, "0x" + "00" * 32),
        Clock(1, 12, "0x" + "02" * 32, "0x" + "01" * 32),
    ]
    with pytest.raises(HistoryError, match=r"0 to 1.*another chain"):
        await collect(chain.url, history=history)


async def test_resuming_after_files_without_hashes(chain):
    chain.mine(pay(1), pay(2), pay(3), pay(4))
    blocks = await collect(chain.url, history=[Clock(2)], last_block=4)
    assert [(clock.number, clock.parent_id) for clock, _ in blocks] == [(3, None), (4, chain.hash_of(3))]


@pytest.mark.parametrize("first_block", [15, "latest"])
async def test_a_state_resumes_whatever_the_first_block(chain, first_block):
    chain.mine(*map(pay, range(5)))
    async with shardstore.open(pipeline.stores) as db:
        await index(db, chain)
        chain.mine(*map(pay, range(5, 20)))
        await index(db, chain, first_block=first_block)
        assert await state(db) == list(range(20))


@pytest.mark.parametrize(("confirmations", "first"), [(0, 70), (3, 67), ("safe", 38), ("finalized", 6)])
async def test_a_new_state_can_start_at_the_latest_block_that_is_confirmed(chain, confirmations, first):
    chain.mine_empty(70)
    async with aclosing(follow(chain.url, first_block="latest", confirmations=confirmations)) as source:
        assert (await anext(source))[0].number == first
        waiting = asyncio.ensure_future(anext(source))
        assert not (await asyncio.wait([waiting], timeout=0.05))[0]
        chain.mine([])
        assert (await waiting)[0].number == first + 1


async def test_a_run_that_cannot_mend_the_state_does_not_end_in_silence(chain):
    chain.mine(pay(1), pay(2), pay(3))
    history = [clock for clock, _ in await collect(chain.url, last_block=3)]
    assert await collect(chain.url, history=history, last_block=2) == []
    chain.roll_back(2)
    with pytest.raises(UnavailableError, match="rolled back, undo the database to 1"):
        await collect(chain.url, history=history, last_block=1, retries=1)
    chain.mine([])
    with pytest.raises(InputError, match="from 2 on were orphaned"):
        await collect(chain.url, history=history, last_block=1)


@pytest.mark.parametrize("requests_before", [3, 7, 14])
async def test_a_reorg_between_any_two_requests_of_a_catch_up(chain, requests_before):
    chain.mine(*map(pay, range(20)))
    chain.mine_empty(70)

    def reorg_once(request):
        if len(proxy.requests) >= requests_before and proxy.rules:
            proxy.rules.clear()
            chain.reorg(88, *map(pay, range(100, 118)))
            chain.mine_empty(70)

    with rpc_proxy(chain.url, reorg_once) as proxy:
        async with shardstore.open(pipeline.stores) as db:
            await index(db, chain, proxy.url, concurrency=2)
            assert await state(db) == [0, 1, *range(100, 118)]


async def test_a_range_that_a_reorg_overtakes_is_fetched_again(chain):
    chain.mine([], [], pay(1))
    chain.mine_empty(80)

    def answer_then_reorg(request):
        if range_width(request):
            proxy.rules.clear()
            stale = proxy.forward(request)
            chain.reorg(82, pay(2))
            chain.mine_empty(81)
            return Reply(stale)

    with rpc_proxy(chain.url, answer_then_reorg) as proxy:
        blocks = await collect(proxy.url, last_block=10)
    assert [one.amount for _, logs in blocks for one in evm.erc20_transfers(logs)] == [2]


async def test_the_head_is_followed_by_block_hash(chain):
    chain.mine(pay(1), pay(2))
    with rpc_proxy(chain.url) as proxy:
        await collect(proxy.url, first_block=1, last_block=2)
    asked = [request["params"][0] for request in proxy.requests if method_of(request) == "eth_getLogs"]
    assert sorted(one["blockHash"] for one in asked) == sorted([chain.hash_of(1), chain.hash_of(2)])
