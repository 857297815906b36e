"""Workers, as processes and on a real local Dask cluster, change nothing but the speed."""

import asyncio
import importlib
import os
import re
import sys
import traceback
from contextlib import nullcontext, suppress

import pytest

import shardstore
from shardstore import Clock, UnavailableError, evm
from shardstore._actors.bundling import Bundler
from shardstore._actors.engine import Engine
from shardstore._pipeline.loading import load_pipeline
from shardstore._pipeline.workers import backlog, line
from shardstore._pipeline.workers.crew import Crew
from shardstore._pipeline.workers.messages import AskKeys
from support import counting
from support.blocks import contents
from support.commands import children_running, cli
from support.eager import make_eager, use_threads
from support.handlers import Picky, chain_with_reorgs, every_policy, ledger, moody
from support.paths import EXAMPLES
from support.places import dask_client, local_cluster
from support.transfers import write_transfers
from support.waiting import until


@pytest.fixture(autouse=True)
def on_workers(monkeypatch):
    """How many blocks each module has done on workers."""
    return make_eager(monkeypatch)


@pytest.fixture(params=[2, "dask"])
async def workers(request, scheduler):
    if request.param == "dask":
        async with dask_client(scheduler) as client:
            yield client
    else:
        yield request.param
        assert children_running("worker_main") == []


async def observed(pipeline, sources, folder, workers):
    seen = []

    async def note(event):
        seen.append((type(event), event.clock, [list(event.deltas(store)) for store in pipeline.stores]))

    for shards, source in enumerate(sources, 2):
        async with shardstore.open(pipeline.stores, folder, shards=shards, undo_blocks=8) as db:
            seen.append(await pipeline.run(db, source, workers=workers, on_event=note))
            seen.append(await db.digest())
    return seen


async def test_deltas_and_state_equal_a_plain_runs_across_reorgs_and_a_resume(workers, tmp_path, on_workers):
    chain = list(chain_with_reorgs(200))
    plain = await observed(every_policy, [chain[:110], chain], tmp_path / "plain", 0)
    assert await observed(every_policy, [chain[:110], chain], tmp_path / "ahead", workers) == plain
    assert min(plain[-2].applied, plain[-2].skipped, plain[-2].undid) > 0
    assert len(on_workers) == 8 and min(on_workers.values()) > 100


async def test_workers_read_their_own_part_of_a_file(workers, tmp_path, on_workers):
    write_transfers(tmp_path / "few.jsonl", blocks=40, per_block=150)
    write_transfers(tmp_path / "all.jsonl", blocks=100, per_block=150)
    pipeline = load_pipeline(str(EXAMPLES / "transaction_counts.py"))
    sources = [evm.read_logs(tmp_path / name) for name in ("few.jsonl", "all.jsonl")]
    assert len(list(sources[1].pieces())) > 1
    plain = await observed(pipeline, sources, tmp_path / "plain", 0)
    assert await observed(pipeline, sources, tmp_path / "ahead", workers) == plain
    assert min(on_workers.values()) > 10


@pytest.mark.parametrize("place", ["anywhere", "elsewhere"])
async def test_a_handlers_error_on_a_piece_of_a_file_is_tried_here(place, tmp_path, caplog):
    write_transfers(tmp_path / "logs.jsonl", blocks=300, per_block=150)
    (tmp_path / "failing.py").write_text(
        "import os, shardstore\npipeline = shardstore.Pipeline()\n"
        "@pipeline.store()\ndef s(clock, events, out):\n"
        "    out.add(0, 'logs', len(events))\n"
        f"    assert clock.number != 100 or os.getpid() == {os.getpid() * (place == 'elsewhere')}\n"
    )
    pipeline = load_pipeline(str(tmp_path / "failing.py"))
    async with shardstore.open(pipeline.stores) as db:
        with pytest.raises(AssertionError) if place == "anywhere" else nullcontext():
            await pipeline.run(db, evm.read_logs(tmp_path / "logs.jsonl"), workers=1)
        assert await db["s"].get("logs") == 150 * (99 if place == "anywhere" else 300)
    assert caplog.text.count("failed on a worker but not here") == (place == "elsewhere")


