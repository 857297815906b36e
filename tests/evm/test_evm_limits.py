"""`follow` finds a provider's limits, recovers from what only looked like one, and keeps up."""

import asyncio
import random
import time
from contextlib import aclosing
from itertools import cycle

import pytest

from shardstore.errors import UnavailableError
from support.mock_chain import Emitted, MockChain, address, seen, word
from support.mock_node import (
    MockNode,
    RpcError,
    calls_in,
    collect,
    follow,
    warnings_in,
    width_of,
    without_sockets,
)
from support.rpc_proxy import Reply, rpc_error
from support.waiting import until, until_idle

TOKEN = address(0x11)


def chain_of(length, every=1):
    return MockChain().mine(*([Emitted(TOKEN, (), n)] * (n % every == 0) for n in range(1, length + 1)))


def refuse(node, rule):
    honest = node.respond
    node.respond = lambda body: rule(body) or honest(body)


def widest(body):
    return max(map(width_of, calls_in(body)))


def list_of_errors(body, message, status):
    return Reply([{"id": call["id"], "error": {"code": 31, "message": message}} for call in body], status)


@pytest.mark.parametrize(
    "refusal",
    [
        lambda body: list_of_errors(body, "Batch of more than 3 requests are not allowed on free tier", 500),
        lambda body: list_of_errors(body, "Upgrade your plan", 200),
        lambda body: list_of_errors(body[:1], "batch too large", 200),
        lambda body: Reply(b"", 502),
        lambda body: Reply(b"", 429),
        lambda body: Reply(hang_up=True),
    ],
)
async def test_batches_shrink_whatever_the_refusal(refusal):
    async with MockNode(chain_of(200, every=2), has_times=False) as node:
        refuse(node, lambda body: len(calls_in(body)) > 3 and refusal(body))
        assert seen(await collect(node)) == node.chain.expected()
    assert sum(len(calls_in(body)) in (2, 3) for body in node.requests) > 30
    assert sum(len(calls_in(body)) > 3 for body in node.requests) < 50


@pytest.mark.parametrize("refusal", [Reply(b"", 502), Reply(hang_up=True), rpc_error(-32603, "oops", 500)])
async def test_a_heavy_range_shrinks_and_later_ones_grow_back(refusal):
    def heavy(body):
        spans = [call["params"][0] for call in calls_in(body) if width_of(call) > 8]
        return any(int(span["fromBlock"], 16) < 100 for span in spans) and refusal

    async with MockNode(chain_of(3000, every=3)) as node:
        refuse(node, heavy)
        assert seen(await collect(node)) == node.chain.expected()
    assert max(map(widest, node.requests)) >= 256


async def test_batches_grow_back():
    async with MockNode(chain_of(2000), has_times=False) as node:
        refuse(node, lambda body: len(node.requests) < 40 and len(calls_in(body)) > 3 and Reply(b"", 502))
        assert seen(await collect(node)) == node.chain.expected()
    assert max(len(calls_in(body)) for body in node.requests[-20:]) >= 50


async def test_an_error_quotes_the_provider():
    async with MockNode(chain_of(200)) as node:
        error = {"id": 1, "error": {"code": 31, "message": "Your plan ended on Monday"}}
        refuse(node, lambda body: calls_in(body)[0]["method"] == "eth_getLogs" and Reply([error], 500))
        with pytest.raises(UnavailableError, match="Your plan ended on Monday"):
            await collect(node, retries=2)


@pytest.mark.parametrize(
    "failure", [rpc_error(-32011, "no backend is currently healthy", 503), rpc_error(-32000, "try later")]
)
async def test_ranges_recover_at_once_from_an_outage(caplog, failure):
    chain, counts = chain_of(20_000, every=50), []
    for length in (0, 8):
        failures = [failure] * length

        def rule(body, failures=failures):
            if (width := widest(body)) > 512:
                return rpc_error(-32602, "the range is limited to 512 blocks")
            return width and failures and len(node.requests) > 50 and failures.pop()

        async with MockNode(chain) as node:
            refuse(node, rule)
            assert seen(await collect(node, concurrency=1)) == chain.expected()
        counts.append(len(node.requests) - length)
    assert counts[1] <= counts[0] + 15
    assert len(warnings_in(caplog)) <= 1


@pytest.mark.parametrize(
    ("most", "message"),
    [(1000, "exceed max addresses"), (100, "too many addresses"), (300, "invalid params")],
)
@pytest.mark.parametrize("position", ["address", "topics"])
async def test_long_lists_are_split(caplog, position, most, message):
    values = [address(0x1000 + at) for at in range(1001)]
    emitted = [Emitted(values[at], (word(values[at]),), at) for at in (1000, 3, 500, 4)]
    chain = MockChain().mine(emitted, *[[]] * 70, emitted, [Emitted(TOKEN, (word(1),))])
    async with MockNode(chain) as node:
        honest = node.eth_getLogs

        def limited(blocks, wanted):
            if max(map(len, [wanted.get("address", ()), *wanted.get("topics", ())])) > most:
                raise RpcError(-32000, message)
            return honest(blocks, wanted)

        node.eth_getLogs = limited
        blocks = await collect(node, **{position: values if position == "address" else [values]})
    assert seen(blocks) == chain.expected(last=chain.head - 1)
    assert not warnings_in(caplog)


@pytest.mark.parametrize("every", [1, 40])
async def test_a_chain_that_outruns_single_requests_is_kept_up_with(every):
    """Time is counted in round trips, in each of which the chain gains two and a half blocks."""
    chain, lags, under_way, gains = chain_of(5), [], [], cycle([2, 3])

    async def run_the_clock():
        while True:
            # A trip ends once the follower has sent all that it can.
            await until(lambda: under_way)
            await until_idle()
            for _ in range(next(gains)):
                chain.mine([Emitted(TOKEN, ())] * (chain.head % every == 0))
            while under_way:
                under_way.pop().set()

    async def travel(reply):
        under_way.append(arrived := asyncio.Event())
        await arrived.wait()

    async with MockNode(chain) as node, aclosing(follow(node, address=TOKEN)) as source:
        node.travel = travel
        clock = asyncio.create_task(run_the_clock())
        with without_sockets(random.Random(0)):
            async for block, _ in source:
                lags.append(chain.head - block.number)
                if chain.head > 200:
                    break
        clock.cancel()
    assert max(lags[-50:]) <= 25


async def test_requests_keep_under_the_stated_rate(caplog):
    moments = []

    def limit(body):
        moments.extend([now := time.monotonic()] * len(calls_in(body)))
        return sum(now - moment < 1 for moment in moments) > 100 and Reply(status=429)

    async with MockNode(chain_of(150), has_times=False) as node:
        refuse(node, limit)
        assert seen(await collect(node, requests_per_second=100)) == node.chain.expected()
    assert len(moments) > 150
    assert not warnings_in(caplog)


async def test_many_retries_draw_one_warning(caplog):
    async with MockNode(chain_of(300)) as node:
        refuse(node, lambda body: len(node.requests) % 3 == 0 and Reply(status=429))
        assert seen(await collect(node)) == node.chain.expected()
    (warning,) = warnings_in(caplog)
    assert "requests_per_second" in warning
