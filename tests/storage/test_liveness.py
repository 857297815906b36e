"""Neither a busy event loop nor a frozen process holds a database up for ever."""

import asyncio
import os
import signal

import httpx
import pytest
import uvloop

import shardstore
from shardstore import Clock, Pipeline, Store, UnavailableError
from shardstore._actors.remote import mailbox
from shardstore._system import child
from support.blocks import commit
from support.commands import children_running, is_gone
from support.eager import make_eager
from support.nodes import node_here
from support.waiting import turn, until

STORE = Store("s")


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("work", ["reads", "turns"])
def test_a_busy_loop_does_not_starve_the_journal(run, work, tmp_path):
    async def keep_busy(db):
        while True:
            await (db[STORE].get("k") if work == "reads" else turn())

    async def main():
        async with shardstore.open([STORE], tmp_path) as db:
            busy = asyncio.create_task(keep_busy(db))
            async with asyncio.timeout(60):  # a starved journal commits nothing at all
                for number in range(100):
                    await commit(db, number, (0, "add", "k", 1), wait=number < 50)
                await db.drain()
            busy.cancel()
            return await db[STORE].get("k")

    assert run(main()) == 100


@pytest.fixture(params=["silence", "the system"])
def quick_deadline(request, monkeypatch):
    """Each of the two ways to notice, on its own."""
    if request.param == "silence":
        monkeypatch.setattr(mailbox, "_TICK_SECONDS", 0.1)
        return lambda: monkeypatch.setattr(mailbox, "SILENT_SECONDS_MAX", 1)
    monkeypatch.setattr(child, "_FROZEN_CHECK_SECONDS", 0.05)
    return lambda: monkeypatch.setattr(child, "FROZEN_SECONDS_MAX", 0.2)


async def test_a_frozen_shard_is_treated_as_dead(tmp_path, quick_deadline):
    async with shardstore.open([STORE], tmp_path, shards=1, placement="processes") as db:
        await commit(db, 1, (0, "add", "k", 1))
        (shard,) = children_running("shard_host")
        quick_deadline()
        shard.suspend()
        with pytest.raises(UnavailableError, match=r"shard 0 .*(not answered|frozen) for"):
            await commit(db, 2, (0, "add", "k", 1))
    assert is_gone(shard)
    async with shardstore.open([STORE], tmp_path) as db:
        assert (db.head.number, await db[STORE].get("k")) == (1, 1)


async def test_a_short_pause_is_not_held_against_a_shard(monkeypatch):
    def waitid(*arguments, waitid=os.waitid):
        checks.append(waitid(*arguments))
        return checks[-1]

    checks = []
    monkeypatch.setattr(os, "waitid", waitid)
    monkeypatch.setattr(child, "_FROZEN_CHECK_SECONDS", 0.05)
    monkeypatch.setattr(child, "FROZEN_SECONDS_MAX", 0.5)
    async with shardstore.open([STORE], shards=1, placement="processes") as db:
        (shard,) = children_running("shard_host")
        for number in range(4):
            shard.suspend()
            asyncio.get_running_loop().call_later(0.2, shard.resume)
            await commit(db, number, (0, "add", "k", 1))
            checks.clear()
            await until(lambda: None in checks)  # it was seen to run
        assert await db[STORE].get("k") == 4


async def test_an_idle_node_notices_a_frozen_shard(tmp_path, quick_deadline, unused_tcp_port):
    tables = f'[http]\nlisten = "tcp://127.0.0.1:{unused_tcp_port}"'
    settings = {"placement": "processes", "shards": 1, "path": str(tmp_path)}
    async with node_here([STORE], tables, **settings), httpx.AsyncClient(trust_env=False) as http:

        async def until_health_is(status):
            async def is_so():
                return (await http.get(f"http://127.0.0.1:{unused_tcp_port}/healthz")).status_code == status

            await until(is_so)

        await until_health_is(200)
        (shard,) = children_running("shard_host")
        quick_deadline()
        shard.suspend()
        await until_health_is(503)


def freezing(clock, events):
    if clock.number == 10 and not os.path.exists(events):
        open(events, "w").close()
        os.kill(os.getpid(), signal.SIGSTOP)
    return clock.number


async def test_a_frozen_workers_blocks_are_redone(tmp_path, monkeypatch):
    monkeypatch.setattr(child, "_FROZEN_CHECK_SECONDS", 0.05)
    monkeypatch.setattr(child, "FROZEN_SECONDS_MAX", 0.2)
    make_eager(monkeypatch)
    pipeline = Pipeline()
    pipeline.map(freezing)

    @pipeline.store(name="s")
    async def summed(freezing, out):
        out.add(0, "k", freezing)

    async with shardstore.open([STORE]) as db:
        await pipeline.run(db, [(Clock(number), str(tmp_path / "froze")) for number in range(12)], workers=1)
        assert (await db[STORE].get("k"), (tmp_path / "froze").exists()) == (66, True)
