"""When workers are used, which modules they get, and how much of the state they hold."""

import asyncio
import os
import re
import threading

import pytest

import shardstore
from shardstore import Clock, Pipeline
from shardstore._api.database import engine_of
from shardstore._pipeline.profile import Cost
from shardstore._pipeline.workers import backlog, conveyor, crew, division, line, payoff, pools, prices
from shardstore._pipeline.workers.measuring import Measures
from shardstore._pipeline.workers.obstacles import Obstacles
from shardstore._pipeline.workers.weighing import Weight
from support.commands import cli
from support.eager import make_eager, use_threads
from support.handlers import every_policy, ledger, moody, sleepy


@pytest.fixture
def many_cores(monkeypatch):
    monkeypatch.setattr(pools.os, "sched_getaffinity", lambda pid: range(8))


async def test_a_backfill_goes_to_workers_and_the_live_blocks_after_it_do_not(many_cores):
    committed, live = asyncio.Queue(), []

    async def chain():
        for number in range(5000):
            yield Clock(number), 0.002
            if await db["second"].get(f"block:{db.head.number}") != os.getpid():
                break
        for later in range(number + 1, number + 9):
            while (await committed.get()).clock.number < later - 1:
                pass
            live.append(later)
            yield Clock(later), 0.002

    async with shardstore.open(sleepy.stores) as db:
        result = await sleepy.run(db, chain(), workers=2, on_event=committed.put)
        places = await db["second"].get_many([f"block:{number}" for number in live])
        assert result.applied < 5000 and places[3:] == [os.getpid()] * 5


async def test_no_worker_is_started_for_tiny_blocks_or_a_live_chain(monkeypatch, many_cores):
    started = []
    monkeypatch.setattr(crew.Crew, "muster", lambda *arguments: started.append(1))

    async def live():
        for number in range(12):
            await asyncio.sleep(0.03)
            yield Clock(number), 0.001

    for pipeline, source in [(sleepy, live()), (ledger, ((Clock(number), []) for number in range(20_000)))]:
        async with shardstore.open(pipeline.stores) as db:
            await pipeline.run(db, source, workers=2)
    assert not started


def divided(pipeline, seconds, workers, rest=1e-4, weights=None, **obstacles):
    noted = Obstacles()
    vars(noted).update(obstacles)
    steps = pipeline._steps()
    each = {step.module.name: seconds.get(step.module.name, 0) for step in steps}
    total = rest + sum(each.values())
    measures = Measures(
        frozenset(), frozenset(), total, total, 0, each, dict.fromkeys(each, 10), weights or {}, {}
    )
    groups = division.divided(division.Graph(steps, frozenset(), noted), measures, workers, 64)
    return [({*group.modules} & seconds.keys(), group.is_spread) for group in groups]


def test_modules_are_divided_by_their_cost():
    heavy = {"volumes": 1e-3, "peaks": 1e-3, "streaks": 2e-3}
    own = {"reading_own": {"streaks"}}
    groups = [modules for modules, _ in divided(every_policy, heavy, 6, **own)]
    assert {"streaks"} in groups and all(len(modules) <= 2 for modules in groups)
    assert divided(every_policy, {"trades": 1e-2}, 8)[0] == ({"trades"}, True)
    assert divided(every_policy, heavy, 6, rest=0.1) == []
    assert divided(every_policy, dict.fromkeys(heavy, 1e-6), 6) == []
    assert divided(every_policy, heavy, 6, weights={"events": Weight(5e-3, 0, 0)}) == []
    assert divided(every_policy, heavy, 6, staying={"trades": ""}) == []
    staying = divided(every_policy, heavy, 6, staying={"volumes": ""}, **own)
    assert set().union(*(modules for modules, _ in staying)) == {"streaks"}


def counters_of_their_own(*names):
    pipeline = Pipeline()
    for name in names:
        pipeline.store("add", name=name)(lambda out: None)
    return pipeline


def test_two_modules_change_places_if_moving_either_alone_would_be_worse(monkeypatch):
    monkeypatch.setattr(division, "_SEARCH_SECONDS_MAX", 60)
    seconds = {"a": 5.0, "b": 4.0, "c": 3.0, "d": 3.0}
    groups = divided(counters_of_their_own(*seconds), seconds, 2, rest=5, reading_own=set(seconds))
    assert sorted(sum(map(seconds.get, modules)) for modules, _ in groups) == [7, 8]


def test_a_copy_is_not_priced_above_what_the_parent_spends_on_the_same_writes():
    steps = counters_of_their_own("a", "b")._steps()
    obstacles, writes = Obstacles(), 1e-2 / prices.APPLYING
    obstacles.reading_own = {"a", "b"}
    seconds, each = dict.fromkeys("ab", 1e-2), dict.fromkeys("ab", writes)
    measures = Measures(frozenset(), frozenset(), 0.024, 0.024, 0, seconds, each, {}, dict.fromkeys("ab", 0))
    groups = division.divided(division.Graph(steps, frozenset(), obstacles), measures, 2, 8)
    assert sorted(group.modules for group in groups) == [("a",), ("b",)]


