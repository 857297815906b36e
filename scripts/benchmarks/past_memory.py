"""A state on disk: one that is far larger than its budget, and one that fits."""

import asyncio
import math
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from hashlib import blake2b
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import uvloop

import shardstore
from benchmarks.harness import Bench, check, in_fresh_process, on_loop, peak_bytes
from benchmarks.workload import Workload, standard
from benchmarks.writes import EVENTS, feed, store_for
from shardstore import Clock, Database, Store
from shardstore._actors.durable import flushing
from shardstore._storage.base.writing import BaseWriter

STORE = Store("s", "add", max_bytes=None)
BUDGET = 128 << 20
_BLOCK_KEYS = 1000  # fewer at a small --scale, as the budget is
_CRASHED = 9  # the exit status


def key_of(number: int) -> str:
    """85 bytes: two addresses that no other key shares, which is the worst case for the disk."""
    digits = blake2b(number.to_bytes(8), digest_size=40).hexdigest()
    return f"0x{digits[:40]}:0x{digits[40:]}"


async def _write(db: Database, numbers: Iterable[int], budget: int) -> float:
    """Returns the CPU time of all threads, without that of making the keys."""
    numbers, started, making = iter(numbers), time.process_time(), 0.0
    while True:
        before = time.thread_time()
        keys = list(map(key_of, islice(numbers, max(10, _BLOCK_KEYS * budget // BUDGET))))
        making += time.thread_time() - before
        if not keys:
            await db.drain()
            return time.process_time() - started - making
        async with db.block(Clock(next(_block_numbers)), wait=False) as block:
            block[STORE].add_many(0, keys, 1)


_block_numbers = iter(range(time.time_ns() // 1000, 2**63))  # they rise from process to process


class Grown(NamedTuple):
    create: float
    update: float
    peak: int
    pause: float


async def _grow(folder: str, count: int, budget: int) -> Grown:
    """Creates are timed over the last half of the keys, so that they bear their share of compaction."""
    rng, pauses = random.Random(count), [0.0]

    async def watch() -> None:
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0.005)
            pauses[0] = max(pauses[0], time.perf_counter() - before - 0.005)

    async with shardstore.open([STORE], folder, memory_bytes=budget) as db:
        await _write(db, range((await db.stats())["keys"], count // 2), budget)
        watcher = asyncio.create_task(watch())
        create = await _write(db, range(count // 2, count), budget) / (count - count // 2)
        updates = min(count // 2, 2_000_000)
        update = await _write(db, (rng.randrange(count) for _ in range(updates)), budget) / updates
        watcher.cancel()
        check((await db.stats())["keys"] == count, "keys were lost")
    return Grown(create, update, peak_bytes(), pauses[0])


def _crash(folder: str, count: int, budget: int) -> None:
    """Ends the process just before a second flush reaches the base, when the log is at its longest."""
    rng, flushes, ingest = random.Random(0), iter([False, True]), BaseWriter.ingest

    async def update() -> None:
        async with shardstore.open([STORE], folder, memory_bytes=budget) as db:
            await _write(db, (rng.randrange(count) for _ in range(10_000_000)), budget)

    with patch.object(
        BaseWriter, "ingest", lambda base: os._exit(_CRASHED) if next(flushes) else ingest(base)
    ):
        uvloop.run(update())


async def _seconds_to_open(folder: str, count: int, budget: int) -> float:
    started = time.perf_counter()
    async with shardstore.open([STORE], folder, memory_bytes=budget) as db:
        check(await db[STORE].has(key_of(0)), "a key was lost")
        seconds = time.perf_counter() - started
        check((await db.stats())["keys"] == count, "keys were lost")
    return seconds


def _seconds_to_get(folder: str) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-P", "-m", "shardstore", "get", folder, STORE.name, key_of(1)]
    check(int(subprocess.run(command, capture_output=True, check=True).stdout) >= 1, "get lost a key")
    return time.perf_counter() - started


def _size(folder: str) -> int:
    return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())


def larger_than_memory(bench: Bench) -> None:
    budget, smaller = int(BUDGET * min(bench.scale, 1)), None
    with tempfile.TemporaryDirectory() as folder:
        for count in (bench.sized(2_000_000), bench.sized(2_000_000) * 10):
            bench.heading(f"{count:,} keys of 85 bytes, with a budget of {budget / 2**20:g} MiB")
            grown = in_fresh_process(_grow, folder, count, budget)
            bench.report("the peak of resident memory", grown.peak / 2**20, "MiB", most=450)
            for name in ("create", "update"):
                cost = getattr(grown, name)
                if smaller is None:
                    bench.report(f"CPU time to {name} a key", cost * 1e6, "µs")
                else:
                    ratio, note = cost / getattr(smaller, name), f"({cost * 1e6:.1f} µs)"
                    bench.report(
                        f"CPU time to {name} a key", ratio, "times that at a tenth", most=2, note=note
                    )
            bench.report("the loop's longest pause", grown.pause * 1e3, "ms")
            _report_opening(bench, folder, count, budget, "a close")
            crashing = multiprocessing.get_context("spawn").Process(
                target=_crash, args=(folder, count, budget)
            )
            crashing.start()
            crashing.join()
            check(crashing.exitcode == _CRASHED, "no flush came")
            _report_opening(bench, folder, count, budget, "a crash")
            smaller = grown


def _report_opening(bench: Bench, folder: str, count: int, budget: int, after: str) -> None:
    bench.report(f"the folder after {after}", _size(folder) / count, "bytes a key", most=100)
    bench.report(f"shardstore get after {after}", _seconds_to_get(folder), "s", most=2)
    bench.report(
        f"opening after {after}", in_fresh_process(_seconds_to_open, folder, count, budget), "s", most=2
    )


async def _cpu_seconds(workload: Workload, log_bytes: float) -> float:
    with tempfile.TemporaryDirectory() as folder, patch.object(flushing, "LOG_BYTES_IN_MEMORY", log_bytes):
        async with shardstore.open([store_for(workload)], folder) as db:
            started = time.process_time()
            await feed(db, workload, wait=False)
            return time.process_time() - started


def within_memory(bench: Bench) -> None:
    workload, log_bytes = (
        standard(bench.sized(4 * EVENTS)),
        flushing.LOG_BYTES_IN_MEMORY * min(bench.scale, 1),
    )
    bench.heading(f"A state that fits its budget: the standard workload, {workload.writes:,} writes")
    seconds = bench.in_turns(
        {"log": on_loop(_cpu_seconds, workload, math.inf), "base": on_loop(_cpu_seconds, workload, log_bytes)}
    )
    bench.report(
        "CPU time with flushes", seconds["base"] / seconds["log"], "times that with only a log", most=1.1
    )
