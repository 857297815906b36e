"""`follow` through nodes that leave logs out, or put them in odd places, without an error."""

import random
from collections import Counter

import pytest

from support.anvil import Transfer, anvil
from support.mock_chain import Emitted, MockChain, address, seen, word
from support.mock_node import MockNode, RpcError, collect, follow, warnings_in, width_of
from support.rpc_proxy import method_of, result, rpc_proxy

TOKEN, OTHER = address(0x11), address(0x22)
TOPIC = word(0xA)


def chain_of(length, every=1, seconds=12, size=1, quiet=0):
    blocks = (
        [Emitted(TOKEN, (TOPIC,), n)] * size * (n % every == 0 and n > quiet) for n in range(1, length + 1)
    )
    return MockChain(seconds).mine(*blocks)


def change_logs(node, change):
    """`change(wanted, logs)` gives the reply to `eth_getLogs`."""
    honest = node.eth_getLogs
    node.eth_getLogs = lambda blocks, wanted: change(wanted, honest(blocks, wanted))


def number_of(log):
    return int(log["blockNumber"], 16)


@pytest.mark.parametrize(
    ("lag", "seconds", "every"), [(100, 12, 1), (100, 12, 29), (400, 0.25, 97), (300, 12, 7)]
)
async def test_every_range_reaches_a_backend_that_lags(lag, seconds, every):
    chain = chain_of(600, every, seconds)
    async with MockNode(chain) as node:
        honest = node.answer
        node.answer = lambda call, blocks: honest(call, blocks[:-lag] if width_of(call) else blocks)
        assert seen(await collect(node, address=TOKEN)) == chain.expected()


async def test_most_requests_reach_a_backend_that_lags_far_behind():
    chain, chance = chain_of(5000, every=701), random.Random(1)
    async with MockNode(chain) as node:

        def route(body):
            calls = body if isinstance(body, list) else [body]
            lags = any(map(width_of, calls)) and chance.random() < 0.7
            return [chain.blocks[:1000] if lags else chain.blocks] * len(calls)

        node.route = route
        assert seen(await collect(node, address=TOKEN)) == chain.expected()


async def test_a_provider_that_caps_results_is_outdone_and_named(caplog):
    chain = chain_of(400, size=3)
    async with MockNode(chain) as node:
        change_logs(node, lambda wanted, logs: logs[:20])
        assert seen(await collect(node, address=TOKEN)) == chain.expected()
    (warning,) = warnings_in(caplog)
    assert "left logs out" in warning
    assert "caps results" in warning


@pytest.mark.parametrize("length", [60, 400])
async def test_a_cap_that_keeps_the_newest_logs_is_outdone(length):
    chain = chain_of(length, size=7)
    async with MockNode(chain) as node:
        change_logs(node, lambda wanted, logs: logs[-50:])
        assert seen(await collect(node, address=TOKEN)) == chain.expected()


async def test_a_node_that_does_not_know_block_hashes_is_asked_by_number(caplog):
    def by_number_only(wanted, logs):
        if "blockHash" in wanted:
            raise RpcError(-32602, "invalid params")
        return logs

    chain = chain_of(300, every=7)
    async with MockNode(chain) as node:
        change_logs(node, by_number_only)
        assert seen(await collect(node, address=TOKEN)) == chain.expected()
    assert not warnings_in(caplog)


async def test_a_node_that_began_from_a_recent_snapshot_is_followed(caplog):
    chain = chain_of(400, every=7)
    async with MockNode(chain) as node:
        honest = node.header
        node.header = lambda block: None if 0 < block.number < 300 else honest(block)
        assert seen(await collect(node, address=TOKEN, first_block=300)) == chain.expected(first=300)
    assert not warnings_in(caplog)


@pytest.mark.parametrize("pruned_to", [0, 200])
@pytest.mark.parametrize("hindrance", ["blooms of zero", "a demand for addresses"])
async def test_pruning_is_found_by_a_transactions_receipt(caplog, hindrance, pruned_to):
    def pruned(wanted, logs):
        if "address" not in wanted and hindrance != "blooms of zero":
            raise RpcError(-32701, "Please specify an address")
        return [log for log in logs if number_of(log) > pruned_to]

    chain = MockChain().mine(*[[Emitted(OTHER, (TOPIC,))]] * 100, *[[Emitted(TOKEN, (TOPIC,))]] * 200)
    async with MockNode(chain) as node:
        change_logs(node, pruned)
        header, receipt = node.header, node.eth_getTransactionReceipt
        node.eth_getTransactionReceipt = lambda blocks, name: receipt(blocks[pruned_to:], name)
        if hindrance == "blooms of zero":
            node.header = lambda block: header(block) | {"logsBloom": "0x" + "00" * 256}
        await collect(node, address=TOKEN)
    assert ["pruned" in warning for warning in warnings_in(caplog)] == [True] * bool(pruned_to)


