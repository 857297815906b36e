"""Handlers that take `chain`. The mock node answers a call with the address plus the number of the block."""

import asyncio
import logging
import os
import random
import time

import pytest

import shardstore
from shardstore import Clock, HistoryError, InputError, Pipeline, UnavailableError
from shardstore._pipeline import overlap
from support import chain_handlers
from support.chain_handlers import VALUE
from support.eager import make_eager
from support.mock_chain import Emitted, MockChain, address
from support.mock_node import MockNode, RpcError, collect, follow, warnings_in
from support.rpc_proxy import Reply
from support.waiting import until, until_idle


def emitted(*contracts):
    return [Emitted(address(one), (), one) for one in contracts]


def chain_of(length):
    return MockChain().mine(*(emitted(1000 * number) for number in range(1, length + 1)))


def expected(chain):
    return {
        f"{block.number}:{log['address']}": int(log["address"], 16) + block.number
        for block in chain.blocks
        for log in block.logs
    }


def eth_calls(node):
    return [call for call in node.calls if call["method"] == "eth_call"]


def asking(ask, *, in_turn=False):
    """A pipeline that stores what `ask(chain, address)` gives for each log."""
    pipeline = Pipeline()

    async def ahead(events, chain):
        return [(log.address, await ask(chain, log.address)) for log in events]

    async def after_a_store(events, chain, blocks):
        return await ahead(events, chain)

    pipeline.map(after_a_store if in_turn else ahead, name="answers")

    @pipeline.store("add", "int64")
    def blocks(out):
        out.add(0, "count", 1)

    @pipeline.store("add", "bigint")
    def values(clock, answers, out):
        for contract, value in answers:
            out.add(0, f"{clock.number}:{contract}", value)

    return pipeline


async def value_of(chain, contract):
    return await chain.call(contract, VALUE, default=-1)


async def stored(db):
    return {key: value async for key, value in db["values"].scan()}


@pytest.mark.parametrize("in_turn", [False, True])
@pytest.mark.parametrize("own_rpc", [False, True])
async def test_each_block_is_asked_about_at_the_sources_node_or_the_runs(in_turn, own_rpc):
    pipeline, chain = asking(value_of, in_turn=in_turn), chain_of(20)
    async with MockNode(chain) as node, MockNode(chain) as other, shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, follow(node, last_block=20), rpc=other.url if own_rpc else None)
        assert await stored(db) == expected(chain)
    assert (len(eth_calls(node)), len(eth_calls(other))) == ((0, 20) if own_rpc else (20, 0))


async def test_without_a_node_no_block_is_drawn():
    pipeline, source = asking(value_of), iter([(Clock(1), [])])
    async with shardstore.open(pipeline.stores) as db:
        with pytest.raises(InputError, match="rpc=URL"):
            await pipeline.run(db, source)
        with pytest.raises(InputError, match="http://HOST") as raised:
            await pipeline.run(db, source, rpc="wss://127.0.0.1/hunter2")
    assert "hunter2" not in str(raised.value)
    assert next(source)


async def test_a_module_named_chain_and_a_default_keep_their_meaning():
    named, defaulted = Pipeline(), Pipeline()
    named.map(lambda clock: clock.number, name="chain")

    async def awaited(chain, out):
        out.add(0, "k", chain)

    async def with_default(out, chain=7):
        out.add(0, "k", chain)

    named.store("add", name="a")(awaited)
    named.store("add", name="b")(lambda out, chain=7: out.add(0, "k", chain))
    defaulted.store("add", name="a")(with_default)
    defaulted.store("add", name="b")(lambda out, chain=7: out.add(0, "k", chain))
    for pipeline, value in [(named, 5), (defaulted, 7)]:
        async with shardstore.open(pipeline.stores) as db:
            await pipeline.run(db, [(Clock(5), [])])
            assert [await db[name].get("k") for name in "ab"] == [value, value]


async def test_a_default_stays_beside_a_handler_that_takes_the_chain():
    pipeline = asking(value_of)

    @pipeline.store("set", "string")
    async def network(*, out, chain="mainnet"):
        out.set(0, "name", chain)

    async with MockNode(chain_of(1)) as node, shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, follow(node, last_block=1))
        assert await db["network"].get("name") == "mainnet"


async def test_a_def_handler_cannot_take_the_chain():
    pipeline = Pipeline()
    pipeline.store("add", name="s")(lambda chain, out: None)
    async with shardstore.open(pipeline.stores) as db:
        with pytest.raises(InputError, match=r"'s'.*Make it an `async def`"):
            await pipeline.run(db, [])