async def test_a_source_may_reuse_its_list(tmp_path):
    chain, workers = list(chain_with_reorgs(100)), 1

    def reusing():
        shared = []
        for clock, events in chain:
            shared[:] = events
            yield clock, shared

    plain = await observed(every_policy, [chain], tmp_path / "plain", 0)
    assert await observed(every_policy, [reusing()], tmp_path / "ahead", workers) == plain


def moods(odd_one, count=40):
    return [
        (Clock(number), (odd_one if number == 25 else None, os.getpid())) for number in range(1, count + 1)
    ]


async def test_an_exception_arrives_as_itself_after_the_blocks_before_it(workers, caplog):
    async with shardstore.open(moody.stores) as db:
        with pytest.raises(Picky, match="no at 7") as raised:
            await moody.run(db, moods("raise"), workers=workers)
        text = "".join(traceback.format_exception(raised.value))
        assert 'raise Picky("no", 7)' in text
        assert (raised.value.where, raised.value.__notes__) == (7, ["In module 'mood', at block 25."])
        assert db.head.number == 24
        assert await db["processes"].get("block:10") != os.getpid()
    assert "cannot" not in caplog.text


async def test_the_sources_error_comes_after_the_blocks_before_it():
    def failing():
        yield from moods(None)
        raise Picky("no more", 0)

    async with shardstore.open(moody.stores) as db:
        with pytest.raises(Picky, match="no more"):
            await moody.run(db, failing(), workers=1)
        assert await db["processes"].get("total") == 40
        assert await db["processes"].get("block:40") != os.getpid()


@pytest.mark.parametrize(
    ("odd_one", "words", "ends_here"),
    [
        ("unpicklable", "result cannot be sent.*mood", False),
        (lambda: 0, "events cannot be sent", True),
        ("raise elsewhere", "module=mood.*failed on a worker but not here, with Picky", True),
    ],
)
async def test_what_a_worker_cannot_do_is_named_and_done_here(odd_one, words, ends_here, caplog):
    async with shardstore.open(moody.stores) as db:
        await moody.run(db, moods(odd_one, 200), workers=2)
        assert await db["processes"].get("total") == 200
        assert (await db["processes"].get("block:200") == os.getpid()) == ends_here
    (warning,) = caplog.messages
    assert re.search(words, warning)


async def test_a_lost_workers_run_is_redone(tmp_path):
    async with shardstore.open(moody.stores) as db:
        await moody.run(db, moods(tmp_path / "died", 400), workers=2)
        assert (await db["processes"].get("total"), (tmp_path / "died").exists()) == (400, True)


@pytest.mark.parametrize("from_files", [False, True])
async def test_workers_that_are_killed_at_any_moment_lose_and_double_nothing(
    from_files, tmp_path, on_workers
):
    pipeline, source, killed = every_policy, list(chain_with_reorgs(400)), []
    if from_files:
        write_transfers(tmp_path / "logs.jsonl", blocks=400, per_block=100)
        pipeline = load_pipeline(str(EXAMPLES / "transaction_counts.py"))
        source = evm.read_logs(tmp_path / "logs.jsonl")

    async def kill(event):
        if event.clock.number > 100 * (len(killed) + 1) and len(killed) < 2:
            killed.append(children_running("worker_main")[len(killed) - 1])
            killed[-1].kill()

    async with shardstore.open(pipeline.stores, undo_blocks=8) as db:
        await pipeline.run(db, source, workers=2, on_event=kill)
        shared = await db.digest(), (await db.stats())["writes"]
    async with shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, source)
        assert shared == (await db.digest(), (await db.stats())["writes"])
    assert len(killed) == 2 and min(on_workers.values()) > 250


async def test_a_writer_beside_the_run_is_seen_by_the_workers():
    async def undo_once(event):
        if event.clock.number == 30 and not undone:
            undone.append(await db.undo(db.head.number - 2))

    undone = []
    async with shardstore.open(moody.stores, undo_blocks=4) as db:
        await moody.run(db, moods(None, 200), workers=2, on_event=undo_once)
        assert await db["processes"].get("total") == await db["counts"].get("total") < 200
        assert await db["processes"].get("block:200") != os.getpid()


