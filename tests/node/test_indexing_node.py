"""One `serve` that indexes, feeds a sink and answers queries."""

import sqlite3
from contextlib import closing

import pytest

import shardstore
from shardstore import StateError
from support import counting
from support.blocks import commit
from support.commands import wait_until
from support.nodes import node_process
from support.paths import EXAMPLES
from support.transfers import write_transfers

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


async def test_a_node_feeds_its_sinks_from_a_clients_blocks(tmp_path):
    with node_process(tmp_path, counting.STORES, SINK) as node:
        async with shardstore.connect(node.address) as db:
            await counting.count_on(db, 20, lambda number: None)
            await db.undo(17)
        wait_until(lambda: rows(tmp_path, "counts").get("total") == 17)
        node.process.terminate()
        assert node.process.wait(30) == 0
