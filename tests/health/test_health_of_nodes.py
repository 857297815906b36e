"""Readiness, as shards and sinks go wrong and recover."""

import socket
import sqlite3
import threading
from contextlib import closing

from watched import KEY, LOG, Watcher, indexing, source_table, watching

import shardstore
from shardstore._node.hub import Hub
from shardstore._storage.writer import StateWriter
from support import counting
from support.mock_chain import MockChain
from support.mock_node import MockNode
from support.nodes import node_process
from support.waiting import until
from support.web import web_node

HTTP = '[http]\nlisten = "tcp://127.0.0.1:0"\n'


async def test_frozen_and_dead_shards(tmp_path):
    with node_process(tmp_path, counting.STORES, HTTP, {"SHARDSTORE_TOKEN": KEY}, stall_seconds=1) as process:
        async with watching(process.http) as anyone, watching(process.http, KEY) as operator:
            assert await anyone.ready() == "serving"
            assert (await anyone.web.get("/v1/status")).status_code == 401
            async with shardstore.connect(process.address, token=KEY) as db:
                await counting.count_on(db, 5, lambda number: None)
                await db.undo(3)
            status = await operator.status(lambda status: status["memory"]["bytes"])
            assert [(one["to"], one["depth"]) for one in status["reorgs"]] == [(3, 2)]

            shard = process.shards()[0]
            shard.suspend()
            assert await anyone.unready("has not answered for") == "failing"
            await until(lambda: process.logged("not ready"))
            shard.resume()
            await anyone.ready()

            shard.kill()
            assert await anyone.unready("the database is recovering") == "failing"
            await anyone.ready()
            assert (await operator.at(3))["reorgs"] == status["reorgs"]  # the replayed undo is no new one
            assert (await operator.metrics())["recoveries_total"] == 1


async def test_a_disk_that_hangs_shows_until_it_recovers(tmp_path, monkeypatch):
    works, write = threading.Event(), StateWriter.write
    async with web_node(counting.STORES, path=str(tmp_path / "state"), stall_seconds=0.2) as node:
        watcher = Watcher(node.web)
        await watcher.ready()
        monkeypatch.setattr(StateWriter, "write", lambda *arguments: works.wait(30) and write(*arguments))
        try:
            async with node.db.block(shardstore.Clock(1), wait=False):
                pass
            assert await watcher.unready("for the shards or the disk") == "failing"
            assert (await watcher.status())["reasons"][0].startswith("block 1 has waited")
        finally:
            works.set()
        await watcher.ready()
        await watcher.at(1)


async def test_a_clean_stop_is_named_as_one(monkeypatch):
    seen, see_off = [], Hub.see_off

    async def asking_first(hub):
        if node.engine.status.stopped:
            async with watching(node.url) as watcher:
                seen.append((await watcher.status())["reasons"])
        await see_off(hub)

    monkeypatch.setattr(Hub, "see_off", asking_first)
    async with web_node(counting.STORES) as node:
        await Watcher(node.web).ready()
    assert seen == [["shardstore is shutting down"]]


async def test_a_sink_that_hangs_lags_until_it_recovers(tmp_path):
    sinks = "".join(f'[[sinks]]\nurl = "sqlite:///{tmp_path}/{name}.db"\n' for name in ("free", "locked"))
    async with web_node(counting.STORES, sinks, stall_seconds=0.5) as node:
        watcher = Watcher(node.web)
        await counting.count_on(node.db, 2, lambda number: None)
        await watcher.status(lambda status: [one["lag_blocks"] for one in status["sinks"]] == [0, 0])
        with closing(sqlite3.connect(tmp_path / "locked.db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            await counting.count_on(node.db, 3, lambda number: None)
            assert await watcher.unready("sink 2 has taken no block") == "failing"
            await watcher.status(lambda status: [one["lag_blocks"] for one in status["sinks"]] == [0, 3])
            assert (await watcher.metrics())["sink_lag_blocks"] == [0, 3]
        await watcher.ready()
        assert (await watcher.metrics())["sink_lag_blocks"] == [0, 0]


async def test_a_sink_that_fails_pauses_a_pipeline_until_it_recovers(tmp_path, monkeypatch):
    monkeypatch.setattr("shardstore.sinks._sqlite.LOCK_WAIT_SECONDS", 0.1)
    chain, sink = MockChain().mine(LOG), f'[[sinks]]\nurl = "sqlite:///{tmp_path}/out.db"'
    async with MockNode(chain) as provider, indexing(tmp_path, source_table(provider) + sink) as node:
        await node.status(lambda status: status["ready"] and status["sinks"][0]["lag_blocks"] == 0)
        with closing(sqlite3.connect(tmp_path / "out.db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            chain.mine(LOG)
            assert await node.unready("sink 1 is failing") == "failing"
            (status,) = (await node.at(2))["sinks"]
            assert status["lag_blocks"] == 1 and "another writer" in status["error"]
        assert await node.ready() == "live"
        assert (await node.metrics())["sink_up"] == [1]


async def test_a_sink_that_is_down_is_named_without_its_password():
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{dead.getsockname()[1]}/db"
        async with web_node(
            counting.STORES, f'[[sinks]]\nurl = "postgresql://me:{KEY}@{place}"\n' * 2
        ) as node:
            watcher = Watcher(node.web)
            assert await watcher.unready("sink 2 is failing") == "failing"
            sinks = (await watcher.status(lambda status: all(one["error"] for one in status["sinks"])))[
                "sinks"
            ]
            assert [one["name"] for one in sinks] == [f"postgresql://{place}", f"postgresql://{place} #2"]
            assert (await watcher.metrics())["sink_up"] == [0, 0]
