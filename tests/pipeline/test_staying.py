"""A module stays in the parent if a worker would run it differently, and only then."""

import importlib
import pickle
import re
import sys
import threading
from typing import NamedTuple

import pytest

import shardstore
from shardstore import Clock
from shardstore._pipeline.loading import load_pipeline
from shardstore._pipeline.workers.parcels import Unsendable, Wrapper
from support.eager import make_eager, use_threads
from support.waiting import until

GLOBALS = """
import os
from shardstore import Pipeline

class Settings:
    step = 1

pipeline, STEP, SETTINGS, CALLS, SKIP = Pipeline(), 1, Settings(), [], Settings()

@pipeline.store("add")
def counts(out):
    out.add(0, "n", 1)

@pipeline.store("set")
async def assigned(counts, out):
    out.set(0, "n", STEP * await counts.get_last("n"))

@pipeline.store("add")
def configured(out):
    out.add(0, "n", SETTINGS.step)

@pipeline.store("set")
async def recording(clock, counts, out):
    CALLS.append(clock.number)

@pipeline.map
async def marked(clock, counts):
    return SKIP if clock.number > 20 else None

@pipeline.store("add")
def skipped(marked, out):
    out.add(0, "n", int(marked is SKIP))
"""


async def test_handlers_that_a_worker_would_run_differently_stay_here(tmp_path, monkeypatch, caplog):
    on_workers = make_eager(monkeypatch)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "with_globals.py").write_text(GLOBALS)
    module = importlib.import_module("with_globals")
    del sys.modules["with_globals"]
    monkeypatch.setitem(sys.modules, "with_globals", module)
    module.STEP, module.SETTINGS.step, lock, pipeline = 2, 3, threading.Lock(), module.pipeline

    @pipeline.store("add")
    async def local(counts, out):
        with lock:
            out.add(0, "n", 1)

    pipeline.store("add", name="after_local")(lambda local, out: out.add(0, "n", len(local.deltas)))
    async with shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, [(Clock(number), None) for number in range(1, 101)], workers=2)
        totals = [await db[name].get("n") for name in ("assigned", "configured", "skipped", "after_local")]
    assert (totals, module.CALLS) == ([200, 300, 80, 100], list(range(1, 101)))
    assert set(+on_workers) == {"counts", "marked", "skipped"}
    named = set(re.findall(r"module=(\w+)", caplog.text))
    assert named - {"marked"} == {"assigned", "configured", "recording", "local", "after_local"}


IMPURE = """
import asyncio, os
from shardstore import Pipeline

pipeline, FEES, RARE, QUEUE, STEP = Pipeline(), {"fee": 1}, [], asyncio.Queue(), 1

class Fussy(Exception):
    def __init__(self, one, other):
        super().__init__(one + other)

@pipeline.store("set")
async def fee(out):
    out.set(0, "n", FEES["fee"] * STEP)

@pipeline.store("set")
async def rare(clock, out):
    clock.number % 50 or RARE.append(clock.number)
    out.set(0, "n", len(RARE))

@pipeline.store("set")
async def queued(clock, out):
    await QUEUE.put(clock.number)
    out.set(0, "n", QUEUE.qsize())

@pipeline.map
def rows(clock):
    return [3, 1, 2]

@pipeline.store("set")
async def sorting(rows, out):
    rows.sort()

@pipeline.store("set")
async def least(rows, sorting, out):
    out.set(0, "n", rows[0])

@pipeline.store("add")
async def counted(events, out):
    out.add(0, "n", len(events))

@pipeline.map
async def fussy(clock):
    return [Fussy(1, 2)] * (clock.number == 100)

@pipeline.store("add")
async def staying(fussy, out):
    out.add(0, "n", len(fussy) + QUEUE.qsize())

@pipeline.store("add")
def crashing(clock, out):
    assert clock.number != 103 or os._exit(1)

@pipeline.store("add")
def failing(clock, crashing, out):
    assert clock.number != 102
"""


@pytest.mark.parametrize(
    ("store", "total"),
    [("fee", 7), ("fee", 5), ("rare", 4), ("queued", 200), ("least", 1), ("counted", 200), ("staying", 1)],
)
async def test_a_handler_that_is_not_quite_pure_gives_what_it_gives_here(
    store, total, tmp_path, monkeypatch, caplog
):
    make_eager(monkeypatch)
    (tmp_path / "impure.py").write_text(IMPURE)
    pipeline = load_pipeline(str(tmp_path / "impure.py"))._part_for([store])
    module = sys.modules[pipeline._steps()[0].module.function.__module__]

    def source():
        for number in range(1, 201):
            if number == 150:
                module.FEES.update(fee=7) if total == 7 else setattr(module, "STEP", 5)
            yield Clock(number), [module.Fussy(1, 2) if number == 100 and store == "counted" else 0]

    async with shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, source(), workers=3 if store == "least" else 1)
        assert await db[store].get("n") == total
    assert "cannot" in caplog.text


async def test_a_crash_on_a_later_block_does_not_hide_the_first_error(tmp_path, monkeypatch):
    make_eager(monkeypatch)
    (tmp_path / "impure.py").write_text(IMPURE)
    pipeline = load_pipeline(str(tmp_path / "impure.py"))._part_for(["failing"])
    async with shardstore.open(pipeline.stores) as db:
        with pytest.raises(AssertionError):
            await pipeline.run(db, [(Clock(number), None) for number in range(1, 200)], workers=2)
        assert db.head.number == 101


