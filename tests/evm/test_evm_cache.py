"""The cache of what nodes answered about final blocks."""

import asyncio
import random
import sqlite3
import threading
from contextlib import aclosing, closing

import pytest

from shardstore import evm
from shardstore.errors import InputError
from shardstore.evm._chain import open_chain
from shardstore.evm._live.segments import Fetcher
from shardstore.evm._live.tasks import end
from support.commands import PYTHON, environment
from support.mock_chain import Emitted, MockChain, address, seen, word
from support.mock_node import MockNode, collect, follow, warnings_in, width_of
from support.waiting import turn, until

CREATED = evm.Event("Created(address child)")
MAKER, A, B = address(0xF1), word(0xA), word(0xB)
FILTERS = [evm.Filter(evm.Factory(MAKER, CREATED, "child"), [A])]


def blocks_from(first, count, every=5):
    """Contract 1, 2 and 3 are created in the blocks 10, 20 and 30. All four emit both events."""
    for n in range(first, first + count):
        made = [Emitted(MAKER, (CREATED.topic,), n // 10)] * (n in (10, 20, 30))
        yield made + [Emitted(address(1 + n // every % 4), (topic,), n) for topic in (A, B)] * (
            n % every == 0
        )


def chain_of(length, **options):
    return MockChain(**options).mine(*blocks_from(1, length))


def forget(node):
    node.requests.clear()
    node.logs_served.clear()


async def index(node, cache, **options):
    """Every log with a call and its transaction, as a pipeline would ask for them."""

    async def handle(clock, log):
        chain = chains.at(clock)
        return (
            clock.id,
            clock.timestamp,
            log,
            await chain.call(log.address, "f() returns (uint)"),
            await chain.transaction(log),
        )

    options = {"filters": FILTERS, "transactions": True, "last_block": node.chain.head} | options
    source = follow(node, cache=cache, **options)
    async with open_chain(source) as chains:
        return await asyncio.gather(*[handle(clock, log) async for clock, logs in source for log in logs])


@pytest.mark.parametrize("length", [150, 1200])
@pytest.mark.parametrize("final_depth", [0, 64])
async def test_indexing_again_takes_few_requests_whatever_the_length(tmp_path, caplog, length, final_depth):
    async with MockNode(chain_of(length), has_times=False, final_depth=final_depth) as node:
        first = await index(node, tmp_path)
        assert len(first) > length // 10
        forget(node)
        assert await index(node, tmp_path, poll_seconds=1) == first
        assert len(node.requests) <= 20
        assert final_depth or len(node.calls) <= 6
    assert not warnings_in(caplog)


async def test_a_resumed_run_finds_the_children_in_the_cache(tmp_path):
    async with MockNode(chain_of(1000), final_depth=0) as node:
        blocks = await collect(node, filters=FILTERS, cache=tmp_path)
        node.chain.mine(*blocks_from(1001, 20))
        forget(node)
        later = await collect(node, filters=FILTERS, cache=tmp_path, history=[blocks[-1][0]])
        assert all(int(log["blockNumber"], 16) > 1000 for log in node.logs_served)
        assert seen(blocks + later) == seen(await collect(node, filters=FILTERS))


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        ({"address": address(1)}, {"address": [address(1), address(2)]}),
        ({"topics": [A]}, {"topics": [[A, B]]}),
        ({"address": address(1), "topics": [A]}, {"address": [address(1), address(2)], "topics": [[A, B]]}),
        ({"first_block": 100, "last_block": 200}, {}),
        ({"filters": FILTERS}, {"filters": [*FILTERS, evm.Filter(address(4))]}),
        ({"filters": FILTERS}, {"filters": [evm.Filter(FILTERS[0].address, [A, B])]}),
        ({"filters": FILTERS, "first_block": 15}, {"filters": FILTERS}),
    ],
)
async def test_a_wider_run_fetches_only_what_is_missing_and_a_narrower_nothing(tmp_path, narrow, wide):
    def by_range(node):
        """Leaves out the whole blocks that are asked for as a check."""
        honest = node.answer

        def answer(call, blocks):
            reply = honest(call, blocks)
            served.update((int(log["blockNumber"], 16), log["logIndex"]) for log in reply if width_of(call))
            return reply

        node.answer = lambda call, blocks: (answer if width_of(call) else honest)(call, blocks)

    served = set()
    async with MockNode(chain_of(300), final_depth=0) as node:
        by_range(node)
        wanted = [seen(await collect(node, **options)) for options in (narrow, wide)]
        served.clear()
        assert seen(await collect(node, cache=tmp_path / "a", **narrow)) == wanted[0]
        before = set(served)
        served.clear()
        assert seen(await collect(node, cache=tmp_path / "a", **wide)) == wanted[1]
        assert served
        assert not served & before
        await collect(node, cache=tmp_path / "b", **wide)
        forget(node)
        assert seen(await collect(node, cache=tmp_path / "b", **narrow)) == wanted[0]
        assert not node.logs_served


@pytest.mark.parametrize(("final_depth", "final"), [(20, 380), (None, 144)])
async def test_only_what_is_final_is_kept(tmp_path, final_depth, final):
    async with MockNode(chain_of(400), final_depth=final_depth) as node:
        await index(node, tmp_path)
        node.chain.reorg(400 - final, *blocks_from(1000, 400 - final, every=3))
        forget(node)
        again = await index(node, tmp_path)
        assert min(int(log["blockNumber"], 16) for log in node.logs_served) > final
        assert again == await index(node, None)


@pytest.mark.parametrize("finality_found_by", ["the source", "calls", "either"])
async def test_what_was_seen_at_the_head_is_kept_once_it_is_final_but_no_orphan(
    tmp_path, monkeypatch, finality_found_by
):
    chain, has_forked = chain_of(40), False
    # A look for the final block is due after some blocks or some polls, and falls to whoever comes first.
    if finality_found_by != "either":
        monkeypatch.setattr("shardstore.evm._live.cache.POLLS_BETWEEN_LOOKS", 10**9)
    async with MockNode(chain, final_depth=10) as node:
        source = follow(node, filters=FILTERS, cache=tmp_path, transactions=True)
        async with open_chain(source) as chains, source.follower.shared.use() as shared, aclosing(source):
            async for clock, logs in source:
                for log in logs:
                    if finality_found_by == "calls":
                        shared.cache.look_soon()
                    await chains.at(clock).call(log.address, "f() returns (uint)")
                if clock.number == 140:
                    break
                if clock.number == chain.head == 60 and not has_forked:
                    has_forked = chain.reorg(6, *blocks_from(1000, 6, every=2))
                elif clock.number == chain.head:
                    chain.mine(*blocks_from(chain.head + 1, 4))
    async with MockNode(chain, final_depth=10) as node:  # the first may yet get requests that were under way
        again = await index(node, tmp_path, last_block=90)
        assert {call["method"] for call in node.calls} == {"eth_chainId", "eth_getBlockByNumber"}
        assert again == await index(node, None, last_block=90)


async def test_an_orphan_that_was_fetched_ahead_is_not_kept_when_a_call_finds_its_rival_final(
    tmp_path, monkeypatch
):
    async def segment(self, start, end, fetch=Fetcher.segment):
        ends.append((fetched := await fetch(self, start, end)).end)
        return fetched

    monkeypatch.setattr(Fetcher, "segment", segment)
    chain, ends = chain_of(40), []
    async with MockNode(chain, final_depth=10) as node:
        source = follow(node, cache=tmp_path, last_block=60)
        async with open_chain(source) as chains, source.follower.shared.use() as shared:
            blocks = [await anext(source)]
            await until(lambda: 40 in ends)
            chain.reorg(6, *blocks_from(1000, 26, every=2))
            shared.cache.look_soon()
            await chains.at(blocks[0][0]).call(MAKER, "f() returns (uint)")
            assert shared.cache.final == 50
            blocks += [block async for block in source]
        assert seen(blocks) == chain.expected()
        assert seen(await collect(node, cache=tmp_path)) == chain.expected()


async def test_a_write_or_a_deletion_outlives_its_cancelled_caller(tmp_path):
    async with MockNode(chain_of(1), final_depth=0) as node:
        source = follow(node, cache=tmp_path)
        async with source.follower.shared.use() as shared, aclosing(source):
            await anext(source)
            cache, disk_is_free = shared.cache, threading.Event()
            await cache.put([(0, b"old", b"1")])
            cache._thread.submit(disk_is_free.wait, 30)
            callers = [*map(asyncio.create_task, [cache.put([(0, b"new", b"2")]), cache.delete([b"old"])])]
            await turn()
            await end(callers)
            disk_is_free.set()
            assert await cache.get([b"old", b"new"]) == [None, b"2"]


@pytest.mark.parametrize("other", ["chain id", "genesis", "history", "shorter history"])
async def test_chains_that_share_a_folder_do_not_mix(tmp_path, other):
    first = chain_of(200)
    second = MockChain(name="other" if other == "genesis" else "")
    second.mine(
        *blocks_from(1, 100 if other == "shorter history" else 200, every=5 if other == "chain id" else 7)
    )
    async with (
        MockNode(first, final_depth=0) as one,
        MockNode(second, final_depth=0, chain_id=5 if other == "chain id" else 1) as two,
    ):
        for is_cached in (False, True):
            for node in (one, two):
                forget(node)
                assert seen(await collect(node, cache=tmp_path)) == node.chain.expected()
                assert bool(node.logs_served) != is_cached


async def test_a_run_at_a_node_that_lags_costs_later_runs_nothing(tmp_path):
    async with MockNode(chain_of(100), final_depth=0) as node, MockNode(chain_of(50), final_depth=0) as late:
        await collect(node, cache=tmp_path)
        assert seen(await collect(late, cache=tmp_path)) == late.chain.expected()
        forget(node)
        assert seen(await collect(node, cache=tmp_path)) == node.chain.expected()
        assert not node.logs_served


async def test_a_reorg_of_final_blocks_during_a_run_is_not_hidden_by_the_cache(tmp_path, caplog):
    chain, blocks = chain_of(100), []
    async with MockNode(chain, final_depth=0) as node:
        await collect(node, cache=tmp_path)
        async for block in follow(node, cache=tmp_path, last_block=101):
            blocks.append(block)
            if block[0].number == chain.head == 100:
                chain.reorg(30, *blocks_from(1000, 31, every=2))
        assert seen(blocks) == seen(await collect(node, cache=tmp_path)) == chain.expected()
    (warning,) = warnings_in(caplog)
    assert "a final block was replaced" in warning


async def test_logs_of_a_node_that_drew_a_doubt_are_not_kept(tmp_path, caplog):
    async with MockNode(chain_of(600)) as node:
        honest = node.eth_getLogs
        node.eth_getLogs = lambda *params: [log for log in honest(*params) if log["logIndex"] != "0x1"][:12]
        assert seen(await collect(node, cache=tmp_path, concurrency=1)) != node.chain.expected()
        assert warnings_in(caplog)
        del node.eth_getLogs
        assert seen(await collect(node, cache=tmp_path)) == node.chain.expected()


def flip_bits(file, chance):
    content = bytearray(file.read_bytes())
    for _ in range(chance.choice((3, 30, 300))):
        content[chance.randrange(len(content))] ^= 1 << chance.randrange(8)
    file.write_bytes(content)


def swap_values(file, chance):
    with closing(sqlite3.connect(file)) as db, db:
        keys, values = map(list, zip(*db.execute("SELECT key, value FROM items"), strict=True))
        for at in chance.sample(range(1, len(keys)), len(keys) // 3):
            db.execute("UPDATE items SET value = ? WHERE key = ?", [values[at - 1], keys[at]])


@pytest.mark.parametrize(
    "damage",
    [
        flip_bits,
        swap_values,
        lambda file, chance: file.write_bytes(file.read_bytes()[: chance.randrange(file.stat().st_size)]),
        lambda file, chance: file.write_bytes(chance.randbytes(5000)),
    ],
)
async def test_damage_is_a_miss_and_heals(tmp_path, damage):
    async with MockNode(chain_of(150), final_depth=0) as node:
        wanted = await index(node, tmp_path)
        for seed in range(3):
            (file,) = tmp_path.glob("*.sqlite")
            damage(file, random.Random(seed))
            assert await index(node, tmp_path) == wanted
        await index(node, tmp_path)
        forget(node)
        assert await index(node, tmp_path) == wanted
        assert not node.logs_served


async def test_a_folder_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "file").touch()
    async with MockNode(MockChain()) as node:
        with pytest.raises(InputError, match="cannot be used"):
            await collect(node, cache=tmp_path / "file" / "cache")


FOLLOW = """
import asyncio, logging, sys
from shardstore import evm

async def main():
    source = evm.follow(sys.argv[1], cache=sys.argv[2], last_block=2000)
    print(sum([len(logs) async for _, logs in source]))

logging.basicConfig()
asyncio.run(main())
"""


async def test_two_processes_fill_one_cache_at_once(tmp_path):
    async with MockNode(chain_of(2000), final_depth=0) as node:
        both_came, sessions = asyncio.Event(), []

        async def start_together(reply):
            sessions.append(reply)
            if len(sessions) == 2:
                both_came.set()
            await both_came.wait()

        node.travel = start_together
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE, "env": environment()}
        command = [*PYTHON, "-c", FOLLOW, node.url, tmp_path]
        processes = [await asyncio.create_subprocess_exec(*command, **pipes) for _ in range(2)]
        outputs = await asyncio.gather(*(process.communicate() for process in processes))
        assert outputs == [(b"%d\n" % len(node.chain.expected()), b"")] * 2
        forget(node)
        assert seen(await collect(node, cache=tmp_path)) == node.chain.expected()
        assert not node.logs_served