def test_there_is_nothing_to_divide_once_all_modules_are_done_ahead():
    steps = every_policy._steps()
    each = dict.fromkeys([step.module.name for step in steps], 0.0)
    measures = Measures(frozenset(each), frozenset(), 1e-3, 1e-3, 0, each, each, {}, {})
    assert division.divided(division.Graph(steps, measures.done, Obstacles()), measures, 2, 2) == []


def test_a_line_that_loses_is_ended_and_not_tried_again_at_once(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(
        payoff, "time", type("Time", (), dict.fromkeys(["monotonic", "perf_counter"], lambda: now[0]))
    )
    measures = Measures(frozenset(), frozenset(), 0.01, 0.01, 0, {"m": 0.01}, {"m": 9}, {}, {})

    def runs_until_it_ends(seconds, writes, waits, cpu_seconds=0.01, done_ahead=0):
        account, obstacles, costs = payoff.Account(), Obstacles(), {"m": Cost(1, cpu_seconds=cpu_seconds)}
        judged = payoff.Payoff(account, measures, obstacles)
        for count in range(1, 10_000):
            now[0] += seconds
            if not judged.goes_on(10, writes, waits, costs, {"m": done_ahead}):
                return count, account.can_afford_a_line(), set(obstacles.too_cold)

    assert runs_until_it_ends(0.25, 90, {"s": 0.2, "t": 0.01}) == (4, False, {"s"})
    assert runs_until_it_ends(0.25, 90, {}, done_ahead=100) == (11, False, set())  # a second is not lost
    assert runs_until_it_ends(0.25, 90, {}, cpu_seconds=0.03) == (120, True, set())  # the machine is slower
    assert runs_until_it_ends(0.0625, 90, {}) == (480, True, set())  # it is measured anew after 30 seconds
    assert runs_until_it_ends(0.125, 900, {}) == (8, True, set())  # or once the blocks have changed


def test_a_store_whose_keys_keep_workers_waiting_is_named_once_with_the_remedy(caplog):
    measures = Measures(frozenset(), frozenset(), 0.01, 0.01, 0, {"m": 0.01}, {"m": 9}, {}, {})
    account, obstacles = payoff.Account(), Obstacles()
    account.loss_seconds = 1000
    for _ in range(2):
        assert not payoff.Payoff(account, measures, obstacles).goes_on(1, 9, {"large": 1000}, {}, {})
    (warning,) = caplog.messages
    assert "large" in warning and "--memory" in warning


async def test_a_line_is_credited_with_what_its_first_stages_have_done_ahead(monkeypatch):
    credited, goes_on, apply_blocks = [], payoff.Payoff.goes_on, line.Line._apply_blocks

    async def apply_late(*given):
        await asyncio.sleep(0.02)
        return await apply_blocks(*given)

    monkeypatch.setattr(line.Line, "_apply_blocks", apply_late)
    make_eager(monkeypatch)
    use_threads(monkeypatch)
    monkeypatch.setattr(backlog, "RUN_BLOCKS_MAX", 4)
    monkeypatch.setattr(
        payoff.Payoff, "goes_on", lambda *given: credited.append(given[-1]) or goes_on(*given)
    )
    async with shardstore.open(sleepy.stores) as db:
        await sleepy.run(db, [(Clock(number), 0) for number in range(100)], workers=2)
    assert max(counts["first"] for counts in credited) >= 4 and not credited[-1]


async def test_a_resumed_run_copies_what_it_reads_and_keeps_within_the_budget(tmp_path, monkeypatch):
    keys, budget = [f"holder:{number:06}" for number in range(60_000)], 1 << 20
    few = [(Clock(1 + at), keys[at % 7 * 5001 :][:3]) for at in range(60)]
    many = [(Clock(100 + at), keys[at * 100 :][:100]) for at in range(300)]
    digests, answered, held, lent = [], [], [], []
    on_workers = make_eager(monkeypatch)
    use_threads(monkeypatch)
    monkeypatch.setattr(backlog, "RUN_BLOCKS_MAX", 1)
    pack, on_reply = crew.pack, conveyor.Conveyor._on_reply
    monkeypatch.setattr(crew, "pack", lambda answer: answered.append(answer) or pack(answer))

    def note_memory(self, run, number, reply):
        on_reply(self, run, number, reply)
        held.append(sum(self._memory.values()))
        lent.append(budget - engine_of(db).backend.shards.group._budget)

    monkeypatch.setattr(conveyor.Conveyor, "_on_reply", note_memory)
    for workers in (0, 1):
        async with shardstore.open(
            ledger.stores, tmp_path / str(workers), undo_blocks=4, memory_bytes=budget
        ) as db:
            async with db.block(Clock(0)) as block:
                block["balances"].add_many(0, keys, 5)
            await ledger.run(db, few, workers=workers)
            copied = sum(len(answer[0] if isinstance(answer, tuple) else answer) for answer in answered)
            await ledger.run(db, many, workers=workers, on_event=lambda event: None)
            digests.append(await db.digest())
    assert digests[0] == digests[1] and on_workers["seen"] > 340
    assert 0 < copied < 2000
    assert budget // 8 < max(held) < budget // 3 and max(lent) > budget // 8


async def test_the_runs_on_their_way_fit_the_budget(tmp_path, monkeypatch):
    budget, held, add = 16 << 20, [], conveyor.Conveyor.add
    on_workers = make_eager(monkeypatch)
    use_threads(monkeypatch)
    monkeypatch.setattr(backlog, "RUN_BLOCKS_MAX", 1024)

    def note_bytes(self, run):
        add(self, run)
        held.append(sum(len(one) for run in self.runs for own in run.parcels for one in own.values()))

    monkeypatch.setattr(conveyor.Conveyor, "add", note_bytes)
    async with shardstore.open(moody.stores, tmp_path, memory_bytes=budget) as db:
        await moody.run(db, ((Clock(number), (bytes(50_000), 0)) for number in range(1500)), workers=2)
    assert on_workers["processes"] > 1400 and budget // 40 < max(held) < budget // 4


PROJECT = """
import os, time
from shardstore import Clock, Pipeline

def numbers(locations, history, last_block=2000):
    for number in range(history[-1].number + 1 if history else 1, last_block + 1):
        yield Clock(number), [number]

pipeline = Pipeline(source=numbers)

@pipeline.map
def doubled(events):
    return events * 2

@pipeline.store("add", "int64")
def sums(doubled, out):
    out.add_many(0, ["a", "b", "c"], sum(doubled))
"""
HEAVY = """
@pipeline.store("add", "int64")
async def {0}(sums, out):
    time.sleep(0.002 if not await out.get("elsewhere") else 0)
    await sums.get_at(0, "a"), await sums.get_many(["b", "c"]), await sums.has_first("c")
    out.add(0, "elsewhere", int(os.getppid() != {1}))
"""


def test_a_rebuild_uses_workers(tmp_path):
    project, state = tmp_path / "project.py", tmp_path / "state"
    project.write_text(PROJECT)
    cli("run", project, "--state", state)
    project.write_text(PROJECT + HEAVY.format("one", os.getpid()) + HEAVY.format("other", os.getpid()))
    printed = cli("run", project, "--state", state, "--rebuild", "--workers", 2, "--profile").stdout
    assert re.search(r"The rebuild's profile:\n\nmodule .*\n(one|other) .* 2,000 +10,000 ", printed)
    with shardstore.read(state) as read:
        assert read["sums"].get("a") == 2000 * 2001
        assert read["one"].get("elsewhere") + read["other"].get("elsewhere") > 0


@pytest.mark.parametrize("pure_python", ["0", "1"])
def test_a_profile_gives_each_modules_time_writes_and_reads_and_the_bound(tmp_path, monkeypatch, pure_python):
    monkeypatch.setenv("SHARDSTORE_PURE_PYTHON", pure_python)
    (tmp_path / "project.py").write_text(PROJECT + HEAVY.format("slow", os.getpid()))
    *_, table, bound = cli("run", tmp_path / "project.py", "--last-block", 100, "--profile").stdout.split(
        "\n\n"
    )
    rows = {row[0]: row[1:] for row in (re.split(r"\s\s+", line) for line in table.splitlines())}
    assert list(rows)[:2] == ["module", "slow"] and list(rows)[-2:] == [
        "(the source)",
        "(applying and logging)",
    ]
    assert [rows[name][2:] for name in ("slow", "sums", "doubled")] == [
        ["100", "500"],
        ["300", "0"],
        ["0", "0"],
    ]
    shares = [float(row[0][:-1]) for name, row in rows.items() if name != "module"]
    assert sum(shares) == pytest.approx(100, abs=0.3)
    assert "bound by the module slow" in bound
    assert float(re.search(r"at most ([\d.]+) times", bound)[1]) == pytest.approx(100 / shares[0], abs=0.1)


async def test_every_run_knows_its_modules_shares_of_the_time():
    pipeline = Pipeline()
    pipeline.map(lambda: threading.Event().wait(0.005), name="slow")
    pipeline.store(name="quick")(lambda out: None)
    async with shardstore.open(pipeline.stores) as db:
        run = pipeline._prepare(db, 0, None, None)
        await run.over([(Clock(number), None) for number in range(40)])
    assert run.profile.costs["slow"].blocks == 3
    assert sum(run.profile.time_shares().values()) == pytest.approx(1)
    assert max(run.profile.time_shares().items(), key=lambda pair: pair[1])[0] == "slow"
