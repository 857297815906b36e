"""A run that workers cannot help spends nothing on them."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

import shardstore
from shardstore import Clock, evm
from shardstore._api.database import engine_of
from shardstore._pipeline.profile import SAMPLED_ONE_IN, Cost, Profile
from shardstore._pipeline.workers import crew, horizon, lookout, pieces, pools
from shardstore._system.source_report import SourceReport
from support.handlers import sleepy
from support.mock_chain import Emitted, MockChain, address, word
from support.mock_node import MockNode, follow
from support.transfers import write_transfers


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(lookout, "time", clock)
    monkeypatch.setattr(horizon, "time", clock)
    return clock


def first_chance(clock, blocks, last=None):
    """Each block is `(seconds, the module's seconds, writes)`. Returns when the lookout first speaks."""
    profile, number = Profile(["module"]), 0
    end = horizon.Horizon(SimpleNamespace(last_number=lambda: number))
    end.source = None if last is None else [(Clock(last), [])]
    watch, started = lookout.Lookout(profile, end), clock.now
    for number, (seconds, of_module, writes) in enumerate(blocks):  # noqa: B007
        clock.now += seconds
        profile.blocks_until_timed -= 1
        if profile.blocks_until_timed < 0:
            profile.blocks_until_timed = SAMPLED_ONE_IN - 1
            profile.timed_turns += 1
            profile.costs["module"].add(Cost(1, of_module, writes=writes))
        if watch.sees_a_chance():
            return clock.now - started
    return None


EMPTY, SMALL, DENSE, LIVE = (60e-6, 10e-6, 0), (300e-6, 130e-6, 10), (4e-3, 3e-3, 100), (12, 3e-3, 100)


def test_the_smaller_the_chance_the_later_a_run_measures(clock):
    assert first_chance(clock, [EMPTY] * 100_000) is None
    assert first_chance(clock, [LIVE] * 1000) is None
    assert 0.05 < first_chance(clock, [DENSE] * 1000) < 0.15
    assert 0.3 < first_chance(clock, [SMALL] * 10_000) < 1
    assert first_chance(clock, [(1e-3, 1e-4, 0)] * 5000) is None
    assert first_chance(clock, [(1e-3, 1e-4, 1000)] * 5000) < 0.2  # bundling spares the parent those writes


@pytest.mark.parametrize("before", [[EMPTY] * 50_000, [LIVE] * 100])
def test_a_backlog_is_seen_at_once_whatever_came_before(clock, before):
    waited = sum(seconds for seconds, _, _ in before)
    assert 0 < first_chance(clock, before + [DENSE] * 1000) - waited < 0.2
    assert 0 < first_chance(clock, before + [(1, 0.99, 1)] * 100) - waited < 3.5  # three slow blocks


def test_a_run_that_is_nearly_over_does_not_measure(clock):
    assert first_chance(clock, [DENSE] * 500, last=499) is None
    assert first_chance(clock, [DENSE] * 1000, last=999) < 0.15
    assert first_chance(clock, [DENSE] * 100 + [(0.04, 0.03, 100)] * 400, last=499) > 0.4


async def test_the_end_is_known_of_a_list_of_files_and_of_a_chain(tmp_path):
    write_transfers(tmp_path / "logs.jsonl", blocks=30)
    chain, report = MockChain().mine(*[[Emitted(address(1), (word(1),))]] * 20), SourceReport()

    async def wrapped():
        async for block in follow(node, first_block=1, last_block=7):
            yield block

    async def last_number(source):
        end = horizon.Horizon(engine_of(db).queue)
        end.source = source
        if hasattr(source, "__aiter__"):
            assert [block async for block in source]
        else:
            assert list(source)
        return end._last_number()

    async with MockNode(chain) as node, shardstore.open([]) as db:
        assert await last_number([(Clock(3), []), (Clock(9), [])]) == 9
        assert await last_number(iter([(Clock(3), [])])) is None
        assert await last_number([(Clock(3), []), "no pair"]) is None
        assert await last_number(evm.read_logs(tmp_path / "logs.jsonl")) == 30
        assert await last_number(follow(node, first_block=1, last_block=12)) == 12
        assert await last_number(wrapped()) is None
        with report.collecting():
            assert await last_number(wrapped()) == 20


@pytest.mark.parametrize("from_files", [False, True])
async def test_no_worker_is_started_for_a_short_run(from_files, tmp_path, monkeypatch):
    started, pipeline, source = [], sleepy, [(Clock(number), 0.002) for number in range(100)]
    monkeypatch.setattr(crew.Crew, "muster", lambda *arguments: started.append(1))
    monkeypatch.setattr(pools.os, "sched_getaffinity", lambda pid: range(8))
    monkeypatch.setattr(horizon, "SECONDS_LEFT_MIN", 600)  # however slow the machine is
    if from_files:
        write_transfers(tmp_path / "logs.jsonl", blocks=300, per_block=100)
        pipeline, source = shardstore.Pipeline(), evm.read_logs(tmp_path / "logs.jsonl")
        pipeline.store("add", name="logs")(lambda events, out: out.add(0, "n", len(events)))
        monkeypatch.setattr(pieces, "READING_SECONDS_MIN", 0.05)
    async with shardstore.open(pipeline.stores) as db:
        assert (await pipeline.run(db, source, workers=2)).applied >= 100
    assert not started


WAITING = """
import asyncio, sys, shardstore

pipeline = shardstore.Pipeline()
pipeline.store("add", name="blocks")(lambda out: out.add(0, "n", 1))

async def live():
    for number in range(10):
        await asyncio.sleep(0.05)
        yield shardstore.Clock(number), []

async def main():
    async with shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, live(), workers=2)

asyncio.run(main())
print(*(name.rpartition(".")[2] for name in sys.modules if ".workers." in name))
"""


def test_most_of_the_workers_code_is_not_even_loaded():
    loaded = subprocess.run(
        [sys.executable, "-c", WAITING], capture_output=True, text=True, check=True
    ).stdout
    assert set(loaded.split()) == {"standby", "lookout", "horizon", "prices"}
