"""`follow` with several URLs."""

import asyncio
from contextlib import aclosing

import pytest

from shardstore.errors import InputError, UnavailableError
from support.mock_chain import Emitted, MockChain, address, seen
from support.mock_node import MockNode, collect, follow, warnings_in
from support.rpc_proxy import Reply
from support.waiting import until

LOG = [Emitted(address(1), (), 7)]


@pytest.fixture
async def nodes():
    chain = MockChain().mine(*[LOG] * 100)
    async with MockNode(chain) as preferred, MockNode(chain) as spare:
        yield [preferred, spare]


def fail(node, reply):
    node.respond = lambda body: reply


def lag(node):
    stuck = list(node.chain.blocks)
    node.route = lambda body: [stuck] * (len(body) if isinstance(body, list) else 1)


def mend(node):
    vars(node).pop("respond", None)
    vars(node).pop("route", None)


async def test_the_spare_gives_no_logs_while_the_preferred_node_is_well(nodes, caplog):
    assert seen(await collect(nodes)) == nodes[0].chain.expected()
    assert not nodes[1].logs_served
    assert not warnings_in(caplog)


@pytest.mark.parametrize(
    "harm",
    [
        lag,
        lambda node: fail(node, Reply(status=503)),
        lambda node: fail(node, Reply(status=401)),
        lambda node: fail(node, Reply(status=429, headers={"Retry-After": "1"})),
        lambda node: fail(node, Reply(delay_seconds=60)),
    ],
)
async def test_a_node_that_fails_or_lags_is_left_and_later_taken_back(nodes, caplog, harm):
    (preferred, spare), chain, blocks = nodes, nodes[0].chain, []

    async def follow_until_served_by(node):
        async def serves_a_new_block():
            chain.mine(LOG)
            while not blocks or blocks[-1][0].number < chain.head:
                blocks.append(await anext(source))
            return node.logs_served

        node.logs_served.clear()
        await until(serves_a_new_block)

    async with asyncio.timeout(30), aclosing(follow(nodes, timeout_seconds=0.5)) as source:
        await follow_until_served_by(preferred)
        harm(preferred)
        await follow_until_served_by(spare)
        mend(preferred)
        await follow_until_served_by(preferred)
    assert seen(blocks) == chain.expected()
    assert sum("setting a node aside" in text and preferred.url in text for text in warnings_in(caplog)) == 1


async def test_a_node_that_is_down_from_the_start_is_passed_over(nodes):
    fail(nodes[0], Reply(hang_up=True))
    assert seen(await collect(nodes)) == nodes[0].chain.expected()


async def test_a_pruned_node_is_passed_over(nodes):
    honest = nodes[0].eth_getLogs
    nodes[0].eth_getLogs = lambda *params: [
        log for log in honest(*params) if int(log["blockNumber"], 16) > 30
    ]
    assert seen(await collect(nodes)) == nodes[0].chain.expected()


async def test_a_pruned_node_is_not_taken_back_below_its_first_logs(nodes):
    chain, blocks = nodes[0].chain.reorg(100, *(LOG * (n in (65, 700, 1500)) for n in range(1, 2000))), []
    honest = nodes[0].eth_getLogs
    nodes[0].eth_getLogs = lambda *params: [
        log for log in honest(*params) if int(log["blockNumber"], 16) > 1000
    ]
    async for block in follow(nodes, last_block=chain.head, concurrency=1):
        blocks.append(block)
        await asyncio.sleep(0.07 * (block[0].number < 700))  # slow, to outlast the node's time aside
    assert seen(blocks) == chain.expected()


async def test_a_bloom_that_no_node_bears_out_does_not_stop_the_run(nodes, caplog):
    nodes[0].chain.mine(*[[]] * 80, LOG)
    for node in nodes:
        node.header = lambda block, honest=node.header: (
            honest(block) | {"logsBloom": "0x" + "ff" * 255 + "fe"}
        )
    assert seen(await collect(nodes)) == nodes[0].chain.expected()
    assert any("logs may be missing" in text for text in warnings_in(caplog))


async def test_nodes_that_refuse_batches_are_told_apart_too(nodes):
    for node in nodes:
        node.respond = lambda body, honest=node.respond: (
            Reply(status=400) if type(body) is list else honest(body)
        )
    assert seen(await collect(nodes, first_block=98)) == nodes[0].chain.expected(first=98)


@pytest.mark.parametrize("difference", ["chain id", "genesis"])
async def test_a_node_of_another_chain_is_refused_before_the_first_block(nodes, difference):
    if difference == "genesis":
        nodes[1].chain = MockChain(name="other")
    else:
        nodes[1].chain_id = 5
    with pytest.raises(InputError, match="URLs of one chain") as caught:
        await anext(follow(nodes))
    assert all(node.url in str(caught.value) for node in nodes)


async def test_a_node_that_was_down_is_checked_before_it_is_used(nodes):
    nodes[1].chain_id = 5
    fail(nodes[1], Reply(status=503))
    with pytest.raises(InputError, match="URLs of one chain"):
        async for _ in follow(nodes):
            mend(nodes[1])
            fail(nodes[0], Reply(status=503))
    assert not nodes[1].logs_served


@pytest.mark.parametrize(("status", "error"), [(503, UnavailableError), (401, InputError)])
async def test_when_all_nodes_fail_the_error_says_how(nodes, status, error):
    for node in nodes:
        fail(node, Reply(status=status))
    with pytest.raises(error, match=f"HTTP {status}"):
        await collect(nodes, retries=2)


async def test_a_node_without_the_tag_says_what_to_do():
    async with MockNode(MockChain(), final_depth=None) as node:
        with pytest.raises(InputError, match=r"no finalized block.*as a number"):
            await collect(node, confirmations="finalized")
