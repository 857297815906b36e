"""After any edits, a rebuilt folder and its sink equal a fresh run's. CHANGE_SEEDS=200 tries more."""

import os
import random
import sqlite3
import sys
from contextlib import closing

import pytest
from generated import EDITS, random_blocks, random_project
from projects import load

import shardstore
from shardstore import sinks
from support.mock_chain import MockChain
from support.mock_node import MockNode, without_sockets

UNDO_BLOCKS = 12


async def index(pipeline, folder, node):
    async with (
        shardstore.open(pipeline.stores, folder / "state", undo_blocks=UNDO_BLOCKS) as db,
        sinks.open(
            f"sqlite:///{folder}/sink.db", db, stores=pipeline.stores, entities=pipeline.entities
        ) as sink,
    ):
        source = pipeline.source([node.url], db.history, last_block=node.chain.head)
        await pipeline.run(db, source, on_event=sink.apply)


async def contents(view, stores):
    return {one.name: [entry async for entry in view[one].scan(closed=one.keep_closed)] for one in stores}


async def all_that_it_tells(pipeline, folder, undone):
    async with shardstore.open(pipeline.stores, folder / "state") as db:
        assert not any(store["stale"] for store in (await db.stats())["stores"].values())
        head, told = db.head.number, {"stores": db.stores, "head": db.head.id}
        for number in range(head - undone, head + 1):
            async with db.view(number) as view:
                told[number] = await contents(view, db.stores)
        for number in range(1, head, 9) if (kept := [one for one in db.stores if one.keep_history]) else ():
            async with db.view(number) as view:
                # Blocks without logs close windows too, and a source may skip those.
                told["history", number] = [[entry async for entry in view[one].scan("k:")] for one in kept]
        await db.undo(head - undone)
        told["undone"] = await contents(db, db.stores)
    return told


def tables(pipeline, folder):
    queries = [
        f"SELECT key, value FROM {one.name} WHERE closed_at = 0 ORDER BY key" for one in pipeline.stores
    ]
    queries += [f"SELECT * FROM {one.name} ORDER BY period, parity" for one in pipeline.entities]
    with closing(sqlite3.connect(folder / "sink.db")) as connection:
        return {query: connection.execute(query).fetchall() for query in queries}


def modules_that_ran():
    calls = sys.modules["spy"].calls
    return {calls.get() for _ in range(calls.qsize())}


@pytest.mark.parametrize("seed", range(int(os.environ.get("CHANGE_SEEDS", 4))))
async def test_a_rebuild_equals_a_fresh_run_and_runs_only_what_it_must(tmp_path, seed):
    chance = random.Random(seed)
    project, chain = random_project(chance), MockChain().mine(*random_blocks(chance, 150))
    live = tmp_path / "live"
    async with MockNode(chain) as node:
        with without_sockets(chance):
            await index(load(tmp_path / "first", **project.files()), live, node)
            for turn in range(2):
                before = project
                for edit in [
                    EDITS[(2 * seed + turn) % len(EDITS)],
                    *chance.sample(EDITS, chance.randrange(2)),
                ]:
                    project = project.edited(chance, edit)
                pipeline = load(tmp_path / f"version {turn}", **project.files())
                depth = chance.choice([0, 0, 1, 4])
                # Far from the head, the source skips the empty blocks that the live state has.
                chain.reorg(depth, *random_blocks(chance, depth + chance.choice([0, 2, 140])))

                built = await pipeline.rebuild(live / "state", node.url)
                assert built == project.to_rebuild(before)
                assert modules_that_ran() == project.upstream(built)
                assert not (live / "state" / "rebuild").exists()

                fresh, undone = tmp_path / f"fresh {turn}", chance.randrange(7)
                for folder in (live, fresh):
                    await index(pipeline, folder, node)
                assert tables(pipeline, live) == tables(pipeline, fresh)
                assert await all_that_it_tells(pipeline, live, undone) == await all_that_it_tells(
                    pipeline, fresh, undone
                )
                await index(pipeline, live, node)
