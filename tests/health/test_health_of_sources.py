"""Lag and readiness, as a provider and a run go wrong and recover."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial
from urllib.parse import urlsplit

import pytest
from watched import LOG, PIPELINE, indexing, mining, source_table

from support.mock_chain import MockChain, address
from support.mock_node import MockNode
from support.rpc_proxy import Reply
from support.transfers import write_transfers

SPARSE = f'address = "{address(1)}"'
CALLING = f"""
@pipeline.store("add")
async def called(chain, out):
    out.add(0, "sum", await chain.call("{address(1)}", "f() returns (uint)"))
"""


@asynccontextmanager
async def refusing(provider):
    await provider.__aexit__()
    yield
    provider._server = await asyncio.start_server(provider._serve, "127.0.0.1", urlsplit(provider.url).port)


@asynccontextmanager
async def hanging(provider):
    back = asyncio.Event()
    provider.travel = lambda reply: back.wait()
    yield
    back.set()


@asynccontextmanager
async def quoting_the_key(provider):
    provider.respond = lambda body: Reply({"message": "s3cretApiKey is down"}, status=503)
    yield
    del provider.respond


@asynccontextmanager
async def stuck(provider, back=0):
    blocks = provider.chain.blocks[: provider.chain.head + 1 - back]
    provider.route = lambda body: [blocks] * (len(body) if isinstance(body, list) else 1)
    yield
    del provider.route


@asynccontextmanager
async def without_a_head(provider):
    provider.eth_getBlockByNumber = lambda *arguments: None
    yield
    del provider.eth_getBlockByNumber


@pytest.mark.parametrize(
    ("fault", "reason", "errors"),
    [
        (refusing, "no RPC endpoint is answering", True),
        (hanging, "no RPC endpoint is answering", False),
        (quoting_the_key, "no RPC endpoint is answering", True),
        (stuck, "head has stood at block", False),
        (partial(stuck, back=10), "is below block", False),
        (without_a_head, "has not told its head", False),
    ],
)
async def test_a_faulty_provider_shows_until_it_recovers(tmp_path, fault, reason, errors):
    chain = MockChain().mine(*[LOG] * 20)
    async with (
        MockNode(chain) as provider,
        mining(chain),
        indexing(tmp_path, source_table(provider), stall_seconds=1) as node,
    ):
        assert await node.ready() == "live"
        async with fault(provider):
            assert await node.unready(reason) == "failing"
            status = await node.status(lambda status: reason in str(status["reasons"]))
            assert (await node.web.get("/healthz")).status_code == 200
            before, after = await node.metrics(), await node.metrics()
            assert after["ready"] == 0 and after["lag_seconds"] > before["lag_seconds"] > 0.5
            assert after["rpc_errors_total"][0] > 0 or not errors
            if "endpoint" in reason:
                assert after["rpc_up"] == [0] and provider.url.removeprefix("http://") in status["reasons"][0]
        await node.ready()
        await node.status(lambda now: now["head"]["number"] > status["head"]["number"])
        assert (await node.metrics())["rpc_up"] == [1]


async def test_a_node_for_calls_that_is_down_shows_too(tmp_path):
    chain = MockChain().mine(LOG)
    async with MockNode(chain) as provider, MockNode(chain) as for_calls, mining(chain):
        tables = source_table(provider, more=f'rpc = "{for_calls.url}"')
        async with indexing(tmp_path, tables, PIPELINE + CALLING, stall_seconds=1) as node:
            await node.ready()
            async with refusing(for_calls):
                await node.unready("no RPC endpoint is answering")
                working = {one["name"]: one["working"] for one in (await node.status())["endpoints"]}
                assert working == {provider.url[7:]: True, for_calls.url[7:]: False}
            await node.ready()


async def test_a_spare_keeps_the_node_ready(tmp_path):
    chain = MockChain().mine(LOG)
    async with (
        MockNode(chain) as first,
        MockNode(chain) as spare,
        indexing(tmp_path, source_table(first, spare)) as node,
    ):
        await node.ready()
        async with refusing(first):
            chain.mine(LOG)
            await node.at(2)
            status = await node.status(lambda status: not status["endpoints"][0]["working"])
            assert status["ready"] and status["endpoints"][1]["working"]
            assert [one["errors"] > 0 for one in status["endpoints"]] == [True, False]
        await node.status(lambda status: status["endpoints"][0]["working"])


async def test_progress_toward_the_head_with_an_old_last_log(tmp_path):
    chain = MockChain().mine(*[[]] * 100, LOG, LOG, *[[]] * 1000)
    (tmp_path / "hold-102").touch()
    tables = source_table(provider := await MockNode(chain).__aenter__(), more=SPARSE)
    tables += 'first_block = 2\nconfirmations = 101\ncache = "cache"'
    async with provider, indexing(tmp_path, tables, path="state", memory_bytes=1 << 20) as node:
        status = await node.at(101)
        assert await node.unready("900 blocks behind") == "catching_up"
        figures = [status[name] for name in ("first_block", "chain_head", "target_block", "lag_blocks")]
        assert figures == [2, 1102, 1001, 900] and status["share_done"] == pytest.approx(0.1)
        assert 900 * 12 < status["lag_seconds"] < 900 * 12 + 60
        assert [(one["name"], one["kind"], one["inputs"]) for one in status["modules"]] == [
            ("found", "map", ["events"]),
            ("logs", "store", ["clock", "found"]),
        ]
        chain.mine(*[[]] * 10)
        await node.status(lambda status: status["lag_blocks"] == 910)  # seen although the run is held up

        (tmp_path / "hold-102").unlink()
        await node.at(1011)
        assert await node.ready() == "live"
        metrics = await node.metrics()
        assert (metrics["chain_head_block"], metrics["lag_blocks"], metrics["ready"]) == (1112, 0, 1)
        assert 0 < metrics["memory_bytes"] < metrics["memory_budget_bytes"] == 1 << 20
        assert metrics["cache_misses_total"] > 0 and metrics["rpc_errors_total"] == [0]
        assert abs(metrics["rpc_requests_total"][0] - len(provider.requests)) < 10


async def test_a_second_run_hits_the_cache_and_finishes_at_its_last_block(tmp_path):
    async with MockNode(MockChain().mine(*[LOG, []] * 100)) as provider:
        tables = source_table(provider, more=f'last_block = 50\ncache = "{tmp_path}/cache"')
        for is_cached in (False, True):
            async with indexing(tmp_path, tables) as node:
                status = await node.status(lambda status: status["state"] == "finished")
                assert (status["cache"]["hits"] > 0, status["cache"]["misses"] > 0) == (
                    is_cached,
                    not is_cached,
                )
                assert (status["ready"], status["chain_head"], status["target_block"]) == (True, 200, 50)
                assert (status["lag_blocks"], status["lag_seconds"], status["share_done"]) == (0, 0, 1)


async def test_reorgs_are_listed_and_a_stuck_handler_fails(tmp_path):
    chain = MockChain().mine(*[LOG] * 5)
    async with (
        MockNode(chain) as provider,
        indexing(tmp_path, source_table(provider), stall_seconds=1) as node,
    ):
        await node.at(5)
        chain.reorg(2, LOG, LOG, LOG)
        await node.at(6)
        chain.reorg(1, [], [])
        assert [(one["to"], one["depth"]) for one in (await node.at(7))["reorgs"]] == [(5, 1), (3, 2)]
        assert (await node.metrics())["reorgs_total"] == 2
        (tmp_path / "hold-8").touch()
        async with mining(chain):
            assert await node.unready("no block was indexed for") == "failing"
            (tmp_path / "hold-8").unlink()
            await node.ready()


async def test_files_have_a_target_and_finish(tmp_path):
    write_transfers(tmp_path / "logs.jsonl")
    (tmp_path / "hold-11").touch()
    async with indexing(tmp_path, f'[source]\nfiles = ["{tmp_path}/logs.jsonl"]') as node:
        status = await node.at(10)
        assert (status["target_block"], status["lag_blocks"], status["chain_head"]) == (30, 20, None)
        assert status["share_done"] == pytest.approx(0.1 + 0.9 * 10 / 30)
        assert await node.unready("40% of the files are indexed") == "catching_up"
        (tmp_path / "hold-11").unlink()
        assert await node.ready() == "finished"
        shares = {one["name"]: one["time_share"] for one in (await node.status())["modules"]}
        assert set(shares) == {"found", "logs"} and min(shares.values()) > 0
        assert sum(shares.values()) == pytest.approx(1)


WRAPPING = """
from shardstore import evm