async def test_calls_of_many_blocks_overlap_and_equal_ones_are_sent_once():
    async def in_three_steps(chain, contract):
        return [await value_of(chain, one) for one in (address(1), address(2), contract)][-1]

    pipeline, chain = asking(in_three_steps), chain_of(200)

    @pipeline.store("set", "bigint")
    async def again(chain, out):
        out.set(0, "k", await value_of(chain, address(1)))

    async with MockNode(chain) as node, shardstore.open(pipeline.stores) as db:
        blocks = (await collect(node))[1:]
        node.requests.clear()
        await pipeline.run(db, blocks, rpc=node.url)
        assert await stored(db) == expected(chain)
    assert len(eth_calls(node)) == 600
    assert len(node.requests) <= 15


@pytest.mark.parametrize(("events", "most"), [(0, overlap.BLOCKS_AHEAD_MAX), (4096, 8)])
async def test_the_look_ahead_is_bounded_and_cancelling_leaves_no_task(events, most):
    pipeline, started = Pipeline(), []
    pipeline.store("add", name="s")(lambda stuck: None)

    @pipeline.map
    async def stuck(clock, chain):
        started.append(clock)
        await asyncio.Event().wait()

    source = ((Clock(number), [()] * events) for number in range(5000))
    async with MockNode(MockChain()) as node, shardstore.open(pipeline.stores) as db:
        before = asyncio.all_tasks()
        run = asyncio.create_task(pipeline.run(db, source, rpc=node.url))
        await until(lambda: len(started) >= most or run.done())
        await until_idle()
        run.cancel()
        await asyncio.wait([run])
        assert asyncio.all_tasks() == before
    assert len(started) == most


@pytest.mark.parametrize("failing", ["map", "store", "source"])
async def test_errors_come_in_block_order(failing):
    pipeline = Pipeline()

    @pipeline.map
    async def slow(clock, chain):
        await asyncio.sleep(0.02 if clock.number < 6 else 0)  # so that later blocks fail first
        if clock.number > 5 or (clock.number == 5 and failing == "map"):
            raise KeyError(clock.number)

    @pipeline.store("add")
    def counts(clock, slow, out):
        if clock.number == 5:
            raise KeyError(5)

    def source():
        yield from ((Clock(number), []) for number in range(1, 5 if failing == "source" else 9))
        raise KeyError(5 if failing == "source" else 9)

    async with MockNode(MockChain()) as node, shardstore.open(pipeline.stores) as db:
        with pytest.raises(KeyError, match="5") as raised:
            await pipeline.run(db, source(), rpc=node.url)
        assert db.head.number == 4
    notes = {"map": ["In module 'slow', at block 5."], "store": ["In module 'counts', at block 5."]}
    assert getattr(raised.value, "__notes__", None) == notes.get(failing)


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_live_block_does_not_wait_for_the_next(is_async):
    pipeline, heads = asking(value_of), []

    async def awaiting():
        for block in blocks:
            yield block
            await until(lambda block=block: db.head == block[0])
            heads.append(db.head.number)

    def blocking():
        for block in blocks:
            time.sleep(0.11)  # long enough for the run to take the source for a live one
            yield block
            heads.append(db.head.number)

    async with MockNode(chain_of(2)) as node, shardstore.open(pipeline.stores) as db, asyncio.timeout(30):
        blocks = await collect(node)
        await pipeline.run(db, awaiting() if is_async else blocking(), rpc=node.url)
    assert heads == [0, 1, 2]


async def test_a_source_may_reuse_its_objects():
    pipeline, events = Pipeline(), {"numbers": []}

    @pipeline.map
    async def first(events, chain):
        return events["numbers"][0]

    pipeline.store("add", name="sums")(
        lambda first, events, out: out.add(0, "k", first + events["numbers"][0])
    )

    def source():
        for number in range(10):
            events["numbers"][:] = [number]
            yield Clock(number), events

    async with MockNode(MockChain()) as node, shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, source(), rpc=node.url)
        assert await db["sums"].get("k") == 90


async def test_blocks_that_are_skipped_make_no_calls():
    pipeline, chain = asking(value_of), chain_of(30)
    async with MockNode(chain) as node, shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, (await collect(node))[:21], rpc=node.url)
        chain.reorg(12, *[emitted(7)] * 12)
        blocks = await collect(node)
        node.requests.clear()
        result = await pipeline.run(db, blocks, rpc=node.url)
        assert await stored(db) == expected(chain)
    assert (result.skipped, result.undid, len(eth_calls(node))) == (19, 2, 12)


async def swallowing(chain, contract):
    try:
        return await value_of(chain, contract)
    except Exception:
        return -1


async def in_a_task_group(chain, contract):
    async with asyncio.TaskGroup() as tasks:
        answer = tasks.create_task(value_of(chain, contract))
    return answer.result()


