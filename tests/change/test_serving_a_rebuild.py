"""`serve --rebuild`."""

import asyncio
import sqlite3
from contextlib import closing

import httpx
import pytest
from projects import load, write

import shardstore
from shardstore import UnavailableError, sinks
from support.commands import refused
from support.nodes import NodeProcess
from support.waiting import wait_until

INDEXER = """
import pathlib
from shardstore import Clock, Pipeline
from support.waiting import wait_until

def source(locations, history):
    for number in range(1, 11):
        wait_until(lambda: number != 5 or not pathlib.Path(__file__).with_name("held").exists(), 120)
        yield Clock(number), 1

pipeline = Pipeline(source=source, on_change="stop")
pipeline.store("add", name="sums")(lambda events, out: out.add(0, "k", {factor} * events))
pipeline.store("add", name="kept")(lambda events, out: out.add(0, "k", events))
"""
CONFIG = """
listen = "tcp://127.0.0.1:0"
path = "state"
placement = "tasks"
pipeline = "indexer.py"
http.listen = "tcp://127.0.0.1:0"
sinks = [{url = "sqlite:///sink.db"}]
"""


@pytest.fixture
async def node(tmp_path):
    """It rebuilds, and cannot finish while the file `held` is there."""
    old = load(tmp_path / "old", indexer=INDEXER.format(factor=1))
    async with (
        shardstore.open(old.stores, tmp_path / "state") as db,
        sinks.open(f"sqlite:///{tmp_path}/sink.db", db) as sink,
    ):
        await old.run(db, old.source([], []), on_event=sink.apply)
    write(tmp_path, indexer=INDEXER.format(factor=2))
    (tmp_path / "held").touch()
    (tmp_path / "node.toml").write_text(CONFIG)
    started = NodeProcess(tmp_path / "node.toml", "--rebuild")
    yield started
    started.kill()


async def test_a_node_answers_from_the_old_state_until_it_answers_from_the_new(node, tmp_path):
    answers = {"http": [], "tcp": []}

    async def by_http(client):
        assert (await client.get("/healthz")).status_code == 200
        return int((await client.get("/v1/get?store=sums&key=k")).raise_for_status().json()["value"])

    async def by_tcp():
        """The switch ends a connection, and the next one must be taken at once."""
        for is_last_try in (False, True):
            try:
                async with shardstore.connect(node.address) as db:
                    return await db["sums"].get("k")
            except UnavailableError as error:
                assert "rebuilt" in str(error) and not is_last_try

    async def poll(name, ask):
        while answers[name].count(20) < 3:
            answers[name].append(await ask())
            if min(map(len, answers.values())) == 5:
                (tmp_path / "held").unlink(missing_ok=True)

    async with (
        asyncio.timeout(60),
        httpx.AsyncClient(base_url=node.http, trust_env=False, verify=False) as client,
        shardstore.connect(node.address) as early,
    ):
        events = early.subscribe()
        assert (await early.stats())["stores"]["sums"]["keys"] == 1
        await asyncio.gather(poll("http", lambda: by_http(client)), poll("tcp", by_tcp))
        with pytest.raises(UnavailableError, match="rebuilt its state"):
            await anext(events)
    for values in answers.values():
        assert values == [10] * (len(values) - 3) + [20] * 3 and len(values) >= 8
    wait_until(lambda: node.logged("indexing ended"))
    with closing(sqlite3.connect(tmp_path / "sink.db")) as sink:
        assert sink.execute("SELECT value FROM sums").fetchall() == [("20",)]


def test_a_node_that_is_stopped_meanwhile_keeps_the_old_state(node, tmp_path):
    wait_until(lambda: node.logged("rebuilding"))
    node.process.terminate()
    assert node.process.wait(30) == 0
    with shardstore.read(tmp_path / "state") as state:
        assert state["sums"].get("k") == 10
    assert "module 'sums' changed" in refused("serve", node.config)