async def only_with_logs(locations, history, **options):
    async for clock, events in evm.follow(locations, history=history, **options):
        if events:
            yield type(clock)(clock.number, clock.timestamp), events

pipeline.source = only_with_logs
"""
OWN = """
import asyncio
from shardstore import Clock, UnavailableError

async def own(locations, history):
    if (HERE / "down").exists():
        raise UnavailableError("wss://user:s3cretApiKey@provider.example/s3cretApiKey is down")
    for number in range(1, 2000):
        yield Clock(number), []
        await asyncio.sleep(0.05)  # the block time
        await until(lambda: not (HERE / "quiet").exists(), 120)

pipeline.source = own
"""


async def test_a_source_that_wraps_follow_and_drops_blocks_catches_up(tmp_path):
    async with (
        MockNode(MockChain().mine(LOG, *[[]] * 300)) as provider,
        indexing(tmp_path, source_table(provider), PIPELINE + WRAPPING) as node,
    ):
        status = await node.status(lambda status: status["ready"] and status["chain_head"])
        assert (status["head"]["number"], status["chain_head"], status["lag_blocks"]) == (1, 301, 0)


async def test_a_source_of_ones_own_is_ready_once_the_run_waits_for_it(tmp_path):
    for name in ("down", "hold-3"):
        (tmp_path / name).touch()
    async with indexing(tmp_path, "", PIPELINE + OWN, stall_seconds=1) as node:
        assert await node.unready("paused by an error") == "failing"
        await node.status(lambda status: "wss://provider.example is down" in str(status["reasons"]))
        (tmp_path / "down").unlink()
        await node.at(2)
        assert await node.unready("has more blocks waiting") == "catching_up"
        (tmp_path / "hold-3").unlink()
        assert await node.ready() == "live"
        (tmp_path / "quiet").touch()
        assert await node.unready("has given no block for") == "failing"
