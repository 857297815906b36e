"""Several filters, and the children of factories, from a live node."""

import pytest
from eth_hash.auto import keccak

import shardstore
from shardstore import Pipeline, evm
from support.mock_chain import Emitted, MockChain, address, seen, standing, word
from support.mock_node import MockNode, RpcError, collect, follow, warnings_in

CREATED, PING = evm.Event("Created(address child)"), evm.Event("Ping(uint256 value)")
MAKER, RIVAL = address(0xF1), address(0xF2)
FILTERS = [evm.Filter(evm.Factory(MAKER, CREATED, "child"), [PING])]
QUIET = [[]] * 100


def create(child, maker=MAKER):
    return Emitted(maker, (CREATED.topic,), child)


def ping(contract, value):
    return Emitted(address(contract), (PING.topic,), value)


def values(blocks):
    return [row[-1] for row in seen(blocks)]


@pytest.mark.parametrize("depth", [0, 1, 100])
async def test_a_child_counts_from_the_start_of_its_block_and_a_rivals_is_not_downloaded(depth):
    chain = MockChain().mine(
        [create(0x20, RIVAL), Emitted(MAKER, (word(1),))],
        [ping(0x10, 1)],
        [ping(0x10, 2), create(0x10), ping(0x20, 3)],
        *QUIET[:depth],
        [ping(0x20, 4), ping(0x10, 5), Emitted(address(0x10), (word(1),))],
        *QUIET[:depth],
    )
    async with MockNode(chain) as node:
        assert values(await collect(node, filters=FILTERS)) == [2, 0x10, 5]
        assert address(0x20) not in {log["address"] for log in node.logs_served}
        assert values(await collect(node, filters=FILTERS, first_block=4)) == []


@pytest.mark.parametrize("bloom", [None, "00", "ff"])
async def test_the_checks_download_no_rivals_logs_from_a_busy_chain(bloom):
    busy = ([ping(0x20, 1), *[ping(0x10, 2)] * (n % 7 == 0)] for n in range(200))
    async with MockNode(MockChain().mine([create(0x10), create(0x20, RIVAL)], *busy)) as node:
        honest = node.header
        node.header = lambda block: honest(block) | ({"logsBloom": "0x" + bloom * 256} if bloom else {})
        assert values(await collect(node, filters=FILTERS)) == [0x10, *[2] * 29]
    assert {log["address"] for log in node.logs_served} == {MAKER, address(0x10)}


async def test_an_orphaned_child_stops_counting():
    chain, blocks = MockChain().mine([create(0x10)], [create(0x11), ping(0x11, 1)]), []
    async with MockNode(chain) as node:
        async for block in follow(node, filters=FILTERS, last_block=4):
            blocks.append(block)
            if len(blocks) == 3:
                assert values(blocks) == [0x10, 0x11, 1]
                chain.reorg(1, [ping(0x11, 2)], [ping(0x10, 3), ping(0x11, 4)], [ping(0x11, 5), create(0x11)])
    assert values(blocks) == [0x10, 3, 5, 0x11]


async def test_a_resumed_run_finds_the_children_again_but_not_orphaned_ones(caplog):
    chain = MockChain().mine([create(0x12)], [create(0x10)], *QUIET * 3, [create(0x11)])
    async with MockNode(chain) as node:
        blocks = await collect(node, filters=FILTERS, first_block=2)
        chain.reorg(1, [], [ping(0x10, 1), ping(0x11, 2), ping(0x12, 3)])
        history = [clock for clock, _ in blocks[-10:]]
        later = await collect(node, filters=FILTERS, first_block=2, history=history)
        assert values(blocks + later) == [0x10, 1]
        assert not warnings_in(caplog)
        await collect(node, filters=FILTERS, first_block="latest", history=history)
    (warning,) = warnings_in(caplog)
    assert "Pass the state's first block" in warning


async def test_a_state_that_began_at_the_head_keeps_its_children_past_its_history(caplog):
    pipeline = Pipeline()

    @pipeline.store("append", "bigint")
    def pings(events, out):
        for event in PING.decode(events):
            out.append(event.ordinal, "all", event.args["value"])

    chain = MockChain().mine([create(0x10)], [create(0x11)])
    async with MockNode(chain) as node, shardstore.open(pipeline.stores, undo_blocks=2) as db:
        for value in range(3):
            options = {"first_block": "latest", "last_block": chain.head, "history": db.history}
            await pipeline.run(db, follow(node, filters=FILTERS, **options))
            chain.mine(*QUIET[:5], [ping(0x10, 9), ping(0x11, value)])
        assert list(await db["pings"].get("all")) == [0, 1]
    assert not warnings_in(caplog)


@pytest.mark.parametrize("takes_any_address", [True, False])
async def test_many_children_need_no_more_requests_than_few(takes_any_address):
    children = range(0x1000, 0x1000 + 3500)
    chain = MockChain().mine(
        [create(child) for child in children], *([ping(child, child), ping(1, 1)] for child in children[::35])
    )
    async with MockNode(chain) as node:
        honest = node.eth_getLogs

        def limited(blocks, wanted):
            if len(wanted.get("address", ())) > 1000:
                raise RpcError(-32000, "exceed max addresses")
            if "address" not in wanted and not takes_any_address:
                raise RpcError(-32701, "Please specify an address")
            return honest(blocks, wanted)

        node.eth_getLogs = limited
        assert values(await collect(node, filters=FILTERS)) == [*children, *children[::35]]
    lists = [call["params"][0].get("address", ()) for call in node.calls if call["method"] == "eth_getLogs"]
    assert max(map(len, lists)) == (1 if takes_any_address else 1000)


@pytest.mark.parametrize("depth", [0, 100])
async def test_a_log_that_matches_several_filters_is_given_once_in_its_place(depth):
    other = word(0xB)
    logs = [
        ping(2, 1),
        Emitted(address(1), (other,), 2),
        ping(1, 3),
        Emitted(address(2), (other,), 4),
        ping(3, 5),
    ]
    async with MockNode(MockChain().mine(logs, *QUIET[:depth])) as node:
        blocks = await collect(
            node, filters=[evm.Filter(address(1)), evm.Filter(events=PING), evm.Filter(address(3))]
        )
    assert values(blocks) == [1, 2, 3, 5]
    assert [log.ordinal for log in blocks[1][1]] == [1, 2, 3, 5]


async def test_a_state_sync_log_stays_last_when_another_filter_gives_it():
    chain = MockChain().mine([ping(1, 1), ping(1, 2), Emitted(address(2), (), 3, (0, 0))])
    block = chain.blocks[1]
    key = b"matic-bor-receipt-" + block.number.to_bytes(8) + bytes.fromhex(block.hash[2:])
    block.logs[-1]["transactionHash"] = "0x" + keccak(key).hex()
    async with MockNode(chain) as node:
        blocks = await collect(node, filters=[evm.Filter(address(2)), evm.Filter(events=PING)])
    assert values(blocks) == [1, 2, 3]
    assert [log.ordinal for log in blocks[1][1]] == [1, 2, 3]


async def test_every_block_is_given_if_asked_for():
    chain = MockChain().mine(*([ping(1, n)] * (n % 50 == 0) for n in range(1, 301)))
    async with MockNode(chain) as node:
        blocks = await collect(node, every_block=True, first_block=3)
    assert seen(blocks) == chain.expected()
    assert [(clock.id, clock.timestamp) for clock, _ in standing(blocks)] == [
        (block.hash, block.time) for block in chain.blocks[3:]
    ]
