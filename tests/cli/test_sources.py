"""A pipeline's own source, and the flags and `[source]` keys that reach it."""

import asyncio
import json
import sys
from decimal import Decimal

import pytest

import shardstore
from shardstore import InputError, Pipeline, evm
from shardstore._cli import run as run_module
from shardstore._cli.targets import Target
from support.commands import cli, refused
from support.mock_chain import Emitted, MockChain, address, word
from support.mock_node import MockNode
from support.nodes import node_process
from support.paths import EXAMPLES
from support.rpc_proxy import Reply
from support.waiting import until, wait_until

ECHO = """
import json
from shardstore import Clock, Pipeline

def echo(locations, history, {parameters}):
    with open(__file__ + ".calls", "a") as calls:
        print(json.dumps([locations, [clock.number for clock in history], {options}]), file=calls)
    return [(Clock(len(history) + 1), None)]

pipeline = Pipeline(source=echo)
pipeline.store("add", name="s")(lambda out: out.add(0, "k", 1))
"""
FACTORY = """
from shardstore import Pipeline, evm

MADE = evm.Event("Made(address child)")
CHILDREN = evm.Factory(f"0x{0xFA:040x}", MADE, "child")
pipeline = Pipeline(source=evm.Source([evm.Filter(CHILDREN)], first_block=2))

@pipeline.store("set", "bigint")
async def seen(clock, events, chain, out):
    for log in events:
        value = await chain.call(log.address, "f() returns (uint)")
        out.set(0, f"{clock.number}:{int(log.address, 16)}", value)
"""
MADE = evm.Event("Made(address child)").topic
URL = "http://127.0.0.1:1/hunter2"


def echo(folder, parameters="**options", options="options"):
    (folder / "echo.py").write_text(ECHO.format(parameters=parameters, options=options))
    return folder / "echo.py"


def calls(folder):
    return [json.loads(line) for line in (folder / "echo.py.calls").read_text().splitlines()]


async def values(state, store="seen"):
    async with Target(str(state)).open() as db:
        return {key: value async for key, value in db[store].scan()}


def made(child):
    return Emitted(address(0xFA), (MADE,), child)


def of(*children):
    return [Emitted(address(child), (word(1),)) for child in children]


def chain_with_children():
    return MockChain().mine([made(10)], [made(20)], of(10, 20), [], of(20))


SEEN = {"2:250": 252, "3:20": 23, "5:20": 25}


@pytest.fixture
def factory(tmp_path):
    (tmp_path / "factory.py").write_text(FACTORY)
    return tmp_path / "factory.py"


def test_a_source_is_called_once_with_only_the_options_given(tmp_path):
    run = ["run", echo(tmp_path), "--state", tmp_path / "state"]
    cli(*run)
    flags = "--first-block latest --last-block 0 --confirmations safe --cache c --requests-per-second 0.5"
    cli(
        *run,
        "a",
        "queue://b",
        *flags.split(),
        "--concurrency",
        2,
        "--poll-seconds",
        3,
        "--rpc",
        "http://127.0.0.1:1",
    )
    options = {"first_block": "latest", "last_block": 0, "confirmations": "safe", "cache": "c"}
    options |= {"requests_per_second": 0.5, "concurrency": 2, "poll_seconds": 3}
    assert calls(tmp_path) == [[[], [], {}], [["a", "queue://b"], [1], options]]


def test_a_node_calls_it_in_the_same_way(tmp_path):
    source = '[source]\nurl = ["a", "b"]\ncache = "c"\nconfirmations = 0\nrequests_per_second = 5\n'
    for table in ("", source):
        with node_process(tmp_path, [], table, pipeline=str(echo(tmp_path)), placement="tasks") as node:
            wait_until(lambda: node.logged("indexing ended"))
    options = {"cache": str(tmp_path / "c"), "confirmations": 0, "requests_per_second": 5}
    assert calls(tmp_path) == [[[], [], {}], [["a", "b"], [1], options]]


def test_an_option_that_a_source_does_not_take_or_needs_makes_no_state(tmp_path):
    run = ["run", echo(tmp_path, "last_block", "last_block"), "x", "--state", tmp_path / "state"]
    assert "does not take cache" in refused(*run, "--last-block", 5, "--cache", "c")
    assert "last_block" in refused(*run)
    assert not (tmp_path / "state").exists()
    cli(*run, "--last-block", 5)
    assert calls(tmp_path) == [[["x"], [], 5]]


