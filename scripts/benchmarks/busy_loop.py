"""Commits to disk beside a task that keeps the event loop busy."""

import asyncio
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import uvloop

import shardstore
from benchmarks.harness import Bench
from shardstore import Clock, Database, Store

STORE = Store("s")


async def _read(db: Database) -> None:
    while True:
        await db[STORE].get("k")


async def _turn(db: Database) -> None:
    while True:
        await asyncio.sleep(0)


async def _seconds_a_commit(other_task: Any, seconds: float) -> float:
    with tempfile.TemporaryDirectory() as folder:
        async with shardstore.open([STORE], folder) as db:
            busy = asyncio.create_task(other_task(db))
            started, count = time.perf_counter(), 0
            while time.perf_counter() < started + seconds:
                async with db.block(Clock(count)) as block:
                    block[STORE].add(0, "k", 1)
                count += 1
            busy.cancel()
            return (time.perf_counter() - started) / count


def _measured(run: Callable[..., float], other_task: Any, seconds: float) -> float:
    return run(_seconds_a_commit(other_task, seconds))


def beside_a_busy_loop(bench: Bench) -> None:
    others = {
        "idle": lambda db: asyncio.sleep(0),
        "a task that reads": _read,
        "a task that only yields": _turn,
    }
    loops: dict[str, Callable[..., float]] = {"asyncio": asyncio.run, "uvloop": uvloop.run}
    for loop, run in loops.items():
        bench.heading(f"A sync for each block, on {loop}")
        seconds = bench.in_turns(
            {name: partial(_measured, run, other, min(bench.scale, 1)) for name, other in others.items()}
        )
        idle = seconds.pop("idle")
        bench.report("on an idle loop", 1 / idle, "commits/s")
        for name, own in seconds.items():
            bench.report(f"beside {name}", idle / own, "of that", least=0.1)