@pytest.mark.parametrize("blocks", [2, 30])
@pytest.mark.parametrize("takes_any_address", [True, False])
async def test_an_empty_reply_that_the_bloom_contradicts_is_asked_again(blocks, takes_any_address):
    chain, asked = chain_of(blocks), Counter()

    def late(wanted, logs):
        if "address" not in wanted and not takes_any_address:
            raise RpcError(-32701, "Please specify an address")
        asked.update(map(number_of, logs))
        return [log for log in logs if number_of(log) % 2 == 0 or asked[number_of(log)] > 2]

    async with MockNode(chain) as node:
        change_logs(node, late)
        assert seen(await collect(node, address=TOKEN, topics=[TOPIC], first_block=1)) == chain.expected()


async def test_an_old_log_that_three_replies_in_a_row_lack_is_still_found(caplog):
    chain, asked = chain_of(600, every=70), Counter()

    def late(wanted, logs):
        asked.update(map(number_of, logs))
        return [] if any(number_of(log) == 140 for log in logs) and asked[140] <= 3 else logs

    async with MockNode(chain) as node:
        change_logs(node, late)
        assert seen(await collect(node, address=TOKEN, concurrency=1)) == chain.expected()
    assert "left logs out" in warnings_in(caplog)[0]


async def test_a_real_bloom_is_read_right(caplog):
    hidden = [result([])] * 3
    with anvil() as chain:
        chain.mine([Transfer(address(0x1111), TOKEN, OTHER, 5)])

        def hide(request):
            return hidden.pop() if hidden and method_of(request) == "eth_getLogs" else None

        with rpc_proxy(chain.url, hide) as proxy:
            source = follow(proxy, address=address(0x1111), topics=[None, TOKEN], first_block=1, last_block=1)
            assert [len(logs) async for _, logs in source] == [1]
    assert not warnings_in(caplog)


async def test_a_false_match_of_the_bloom_draws_no_warning(caplog):
    chain = MockChain().mine(*[[Emitted(TOKEN, (word(0xB),)), Emitted(OTHER, (TOPIC,))]] * 200)
    async with MockNode(chain) as node:
        assert seen(await collect(node, address=TOKEN, topics=[TOPIC])) == []
    assert not warnings_in(caplog)


@pytest.mark.parametrize(("bloom", "warnings"), [("00", 0), ("ff", 0), ("fe", 1), (None, 0)])
async def test_wrong_blooms_never_stop_a_run(caplog, bloom, warnings):
    chain = chain_of(200, every=9)
    async with MockNode(chain) as node:
        honest = node.header
        node.header = lambda block: honest(block) | {"logsBloom": bloom and "0x" + bloom * 256}
        assert seen(await collect(node, address=TOKEN)) == chain.expected()
    assert len(warnings_in(caplog)) == warnings


@pytest.mark.parametrize(("quiet", "every"), [(0, 1), (0, 10), (0, 150), (555, 10)])
@pytest.mark.parametrize("says_so_for_any_address", [False, True])
async def test_pruned_receipts_draw_one_warning(caplog, quiet, every, says_so_for_any_address):
    def pruned(wanted, logs):
        if says_so_for_any_address and "address" not in wanted and logs and number_of(logs[0]) <= 700:
            raise RpcError(-32000, "old data not available due to pruning")
        return [log for log in logs if number_of(log) > 700]

    async with MockNode(chain_of(1000, every, quiet=quiet)) as node:
        change_logs(node, pruned)
        await collect(node, address=TOKEN)
        (warning,) = warnings_in(caplog)
        assert "pruned" in warning
        assert "archive node" in warning
        caplog.clear()
        assert seen(await collect(node, address=TOKEN, first_block=701)) == node.chain.expected(first=701)
        assert not warnings_in(caplog)


@pytest.mark.parametrize("hindrance", ["an outage", "a demand for addresses"])
async def test_pruning_is_found_though_whole_blocks_are_refused(caplog, hindrance):
    failures = []

    def pruned(wanted, logs):
        if "address" not in wanted and hindrance != "an outage":
            raise RpcError(-32701, "Please specify an address")
        if (failures or "address" not in wanted) and len(failures) < 8:
            failures.append(wanted)
            raise RpcError(-32603, "internal error")
        return [log for log in logs if number_of(log) > 200]

    async with MockNode(chain_of(300)) as node:
        change_logs(node, pruned)
        if hindrance != "an outage":
            node.eth_getBlockReceipts = lambda blocks, block_hash: None
        await collect(node, address=TOKEN, concurrency=1)
    (warning,) = warnings_in(caplog)
    assert "pruned" in warning