@pytest.mark.parametrize("in_turn", [False, True])
@pytest.mark.parametrize("ask", [value_of, swallowing, in_a_task_group])
async def test_an_orphaned_block_is_a_reorg_and_never_a_default(ask, in_turn):
    async def after_a_reorg(chain, contract):
        if contract == address(6000):
            node.chain.reorg(6, *[emitted(7)] * 6)
        return await ask(chain, contract)

    async def on_event(event):
        written.extend(delta.new_value for delta in event.deltas("values"))

    pipeline, written = asking(after_a_reorg, in_turn=in_turn), []
    async with MockNode(chain_of(9)) as node, shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, follow(node, last_block=9), on_event=on_event)
        assert await stored(db) == expected(node.chain)
        assert db.head.id == node.chain.blocks[9].hash
    assert -1 not in written


async def test_an_orphan_takes_all_its_branches_with_it():
    async def between_two_reorgs(chain, contract):
        if contract == address(2000):
            for depth, last in [(1, 3000), (3, 8)]:
                await until(lambda last=last: address(last) in answered)
                node.chain.reorg(depth, *[emitted(7 + depth)] * (depth + 1))
        value = await value_of(chain, contract)
        answered.add(contract)
        return value

    pipeline, answered = asking(between_two_reorgs), set()
    async with MockNode(chain_of(3)) as node, shardstore.open(pipeline.stores) as db, asyncio.timeout(30):
        await pipeline.run(db, follow(node, last_block=5))
        assert await stored(db) == expected(node.chain)


@pytest.mark.parametrize("seed", range(int(os.environ.get("CHAIN_SEEDS", 5))))
async def test_reorgs_at_random_moments_end_in_the_canonical_state(seed):
    chance, chain, last = random.Random(seed), chain_of(10), 40

    def block():
        return emitted(*chance.sample(range(1000, 9000), chance.randrange(3)))

    def respond(body):
        if chain.head < last and chance.random() < 0.5:
            depth = chance.randrange(7)
            chain.reorg(depth, *(block() for _ in range(depth + 1)))
        return Reply(honest(body).body, delay_seconds=chance.choice([0, 0, 0.002]))

    async def dawdling(chain, contract):
        await asyncio.sleep(chance.choice([0, 0, 0.003, 0.02]))
        return await value_of(chain, contract)

    pipeline = asking(dawdling, in_turn=seed % 4 == 3)
    async with MockNode(chain) as node, shardstore.open(pipeline.stores) as db, asyncio.timeout(60):
        honest, node.respond = node.respond, respond
        await pipeline.run(db, follow(node, last_block=last, retries=100))
        assert await stored(db) == expected(chain)
        assert db.head.id == chain.blocks[last].hash


async def test_recorded_blocks_that_the_node_has_replaced_are_an_error():
    pipeline = asking(swallowing)
    async with MockNode(chain_of(5)) as node, shardstore.open(pipeline.stores) as db:
        blocks = await collect(node)
        node.chain.reorg(3, [], [], [])
        with pytest.raises(HistoryError, match="does not have block 3"):
            await pipeline.run(db, blocks, rpc=node.url)
        assert db.head.number == 2


async def test_a_node_without_the_state_stops_the_run_at_that_block():
    def pruned(blocks, call, at):
        if call["to"] == address(4000):
            raise RpcError(-32000, "missing trie node 0xab")
        return honest(blocks, call, at)

    pipeline = asking(value_of)
    async with MockNode(chain_of(9)) as node, shardstore.open(pipeline.stores) as db:
        honest, node.eth_call = node.eth_call, pruned
        with pytest.raises(UnavailableError, match="archive node"):
            await pipeline.run(db, follow(node, last_block=9, retries=1))
        assert db.head.number == 3


@pytest.mark.parametrize("workers", [0, 2])
async def test_with_workers_the_handlers_that_take_chain_stay_in_this_process(workers, caplog, monkeypatch):
    on_workers = make_eager(monkeypatch)
    pipeline, chain = chain_handlers.pipeline, chain_of(40)
    chain.mine([Emitted(address(5), (chain_handlers.PAIR.topic,))])
    async with MockNode(chain) as node, shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, follow(node, last_block=20), workers=workers)
        chain.reorg(25, *[emitted(7, 8)] * 24, [Emitted(address(5), (chain_handlers.PAIR.topic,))])
        with caplog.at_level(logging.WARNING):
            await pipeline.run(db, follow(node, last_block=41, history=db.history), workers=workers)
        assert await stored(db) == expected(chain)
        assert await db["paid"].get("total") == sum(
            int(log["data"], 16) for one in chain.blocks for log in one.logs
        )
        assert await db["counts"].get("logs") == len(expected(chain))
        processes = {key async for key, _ in db["processes"].scan()}
    assert processes == {f"answers:{os.getpid()}", f"contracts:{os.getpid()}"}
    assert set(+on_workers) == ({"values", "counts", "processes"} if workers else set())
    assert sum("left out" in line for line in warnings_in(caplog)) == 1
