"""`shardstore run` with entities, through kills and a server that is down."""

import random
import signal
import socket
from contextlib import contextmanager

import entity_indexer
import pytest
from entity_indexer import BLOCKS, allow, chain_up_to
from entity_model import FORMS, assert_rows
from sink_targets import PostgresTarget

from support.commands import COMMAND, refused, start
from support.postgres import postgres
from support.waiting import until, wait_until


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


@contextmanager
def indexing(gate, url):
    command = [
        *COMMAND,
        "run",
        entity_indexer.__file__,
        gate,
        "--state",
        gate.with_name("state"),
        "--sink",
        url,
    ]
    with gate.with_name("log").open("w") as log, start(*command, stderr=log) as process:
        try:
            yield process
        finally:
            process.kill()


async def reached(target, index):
    async def is_there():
        return any(int(found or -1) >= index for found in await target.block_ids())

    await until(is_there, 60)


def logged(gate):
    return gate.with_name("log").read_text()


def wait_for_pause(gate, after=""):
    wait_until(lambda: "indexing paused" in logged(gate).removeprefix(after), 60)


async def test_after_each_kill_the_rows_are_those_of_the_stored_block(target, gate):
    rng = random.Random(3)
    for allowed in (100, 200):
        allow(gate, allowed)
        with indexing(gate, target.url):
            await reached(target, allowed - rng.randint(20, 90))
        await target.wait_for_writers()
        (head,) = await target.block_ids()
        await assert_rows(target, chain_up_to(head), FORMS[0])
    allow(gate, BLOCKS)
    with indexing(gate, target.url) as process:
        assert process.wait(60) == 0
    await assert_rows(target, chain_up_to(BLOCKS - 1), FORMS[0])


async def test_a_run_waits_for_a_server_that_is_down_at_first_or_later(gate):
    with postgres() as cluster:
        target = await PostgresTarget.create(cluster, "outage")
        cluster.stop()
        allow(gate, 100)
        with indexing(gate, target.url) as process:
            wait_for_pause(gate)
            cluster.start()
            await target.reconnect()
            await reached(target, 99)
            so_far = logged(gate)
            cluster.stop()
            allow(gate, BLOCKS)
            wait_for_pause(gate, after=so_far)
            assert process.poll() is None
            cluster.start()
            assert process.wait(60) == 0
            assert "refilling" not in logged(gate)
        await target.reconnect()
        await assert_rows(target, chain_up_to(BLOCKS - 1), FORMS[0])
        await target.close()


def test_a_run_that_waits_for_its_sink_can_be_stopped(gate):
    allow(gate, 1)
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        with indexing(gate, f"postgresql://me:secret@127.0.0.1:{down.getsockname()[1]}/db") as process:
            wait_for_pause(gate)
            process.terminate()
            assert process.wait(30) == 128 + signal.SIGTERM
            told = logged(gate)
    assert "a sink lacks the last blocks" in told and "secret" not in told


def test_a_refused_login_is_not_waited_out(cluster, gate):
    url = cluster.url.replace(cluster.password, "wrong")
    told = refused("run", entity_indexer.__file__, gate, "--state", gate.with_name("state"), "--sink", url)
    assert "authentication failed" in told