@pytest.mark.parametrize(("pruned", "warnings"), [(200, 1), (0, 0)])
async def test_pruning_that_no_receipt_can_confirm_is_told(caplog, pruned, warnings):
    def answer(wanted, logs):
        if "address" not in wanted:
            raise RpcError(-32701, "Please specify an address")
        return [log for log in logs if number_of(log) > pruned]

    def unknown(*arguments):
        raise RpcError(-32601, "method not found")

    async with MockNode(chain_of(300, every=3)) as node:
        change_logs(node, answer)
        node.eth_getTransactionReceipt = unknown
        await collect(node, address=TOKEN)
    assert ["pruned" in warning for warning in warnings_in(caplog)] == [True] * warnings


@pytest.mark.parametrize("depth", [0, 200])
@pytest.mark.parametrize("has_receipts", [True, False])
async def test_one_block_with_more_logs_than_a_silent_cap(caplog, depth, has_receipts):
    chain = MockChain().mine([Emitted(TOKEN, (TOPIC,), at) for at in range(1200)], *[[]] * depth)
    async with MockNode(chain) as node:
        change_logs(node, lambda wanted, logs: logs[:1000])
        if has_receipts:
            node.eth_getBlockReceipts = lambda blocks, block: [{"logs": node.find(blocks, block).logs}]
        found = seen(await collect(node, address=TOKEN))
    assert (found == chain.expected()) == has_receipts
    assert ["capped" in warning for warning in warnings_in(caplog)] == [True] * (not has_receipts)


@pytest.mark.parametrize("depth", [0, 200])
@pytest.mark.parametrize(
    "places",
    [
        [(3, 5), (4, 9), (0, 0)],
        [(0, 0), (1, 1), (0, 0)],
        [(0, 0), (0, 1), (0, 0), (0, 1)],
        [(2, 7), (0, 0), (0, 0)],
        [(2, 1), (0, 4)],
    ],
)
async def test_state_sync_logs_stay_last(places, depth):
    late = places.index((0, 0), 1) if (0, 0) in places[1:] else 1
    logs = [
        Emitted(TOKEN, (TOPIC,), at, place, word(7) if at >= late else None)
        for at, place in enumerate(places)
    ]
    chain = MockChain().mine(logs, *[[]] * depth)
    async with MockNode(chain) as node:
        blocks = await collect(node)
    assert seen(blocks) == chain.expected()
    assert [(log.ordinal, log.log_index) for log in blocks[1][1]] == [
        (position, index) for position, (_, index) in enumerate(places, 1)
    ]


@pytest.mark.parametrize(
    ("places", "order", "ordinals"),
    [
        ([(0, 0), (1, 4), (2, 6)], [2, 1, 0], [1, 5, 7]),
        ([(1, 2), (2, 4)], [0, 1, 0, 1], [3, 5]),
        ([(0, 0), (0, 1), (1, 0), (5, 0)], [0, 1, 2, 3], [1, 2, 3, 4]),
    ],
)
async def test_logs_that_are_shuffled_repeated_or_numbered_by_transaction(places, order, ordinals):
    chain = MockChain().mine([Emitted(TOKEN, (), at, place) for at, place in enumerate(places)])
    async with MockNode(chain) as node:
        change_logs(node, lambda wanted, logs: logs and [logs[at] for at in order])
        blocks = await collect(node)
    assert seen(blocks) == chain.expected()
    assert [log.ordinal for log in blocks[1][1]] == ordinals


async def test_other_spellings_of_a_log_read_alike():
    def respelled(log):
        upper = {"address": "0x" + log["address"][2:].upper(), "logIndex": int(log["logIndex"], 16)}
        return {name: log[name] for name in log if name != "transactionHash"} | upper

    chain = MockChain().mine([Emitted(address(0xAB), (TOPIC,), 1)] * 2)
    async with MockNode(chain) as node:
        change_logs(
            node, lambda wanted, logs: [*map(respelled, logs), *(log | {"removed": True} for log in logs)]
        )
        assert seen(await collect(node)) == chain.expected()


@pytest.mark.parametrize("style", ["code 12", "null", "the block before"])
async def test_numbers_without_a_block_are_skipped(caplog, style):
    skipped = {1, 15, 16, 17, 47, 136, 137, 190, 198, 199}
    chain = MockChain().mine(*(None if n in skipped else [Emitted(TOKEN, (), n)] for n in range(1, 201)))
    async with MockNode(chain) as node:
        honest = node.eth_getBlockByNumber

        def by_number(blocks, tag, is_full):
            try:
                return honest(blocks, tag, is_full)
            except RpcError:
                if style == "code 12":
                    raise
                return None if style == "null" else by_number(blocks, hex(int(tag, 16) - 1), is_full)

        node.eth_getBlockByNumber = by_number
        assert seen(await collect(node)) == chain.expected()
        assert seen(await collect(node, first_block=1, last_block=199)) == chain.expected(last=199)
        assert await collect(node, first_block=15, last_block=17) == []
    assert not warnings_in(caplog)
