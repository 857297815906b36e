"""Against the release itself, which is taken from this repository's history and run interpreted."""

import asyncio

import pytest

import shardstore
from shardstore import LimitError, Store
from support import exercise
from support.blocks import commit
from support.commands import python
from support.nodes import node_process
from support.scenario import STORES


@pytest.mark.parametrize("placement", ["tasks", "processes"])
def test_its_client_works_against_todays_node(release, tmp_path, placement):
    with node_process(tmp_path, STORES, placement=placement, shards=3) as node:
        assert python("-m", "support.exercise", node.address, PYTHONPATH=release).stdout.startswith("agreed")


def test_todays_client_works_against_its_node(release, tmp_path):
    with node_process(tmp_path, STORES, variables={"PYTHONPATH": release}, shards=3) as node:
        assert asyncio.run(exercise.against_the_model(shardstore.connect(node.address))) > 50


def test_its_folder_opens_whole(release, tmp_path):
    python("-m", "support.exercise", tmp_path, PYTHONPATH=release)
    asyncio.run(exercise.check_reopened(shardstore.open(STORES, tmp_path, shards=2)))


@pytest.mark.parametrize("undo_blocks", [0, 128])
async def test_its_lists_that_count_more_today_still_open(release, tmp_path, undo_blocks):
    code = f"""
import asyncio, shardstore
from support.blocks import commit
async def main():
    store = shardstore.Store("s", "append", "bytes", max_bytes=(10 << 20) + 1)
    async with shardstore.open([store], {str(tmp_path)!r}, undo_blocks={undo_blocks}) as db:
        await commit(db, 1, (0, "append", "k", bytes(10 << 20)), (0, "append_many", ["k"] * 9, b""))
        await commit(db, 2)
asyncio.run(main())
"""
    python("-c", code, PYTHONPATH=release)
    async with shardstore.open([Store("s", "append", "bytes", max_bytes=(10 << 20) + 1)], tmp_path) as db:
        assert (len(await db["s"].get("k")), (await db.stats())["bytes"]) == (10, (10 << 20) + 10)
        with pytest.raises(LimitError):
            await commit(db, 3, (0, "append", "k", b""))
        await commit(db, 3, (0, "delete", "k"))
