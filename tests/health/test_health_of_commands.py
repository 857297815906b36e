"""`run --http` and `dev`, as processes."""

import asyncio
import json
import re
import signal
import socket
import sqlite3
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
from click.testing import CliRunner
from watched import KEY, LOG, PIPELINE, pipeline_in, watching

from shardstore import InputError
from shardstore._cli import commands
from shardstore._node.http_beside import http_listener
from support.commands import COMMAND, PYTHON, environment, start
from support.mock_chain import MockChain
from support.mock_node import MockNode
from support.transfers import write_transfers
from support.waiting import until

WITHOUT_THE_EXTRA = "import sys; sys.modules['uvicorn'] = None; from shardstore._cli import main; main()"


@contextmanager
def running(folder, *command, **variables):
    """Gives the process, and a function that waits for a pattern in its output."""
    output = folder / "output"
    with output.open("w") as file:
        process = start(*command, stdout=file, stderr=file, env=environment(**variables), cwd=folder)
    try:
        yield process, lambda pattern: until(lambda: re.search(pattern, output.read_text()))
    finally:
        process.kill()
        process.wait()


async def count_at(server):
    return (await server.web.get("/v1/get?store=logs&key=count")).json()["value"]


async def test_run_serves_the_api_and_waits_for_its_sink(tmp_path):
    chain, origin = MockChain().mine(*[LOG] * 3), "http://localhost:5173"
    flags = ["--http", 0, "--cors-origin", origin, "--sink", "sqlite:///out.db", "--poll-seconds", 0.05]
    other = sqlite3.connect(tmp_path / "out.db", isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    async with MockNode(chain) as provider:
        command = [*COMMAND, "run", pipeline_in(tmp_path), f"{provider.url}/{KEY}", *flags]
        with running(tmp_path, *command, SHARDSTORE_TOKEN="token") as (process, printed):
            url = json.loads((await printed('.*"serving".*\n'))[0])["http"]
            async with watching(url) as anyone, watching(url, "token") as server:
                assert await anyone.unready("sink 1 is not open yet") == "starting"
                other.close()
                assert await anyone.ready() == "live"
                assert (await anyone.web.get("/metrics")).status_code == 401
                assert "text/html" in (await anyone.web.get("/")).headers["content-type"]
                await server.at(3)
                assert await count_at(server) == "3"
                assert (await server.metrics())["commit_seconds_count"] == 4
                reply = await server.web.get("/v1/stats", headers={"Origin": origin})
                assert reply.headers["access-control-allow-origin"] == origin
                async with server.web.stream("GET", "/v1/deltas"):  # which must not keep it from ending
                    process.terminate()
                    assert await asyncio.to_thread(process.wait, 30) == 143
    assert "Traceback" not in (tmp_path / "output").read_text()


async def test_dev_keeps_one_address_through_a_crash_and_a_rebuild(tmp_path):
    write_transfers(tmp_path / "logs.jsonl", blocks=5)
    (tmp_path / "crash-3").touch()
    with socket.socket() as other:
        with suppress(OSError):  # then it is taken already
            other.bind(("127.0.0.1", 7422))
            other.listen()
        with running(tmp_path, *COMMAND, "dev", pipeline_in(tmp_path), "logs.jsonl") as (process, printed):
            url = (await printed("the page is at (.*)\n"))[1]
            assert not url.endswith(":7422/")
            async with watching(url) as server:
                await printed("the run failed")
                assert await server.unready("stopped on an error") == "failing"
                assert "ValueError" in (await server.at(2))["reasons"][0] and await count_at(server) == "8"

                (tmp_path / "crash-3").rename(tmp_path / "hold-2")
                pipeline_in(tmp_path, PIPELINE.replace("found * 1", "found * 10"))
                assert await server.unready("being rebuilt") == "rebuilding"
                assert await count_at(server) == "8"
                (tmp_path / "hold-2").unlink()
                await printed("\nwaiting for a save")
                assert await server.ready() == "finished" and await count_at(server) == "200"

                (child,) = psutil.Process(process.pid).children()
                child.kill()
                reader, writer = await asyncio.open_connection("127.0.0.1", server.web.base_url.port)
                with suppress(ConnectionError):
                    assert await asyncio.wait_for(reader.read(), 30) == b""  # it is not left waiting
                writer.close()
            process.send_signal(signal.SIGINT)
            assert await asyncio.to_thread(process.wait, 30) == 130


async def test_dev_works_without_the_extra(tmp_path):
    write_transfers(tmp_path / "logs.jsonl", blocks=5)
    command = [*PYTHON, "-c", WITHOUT_THE_EXTRA, "dev", pipeline_in(tmp_path), "logs.jsonl"]
    with running(tmp_path, *command) as (_, printed):
        await printed("(?s)need the `http` extra.*5 blocks applied.*waiting for a save")


def test_http_needs_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with (
        pytest.raises(InputError, match="needs the `http` extra, and uvicorn is missing"),
        http_listener("0"),
    ):
        pass


@pytest.mark.parametrize("text", ["0", ":0", "localhost:0", "tcp://127.0.0.1:0", "http://127.0.0.1:0/"])
def test_forms_of_an_address(text):
    with http_listener(text) as (listener, address):
        assert listener.getsockname() == ("127.0.0.1", address.port)
        with pytest.raises(InputError, match="--http: cannot listen on"), http_listener(str(address.port)):
            pass


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.0.0.0:0", "needs a token"),
        ("", "no address"),
        ("localhost", "no address"),
        ("70000", "no address"),
        (f"https://provider.example/{KEY}", "that URL is no address"),
    ],
)
def test_addresses_that_are_refused(text, message, monkeypatch):
    for variable in ("SHARDSTORE_TOKEN", "SHARDSTORE_READ_TOKEN"):
        monkeypatch.delenv(variable, raising=False)
    with pytest.raises(InputError, match=message), http_listener(text):
        pass


@pytest.mark.parametrize("flag", ["--stall-seconds=nan", "--stall-seconds=0", "--cors-origin=localhost"])
def test_wrong_flags(flag):
    result = CliRunner().invoke(commands, ["run", "indexer.py", "--http", "0", flag])
    assert result.exit_code == 2 and f"Invalid value for '{flag.partition('=')[0]}'" in result.output
