"""One `serve` that indexes, feeds a sink and answers queries."""

import socket
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

import shardstore
from shardstore import StateError
from support import counting
from support.blocks import commit
from support.commands import cli
from support.nodes import node_process
from support.paths import EXAMPLES
from support.transfers import write_transfers
from support.waiting import wait_until

SINK = '[[sinks]]\nurl = "sqlite:///out.db"\n'


def rows(folder, table):
    with closing(sqlite3.connect(folder / "out.db")) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master").fetchall()
        found = connection.execute(f"SELECT key, value FROM {table}") if (table,) in tables else []
        return {key: int(value) for key, value in found}


@pytest.mark.parametrize("workers", [0, 2])
async def test_a_node_runs_its_own_pipeline_and_resumes_it(tmp_path, workers):
    counts = {f"token:{token}": count for token, count in write_transfers(tmp_path / "logs.jsonl").items()}
    pipeline = str(EXAMPLES / "hourly_tokens.py")
    with node_process(
        tmp_path, [], f'[source]\nfiles = ["*.jsonl"]\n{SINK}', pipeline=pipeline, workers=workers
    ) as node:
        assert wait_until(lambda: node.logged("indexing ended"))[0]["applied"] == 30
        node.shards()[0].kill()
        assert wait_until(lambda: node.logged("indexing ended")[1:])[0]["skipped"] == 30
        async with shardstore.connect(node.address) as db:
            assert {key: value async for key, value in db["by_window"].scan("token:")} == counts
            with pytest.raises(StateError, match="its own pipeline"):
                await commit(db, 99)
    assert rows(tmp_path, "by_window").items() >= counts.items()


def test_a_node_and_a_run_write_entities_under_their_prefixes(tmp_path):
    write_transfers(tmp_path / "logs.jsonl")
    pipeline = str(EXAMPLES / "erc20_balances.py")
    cli("run", pipeline, "logs.jsonl", "--sink", "sqlite:///out.db", "--sink-prefix", "one_", cwd=tmp_path)
    tables = f'[source]\nfiles = ["*.jsonl"]\n{SINK}prefix = "two_"\n'
    with node_process(tmp_path, [], tables, pipeline=pipeline, placement="tasks") as node:
        wait_until(lambda: node.logged("indexing ended"))
        exported = cli("export", node.address, "holder", "--format", "csv").stdout.splitlines()[1:]
    with closing(sqlite3.connect(tmp_path / "out.db")) as connection:
        for table in ("one_holder", "two_holder"):
            found = connection.execute(f"SELECT token, address, balance_exact FROM {table} ORDER BY 1, 2")
            assert exported and list(map(",".join, found)) == exported


async def test_a_node_feeds_its_sinks_from_a_clients_blocks(tmp_path):
    with node_process(tmp_path, counting.STORES, SINK) as node:
        async with shardstore.connect(node.address) as db:
            await counting.count_on(db, 20, lambda number: None)
            await db.undo(17)
        wait_until(lambda: rows(tmp_path, "counts").get("total") == 17)
        node.process.terminate()
        assert node.process.wait(30) == 0


async def test_a_sink_that_is_down_holds_up_no_other(tmp_path):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        down = f'[[sinks]]\nurl = "postgresql://me@127.0.0.1:{dead.getsockname()[1]}/db"\n'
        with node_process(tmp_path, counting.STORES, down + SINK, placement="tasks") as node:
            async with shardstore.connect(node.address) as db:
                await counting.count_on(db, 5, lambda number: None)
            wait_until(lambda: rows(tmp_path, "counts").get("total") == 5, 10)
            node.process.terminate()
            assert node.process.wait(30) == 0
            assert [line["level"] for line in node.logged() if "may lack" in line["event"]] == ["warning"]


async def test_a_stopping_node_gives_its_sinks_the_last_blocks(tmp_path):
    with node_process(tmp_path, counting.STORES, SINK, placement="tasks") as node:
        async with shardstore.connect(node.address) as db:
            await counting.count_on(db, 5, lambda number: None)
            wait_until(lambda: rows(tmp_path, "counts").get("total") == 5)
            with closing(sqlite3.connect(tmp_path / "out.db", isolation_level=None)) as other:
                other.execute("BEGIN IMMEDIATE")
                await counting.count_on(db, 5, lambda number: None)
                node.process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    node.process.wait(0.5)  # the sink stays locked for this much of the node's last step
        assert node.process.wait(30) == 0
    assert rows(tmp_path, "counts")["total"] == 10


async def test_a_node_keeps_the_folders_undo_depth(tmp_path):
    async with shardstore.open(counting.STORES, tmp_path / "state", undo_blocks=1000) as db:
        await counting.count_on(db, 150, lambda number: None)
    with node_process(tmp_path, counting.STORES, placement="tasks") as node:
        async with shardstore.connect(node.address) as db:
            assert (await db.stats())["undoable_blocks"] == 150