async def test_a_result_that_is_known_by_identity_is_not_copied(tmp_path, monkeypatch, caplog):
    make_eager(monkeypatch)
    use_threads(monkeypatch)
    (tmp_path / "by_identity.py").write_text(GLOBALS)
    monkeypatch.syspath_prepend(tmp_path)
    pipeline = importlib.import_module("by_identity").pipeline._part_for(["skipped"])
    async with shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, [(Clock(number), None) for number in range(1, 101)], workers=3)
        assert await db["skipped"].get("n") == 80
    assert "by `is`" in caplog.text


NAMING = """
import collections, dataclasses, functools, sqlite3, types
from shardstore import Pipeline

@dataclasses.dataclass(frozen=True)
class Row:
    n: int
    tags: tuple[str, ...] = dataclasses.field(default_factory=tuple)

@functools.cache
def doubled(number):
    return 2 * number

pipeline, DECIMALS, CONNECTION = Pipeline(), {}, sqlite3.connect(":memory:")
PROXY = types.MappingProxyType(DECIMALS)

@pipeline.store("add")
def looked_up(out):
    out.add(0, "n", DECIMALS.get("usdc", 18))

@pipeline.store("add")
def through_a_proxy(out):
    out.add(0, "n", PROXY.get("usdc", 18))

@pipeline.store("add")
async def querying(out):
    out.add(0, "n", CONNECTION.execute("SELECT 1").fetchone()[0])

@pipeline.store("add")
async def harmless(clock, out):
    out.add(0, "n", Row(doubled(clock.number)).n)

@pipeline.map
def members(clock):
    found = set(range(40))
    for number in {*found} - {7, 8}:
        found.remove(number)
    return found

@pipeline.store("append", "string")
def listed(members, out):
    out.append(0, "n", str(list(members)))

@pipeline.store("add", "int64")
async def overflowing(clock, out):
    await out.get("n")
    out.add_many(0, ["n", "n"], 2**62 if clock.number == 50 else 1)
"""


def naming(tmp_path, *stores):
    (tmp_path / "naming.py").write_text(NAMING)
    pipeline = load_pipeline(str(tmp_path / "naming.py"))._part_for(list(stores))
    return pipeline, sys.modules[pipeline._steps()[0].module.function.__module__]


@pytest.mark.parametrize("filled_at", [0, 150])
async def test_a_plain_handler_sees_what_the_source_puts_in_a_global(
    filled_at, tmp_path, monkeypatch, caplog
):
    on_workers = make_eager(monkeypatch)
    pipeline, module = naming(tmp_path, "looked_up", "through_a_proxy", "querying", "harmless")

    async def source():
        for number in range(200):
            if number == filled_at:
                await until(lambda: (db.head.number if db.head else -1) == filled_at - 1)
                module.DECIMALS["usdc"] = 6
            yield Clock(number), None

    async with shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, source(), workers=1)
        totals = [await db[name].get("n") for name in ("looked_up", "through_a_proxy", "harmless")]
    assert totals == [18 * filled_at + 6 * (200 - filled_at)] * 2 + [199 * 200]
    assert set(re.findall(r"module=(\w+)", caplog.text)) == {"looked_up", "through_a_proxy", "querying"}
    assert on_workers["harmless"] > 100 and ("too early" in caplog.text) == (filled_at > 0)


async def test_a_set_keeps_its_order_for_the_modules_that_take_it(tmp_path, monkeypatch, caplog):
    on_workers = make_eager(monkeypatch)
    use_threads(monkeypatch)
    pipeline, module = naming(tmp_path, "listed")
    members = module.members(None)
    assert list(pickle.loads(pickle.dumps(members))) != list(members)
    async with shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, [(Clock(number), None) for number in range(50)], workers=2)
        assert list(await db["listed"].get("n")) == [str(list(members))] * 50
    assert "a sorted list" in caplog.text and on_workers["members"] > 30


class Tags(frozenset):
    pass


class Tagged(NamedTuple):
    tags: object


def test_a_set_is_found_at_any_depth_and_nothing_else_is_taken_for_one():
    wrapper = Wrapper([])
    for own in ({1, 2}, frozenset("ab"), Tags([1, 2]), set(range(50_000))):
        for value in (own, [bytes(70_000), {"key": Tagged(own)}]):
            with pytest.raises(Unsendable, match="sorted list"):
                wrapper.parcel("result", value)
    for value in (set(), {1}, frozenset([1]), [b"\x8f\x94(", b"\x91", b"\x91\x94"]):
        assert pickle.loads(wrapper.parcel("result", value)) == value


async def test_a_block_that_fails_here_too_is_not_blamed_on_its_handler(tmp_path, monkeypatch, caplog):
    on_workers = make_eager(monkeypatch)
    use_threads(monkeypatch)
    pipeline, _ = naming(tmp_path, "overflowing", "harmless")
    async with shardstore.open(pipeline.stores, tmp_path / "state") as db:
        with pytest.raises(shardstore.ShardstoreError, match="int64"):
            await pipeline.run(db, [(Clock(number), None) for number in range(100)], workers=1)
        assert db.head.number == 49
    assert on_workers["overflowing"] > 20 and not caplog.messages