@pytest.mark.parametrize("source", ["logs.csv", [], lambda locations: [], asyncio.sleep])
def test_a_source_that_cannot_be_called_is_refused_where_it_is_declared(source):
    with pytest.raises(InputError, match="source"):
        Pipeline(source=source)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["factory.py", URL, "--address", address(1)], "beside the pipeline's own source"),
        (["factory.py", "logs.jsonl", "--topic", word(1)], "beside the pipeline's own source"),
        (["factory.py", "logs.jsonl"], "'seen'.*--rpc"),
        (["factory.py", "logs.jsonl", "--rpc", "ws://127.0.0.1:1/hunter2"], "http://HOST"),
        (["factory.py", URL, "--cache", URL], "cache must name a folder"),
        ([EXAMPLES / "candles.py", URL, "logs.jsonl"], "cannot be combined"),
        ([EXAMPLES / "candles.py", "logs.jsonl", "--cache", "c"], "cache is for a URL"),
        ([URL, "factory.py"], "Name the .py file first"),
    ],
)
def test_wrong_flags_make_no_state_and_show_no_url(factory, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(run_module, "configure_logs", lambda: None)
    (tmp_path / "logs.jsonl").write_text("")
    with pytest.raises(InputError, match=words) as raised:
        run_module.run_command([*map(str, arguments), "--state", "state"], standalone_mode=False)
    assert "hunter2" not in str(raised.value)
    assert not (tmp_path / "state").exists()


def test_wrong_usage_shows_no_url(factory):
    assert "Missing argument 'SOURCE...'" in cli("run", factory, status=2).stderr
    assert "'http://...' is not a number" in cli("run", factory, "--first-block", URL, status=2).stderr


async def test_several_urls_and_a_finalized_head(factory, tmp_path):
    chain = chain_with_children()
    async with MockNode(chain) as down, MockNode(chain, final_depth=0) as spare:
        down.respond = lambda body: Reply(status=503)
        flags = ["--confirmations", "finalized", "--last-block", 5, "--poll-seconds", 0.01]
        done = await asyncio.to_thread(
            cli, "run", factory, f"{down.url}/hunter2", spare.url, *flags, "--state", tmp_path / "s"
        )
    assert await values(tmp_path / "s") == SEEN
    assert down.requests and "hunter2" not in done.stderr
    assert ["finalized", False] in [call["params"] for call in spare.calls]


async def test_a_state_that_began_at_the_head_keeps_its_children(factory, tmp_path):
    chain = MockChain().mine([], [made(10)], [made(20)])
    run = ["run", factory, "--first-block", "latest", "--undo-blocks", 2, "--state", tmp_path / "state"]
    async with MockNode(chain) as node:
        for more in ([], [[]] * 5, [of(10, 20)]):
            await asyncio.to_thread(cli, *run, node.url, "--last-block", chain.mine(*more).head)
    assert await values(tmp_path / "state") == {"3:250": 253, "9:20": 29}


async def test_files_with_a_node_and_a_cache_for_their_calls(factory, tmp_path):
    chain = chain_with_children()
    (logs := tmp_path / "logs.json").write_text(
        json.dumps([log for one in chain.blocks[2:] for log in one.logs])
    )
    async with MockNode(chain, final_depth=0) as node:
        flags = ["--rpc", node.url, "--cache", tmp_path / "cache"]
        await asyncio.to_thread(
            cli, "run", factory, logs, *flags, "--state", tmp_path / "first", "--workers", 1
        )
        node.requests.clear()

        def serve():
            source = f'[source]\nfiles = ["logs.json"]\nrpc = "{node.url}"\ncache = "cache"\n'
            with node_process(tmp_path, [], source, pipeline=str(factory), placement="tasks") as serving:
                wait_until(lambda: serving.logged("indexing ended"))

        await asyncio.to_thread(serve)
    assert await values(tmp_path / "first") == await values(tmp_path / "state") == SEEN
    assert "eth_call" not in {call["method"] for call in node.calls}


async def test_a_node_answers_and_stops_while_its_source_blocks(tmp_path):
    (tmp_path / "waiting.py").write_text(
        "import time\n"
        "from shardstore import Clock, Pipeline\n"
        "def source(locations, history):\n"
        "    yield Clock(1), None\n"
        "    time.sleep(100)\n"
        "pipeline = Pipeline(source=source)\n"
        "pipeline.store('add', name='s')(lambda out: out.add(0, 'k', 1))\n"
    )
    with node_process(tmp_path, [], pipeline="waiting.py", placement="tasks") as node:
        async with shardstore.connect(node.address) as db, asyncio.timeout(30):
            assert await until(lambda: db["s"].get("k")) == 1
        node.process.terminate()
        assert node.process.wait(30) == 0


async def test_the_trades_example_resumes_as_its_file_grows(tmp_path):
    lines = (EXAMPLES / "trades.jsonl").read_text().splitlines(keepends=True)
    run = ["run", EXAMPLES / "trades.py", tmp_path / "trades.jsonl", "--state", tmp_path / "state"]
    for count in (4, 6):
        (tmp_path / "trades.jsonl").write_text("".join(lines[:count]))
        summary = cli(*run).stdout
    assert "2 blocks applied, 4 skipped" in summary
    volumes = await values(tmp_path / "state", "volumes")
    assert volumes == {
        "market:BTC-USD": 360,
        "market:ETH-USD": Decimal("10001.05"),
    }
    (candle,) = (await values(tmp_path / "state", "candles")).values()
    assert list(map(float, candle.values())) == [2001.3, 2003, 1999.7, 2000.2, 4]
    (tmp_path / "trades.jsonl").write_text("".join([*lines, lines[0]]))
    assert "trades.jsonl:7: ids must rise" in refused(*run)