async def test_a_worker_never_sees_another_writers_abandoned_block(monkeypatch):
    use_threads(monkeypatch)
    monkeypatch.setattr(backlog, "RUN_BLOCKS_MAX", 1)
    keys, answer, meddled = [f"holder:{number:05}" for number in range(20_000)], Crew._answer, []

    async def answer_inside_a_block(crew, member, question):
        with suppress(Picky):
            async with db.block(Clock(10**6)) as block:
                block["balances"].add_many(0, keys, 1000)
                await block.seal("balances")
                await answer(crew, member, question)
                meddled.append(type(question))
                raise Picky("abandoned", 0)

    monkeypatch.setattr(Crew, "_answer", answer_inside_a_block)
    async with shardstore.open(ledger.stores) as db:
        async with db.block(Clock(0)) as block:
            block["balances"].add_many(0, keys, 5)
        await ledger.run(db, [(Clock(number), [keys[number * 900]]) for number in range(1, 21)], workers=1)
        assert await db["seen"].get("sum") == 20 * (6 + 6)
    assert AskKeys in meddled


STEPPING = """
import pathlib, shardstore

pipeline, STEP = shardstore.Pipeline(), int(pathlib.Path(__file__).with_name("step").read_text())

@pipeline.store("add")
def steps(out):
    out.add(0, "n", STEP)
"""


async def test_a_replacement_worker_is_checked_like_the_first(tmp_path, caplog):
    (tmp_path / "step").write_text("1")
    (tmp_path / "stepping.py").write_text(STEPPING)
    pipeline = load_pipeline(str(tmp_path / "stepping.py"))

    def source():
        for number in range(400):
            if number == 200:
                (tmp_path / "step").write_text("5")
                children_running("worker_main")[0].kill()
            yield Clock(number), None

    async with shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, source(), workers=1)
        assert await db["steps"].get("n") == 400
    assert "not as a worker finds it" in caplog.text


@pytest.mark.parametrize("meddling", ["write", "undo", "drain", "cancel"])
async def test_bundled_blocks_are_applied_one_by_one_for_whoever_comes_between(
    meddling, tmp_path, monkeypatch
):
    use_threads(monkeypatch)
    adopt, seen, others = Bundler.adopt, [], []

    async def meddle(number):
        if meddling == "write":
            async with db.block(Clock(number + 1)) as block:
                seen.append(await block["counts"].get("total") - number)
                block["counts"].add(0, "total", 1)
        elif meddling == "undo":
            await db.undo(number - 2)
        elif meddling == "drain":
            await db.drain()
            seen.append(await db["counts"].get("total") - db.head.number)
        else:
            run.cancel()

    def adopt_and_meddle(bundler, at, parcels, block):
        adopt(bundler, at, parcels, block)
        if at == 5 and block.job.link.is_inside_bundle and not others:
            others.append(asyncio.create_task(meddle(block.number)))

    monkeypatch.setattr(Bundler, "adopt", adopt_and_meddle)
    monkeypatch.setattr(Engine, "should_yield", lambda *arguments: True)
    async with shardstore.open(moody.stores, tmp_path) as db:
        run = asyncio.create_task(moody.run(db, moods(None, 100), workers=1))
        await asyncio.wait([run])
        await others[0]
        await db.drain()
        total, digest = await db["counts"].get("total"), await db.digest()
        assert total == len(db.history) == await db["processes"].get("total")
        assert run.cancelled() or run.result().applied - run.result().undid >= 99
    assert seen == [0] * (meddling in ("write", "drain")) and (total < 100) == (
        meddling in ("undo", "cancel")
    )
    async with shardstore.open(moody.stores, tmp_path) as db:
        assert await db.digest() == digest


async def test_a_block_that_kills_every_worker_ends_the_run():
    async with shardstore.open(moody.stores) as db:
        with pytest.raises(UnavailableError, match="ended each worker"):
            await moody.run(db, moods("die"), workers=2)
        assert await db["processes"].get("total") == db.head.number < 25


