"""Workers, against none and against a bare `multiprocessing.Pool`."""

import multiprocessing
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

import psutil

import shardstore
from benchmarks.harness import Bench, check, on_loop, timed
from benchmarks.servers import dask_client, dask_cluster
from benchmarks.workload import BareDict, Event, Out, handle, standard
from shardstore import Clock, Pipeline

_HANDLER_SECONDS = 25e-6
pipeline = Pipeline()


@pipeline.store("add")
def counts(clock: Clock, events: tuple[int, list[Event]], out: Out) -> None:
    """The standard handler, after a fixed amount of arithmetic for each event."""
    spins, drawn = events
    for _ in drawn:
        total = 0
        for number in range(spins):
            total += number
    handle(clock, drawn, out)


def _bare(block: tuple[Clock, Any]) -> int:
    counts(*block, out := BareDict())
    return len(out.values)


def _pool(blocks: list[tuple[Clock, Any]], processes: int) -> float:
    """Its results are dropped, and its start is not timed: nothing could do better."""
    if not processes:
        with timed() as timing:
            sum(map(_bare, blocks))
        return timing.seconds
    with multiprocessing.get_context("spawn").Pool(processes) as pool:
        pool.map(_bare, blocks[:8], 1)
        with timed() as timing:
            sum(pool.imap(_bare, blocks, 8))
    return timing.seconds


def _childrens_cpu_seconds() -> float:
    own = psutil.Process().cpu_times()
    total: float = own.children_user + own.children_system
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:2])
    return total


async def _run(used: Pipeline, source: Callable[[], Any], workers: int | str, notes: dict[Any, Any]) -> float:
    async with AsyncExitStack() as stack:
        pool = workers if isinstance(workers, int) else await stack.enter_async_context(dask_client(workers))
        db = await stack.enter_async_context(shardstore.open(used.stores))
        parent, children = time.process_time(), _childrens_cpu_seconds()
        with timed() as timing:
            await used.run(db, source(), workers=pool)
        parent, children = time.process_time() - parent, _childrens_cpu_seconds() - children
        notes[workers] = await db.digest(), parent / (parent + children)
    return timing.seconds


def compare_workers(
    bench: Bench, used: Pipeline, source: Callable[[], Any], limit: dict[str, Callable[[], float]]
) -> dict[str, float]:
    notes: dict[Any, Any] = {}
    with dask_cluster() as scheduler:
        ways: dict[str, int | str] = {"none": 0, "2 workers": 2, "2 Dask workers": scheduler}
        seconds = bench.in_turns(
            {name: on_loop(_run, used, source, way, notes) for name, way in ways.items()} | limit
        )
    check(len({digest for digest, _ in notes.values()}) == 1, "workers ended in another state")
    for name in ("2 workers", "2 Dask workers"):
        note = f"(the parent has {notes[ways[name]][1]:.0%} of the CPU time)"
        least = 1.6 if limit and name == "2 workers" else None
        bench.report(name, seconds["none"] / seconds[name], "times none", least=least, note=note)
    return seconds


def workers(bench: Bench) -> None:
    workload = standard(min(bench.sized(1_600_000), 400_000))
    sample = workload.blocks[:20]
    idle, busy = (
        min(_pool([(clock, (spins, events)) for clock, events in sample], 0) for _ in range(5))
        / (200 * len(sample))
        for spins in (0, 600)
    )
    spins = int(600 * (_HANDLER_SECONDS - idle) / (busy - idle))
    blocks = [(clock, (spins, events)) for clock, events in workload.blocks]
    bench.heading(f"Workers, for a handler of 25 µs an event, over {200 * len(blocks):,} events")
    limit: dict[str, Callable[[], float]] = {
        "serial": partial(_pool, blocks, 0),
        "pool": partial(_pool, blocks, 2),
    }
    seconds = compare_workers(bench, pipeline, lambda: blocks, limit)
    bench.report("a bare Pool of 2", seconds["serial"] / seconds["pool"], "times none")
    bench.report("the handler, as measured", seconds["serial"] / (200 * len(blocks)) * 1e6, "µs an event")
