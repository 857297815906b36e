"""`open` is a good guest in someone else's event loop."""

import asyncio
import subprocess
import threading

import anyio
import pytest
import uvloop

import shardstore
from shardstore import Store, UnavailableError
from support.blocks import commit
from support.commands import PYTHON, children_running, environment, python

STORE = Store("s")


@pytest.fixture
async def db():
    async with shardstore.open([STORE]) as db:
        yield db


async def test_from_a_fixture(db):
    await commit(db, 1, (0, "add", "k", 2))
    assert await db[STORE].get("k") == 2


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("placement", ["tasks", "processes"])
def test_a_timeout_at_any_moment_leaves_nothing_behind(run, placement, tmp_path, capfd):
    async def index():
        async with shardstore.open([STORE], tmp_path, shards=2, placement=placement) as db:
            for number in range(db.head.number + 1 if db.head else 1, 10**7):
                await commit(db, number, (0, "add", "k", 1), wait=number % 3 == 0)

    async def main():
        threads = threading.active_count()
        for seconds in (0, 0.001, 0.01, 0.05, 0.6):
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(seconds):
                    await index()
            with anyio.move_on_after(seconds / 4):
                await index()
            assert asyncio.all_tasks() == {asyncio.current_task()}
            assert (threading.active_count(), children_running("shard_host")) == (threads, [])
        async with shardstore.open([STORE], tmp_path) as db:
            assert await db[STORE].get("k") == (db.head and db.head.number)

    run(main())
    assert capfd.readouterr() == ("", "")


async def test_the_callers_exception_comes_out_as_itself():
    mine = KeyError("mine")
    with pytest.raises(KeyError) as raised:
        async with shardstore.open([Store("s", max_bytes=0)]) as db:
            await commit(db, 1, (0, "add", "k", 1), wait=False)
            raise mine
    assert raised.value is mine
    assert "max_bytes" in mine.__notes__[0]


async def test_a_failed_shard_stops_the_database_and_cancels_nobody(db):
    db._engine.backend.shards.group.apply = lambda *message: 1 // 0
    with pytest.raises(UnavailableError, match="a shard failed"):
        await commit(db, 1, (0, "delete_prefix", ""))
    with pytest.raises(UnavailableError):
        await db[STORE].get("k")


async def test_a_writer_that_never_waits_is_held_back(tmp_path):
    async with shardstore.open([STORE], tmp_path) as db:
        depths = []
        for number in range(500):
            await commit(db, number, (0, "add", "k", 1), wait=False)
            stats = await db.stats()
            depths += [stats["queued_blocks"], *(shard["mailbox_depth"] for shard in stats["shards"])]
        assert 1 < max(depths) <= 66


async def test_shards_keep_only_the_undo_history():
    async with shardstore.open([STORE], undo_blocks=5) as db:
        await commit(db, 0, (0, "delete_prefix", ""))
        for number in range(1, 300):
            await commit(db, number, (0, "add", "k", 1))
            if number % 3 == 0:
                await db.undo(number - 1)
            assert [entry async for entry in db[STORE].scan(limit=1)]
        group = db._engine.backend.shards.group
        assert (len(group.steps), group.pins) == (5 + 1, {})


def test_importing_loads_only_what_embedding_needs():
    heavy = [
        "click",
        "rich",
        "pydantic",
        "httpx",
        "pyarrow",
        "structlog",
        "uvloop",
        "sqlite3",
        "rocksdict",
        "distributed",
        "starlette",
    ]
    code = f"import sys, shardstore, shardstore.evm; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([*PYTHON, "-c", code], env=environment(), text=True) == "[]\n"


def test_a_program_that_configures_no_logging_still_sees_warnings(tmp_path):
    code = f"""
import asyncio, shardstore
async def main():
    for number, seconds in enumerate([60, 3600]):
        store = shardstore.Store(chr(7) + "s", windows=[shardstore.Window("w", seconds)])
        async with shardstore.open([store], {str(tmp_path)!r}) as db, db.block(shardstore.Clock(number, 0)):
            pass
asyncio.run(main())
"""
    done = python("-c", code)
    assert (done.stdout, done.stderr.count("a window's seconds changed")) == ("", 1)
    assert r"store=\x07s" in done.stderr