async def test_a_live_block_does_not_wait_for_a_full_run(workers):
    delivered = asyncio.Queue()

    async def live():
        for clock, events in moods(None, 300):
            yield clock, events
            while clock.number > 290 and (await delivered.get()).clock != clock:
                pass

    async with shardstore.open(moody.stores) as db, asyncio.timeout(60):
        assert (await moody.run(db, live(), workers=workers, on_event=delivered.put)).applied == 300


async def test_the_look_ahead_is_bounded_and_a_cancelled_run_leaves_nothing(monkeypatch):
    drawn, lines, put = [], [], line.Line.put
    monkeypatch.setattr(line.Line, "put", lambda own, block: lines.append(own) or put(own, block))

    def endless():
        for number in range(10**6):
            drawn.append(number)
            yield Clock(number), (None, 0)

    async def stall(event):
        if event.clock.number == 50:
            await until(lambda: lines and lines[-1]._backlog.is_full())
            run.cancel()
            await asyncio.Event().wait()

    async with shardstore.open(moody.stores) as db:
        tasks = asyncio.all_tasks()
        run = asyncio.create_task(moody.run(db, endless(), workers=2, on_event=stall))
        await asyncio.wait([run])
        assert (run.cancelled(), asyncio.all_tasks(), children_running("worker_main")) == (True, tasks, [])
    assert len(drawn) <= 60 + 128 + (2 * 2 + 2) * backlog.RUN_BLOCKS_MAX


async def test_the_pipelines_files_reach_dask_workers_and_follow_edits(
    scheduler, tmp_path, monkeypatch, on_workers
):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "shipped_pipeline.py").write_text(
        "import shardstore, shipped_helper\npipeline = shardstore.Pipeline()\n"
        "@pipeline.store()\nasync def s(out):\n"
        "    out.set(0, 'k', await out.get('k', default=0) + shipped_helper.AMOUNT)\n"
    )
    async with dask_client(scheduler) as client:
        for amount in (2, 30):
            (tmp_path / "shipped_helper.py").write_text(f"AMOUNT = {amount}")
            pipeline = importlib.import_module("shipped_pipeline").pipeline
            async with shardstore.open(pipeline.stores) as db:
                await pipeline.run(db, moods(None), workers=client)
                assert await contents(db) == {"k": 40 * amount}
            assert on_workers.pop("s") > 30
            del sys.modules["shipped_pipeline"], sys.modules["shipped_helper"]


def test_the_command_line_reaches_a_cluster(scheduler, tmp_path):
    write_transfers(tmp_path / "logs.jsonl")
    run = ["run", EXAMPLES / "hourly_tokens.py", tmp_path / "logs.jsonl", "--deltas", "-"]
    assert cli(*run, "--cluster", scheduler, "--placement", "cluster").stdout == cli(*run).stdout != ""


@pytest.fixture
def own_scheduler():
    with local_cluster() as cluster:
        yield cluster.scheduler_address


async def test_killing_dask_workers_loses_and_doubles_nothing(own_scheduler, tmp_path):
    async with dask_client(own_scheduler) as client:
        async with shardstore.open(moody.stores) as db:
            await moody.run(db, moods(tmp_path / "died", 200), workers=client)
            assert (await db["processes"].get("total"), (tmp_path / "died").exists()) == (200, True)

        await client.wait_for_workers(2)
        victim, acknowledged = min((await client.run(os.getpid)).values()), []

        async def without_the_victim():
            pids = (await client.run(os.getpid, on_error="return")).values()
            return len(pids) == 2 and all(isinstance(pid, int) and pid != victim for pid in pids)

        async def without_actors():
            return not any((await client.run(lambda dask_worker: len(dask_worker.state.actors))).values())

        def kill_midway(number):
            acknowledged.append(number)
            if number == 30:
                os.kill(victim, 9)

        with pytest.raises(UnavailableError, match="shard"):
            async with shardstore.open(counting.STORES, tmp_path / "state", shards=4, placement=client) as db:
                await counting.count_on(db, 5000, kill_midway)
        await until(without_the_victim)
        async with shardstore.open(counting.STORES, tmp_path / "state", placement=client) as db:
            assert await counting.checked_head(db) >= acknowledged[-1]
        await until(without_actors)
