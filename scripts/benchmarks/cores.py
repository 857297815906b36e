"""Whole pipelines on disk, with workers and without. Each run has a fresh process.

Starting workers takes about a second, so a scale down to a quarter leaves the runs at their full length.
"""

import asyncio
import gc
import importlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import psutil

import shardstore
from benchmarks import graphs, uniswap_node
from benchmarks.harness import Bench, check, in_fresh_process, timed
from benchmarks.servers import mock_node
from shardstore import Clock, Commit, Pipeline, Undo, sinks
from shardstore._pipeline.loading import load_pipeline
from shardstore._pipeline.workers.crew import Crew

_UNISWAP = Path(__file__).parents[2] / "examples" / "uniswap_v3" / "indexer.py"
_DENSE = 25
_LIVE_PAUSE_SECONDS = 0.06


class Job(NamedTuple):
    pipeline: Pipeline
    blocks: graphs.Blocks
    rpc: str | None = None


class Outcome(NamedTuple):
    """`cpu_seconds` are those of each process, the parent's first."""

    seconds: float
    cpu_seconds: list[float]
    digest: str


Maker = Callable[[], Awaitable[Job]]


async def _generated(file: Path, rate: float, count: int) -> Job:
    return Job(load_pipeline(str(file)), graphs.blocks_of(rate, count))


async def _given(file: Path, count: int) -> Job:
    sys.path.append(str(file.parent))
    module = importlib.import_module(file.stem)
    return Job(module.pipeline, list(module.chain(_DENSE, count)))


async def _uniswap(url: str, count: int) -> Job:
    os.environ.update(
        UNISWAP_FACTORY=uniswap_node.FACTORY, UNISWAP_DOLLARS=uniswap_node.DOLLAR, UNISWAP_FIRST_BLOCK="1"
    )
    pipeline = load_pipeline(str(_UNISWAP))
    assert pipeline.source is not None
    source: Any = pipeline.source([url], (), last_block=count)
    return Job(pipeline, [block async for block in source], url)


async def _backfill(make: Maker, workers: int, *, has_sink: bool = False) -> Outcome:
    pipeline, blocks, rpc = await make()
    gc.freeze()  # a real source does not hold all of its blocks
    of_workers, close = list[float](), Crew.close

    async def note_and_close(crew: Crew) -> None:
        of_workers.extend(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
        await close(crew)

    with tempfile.TemporaryDirectory() as folder, patch.object(Crew, "close", note_and_close):
        async with shardstore.open(pipeline.stores, Path(folder, "state")) as db, AsyncExitStack() as stack:
            entities = [one for one in pipeline.entities if one.name != "burn"]  # the mock node has none
            opening = partial(sinks.open, f"sqlite:///{folder}/sink.db", db, entities=entities)
            on_event = (await stack.enter_async_context(opening())).apply if has_sink else None
            before = time.process_time()
            with timed() as timing:
                await pipeline.run(db, blocks, workers=workers, rpc=rpc, on_event=on_event)
            return Outcome(timing.seconds, [time.process_time() - before, *of_workers], await db.digest())


async def _at_the_head(make: Maker, live_blocks: int, workers: int) -> Outcome:
    """Its `seconds` are the median from when the source gives a live block until that is on disk."""
    pipeline, blocks, _ = await make()
    gc.freeze()
    waits, committed = list[float](), asyncio.Queue[Commit | Undo]()

    async def until(clock: Clock) -> None:
        while (await committed.get()).clock != clock:
            pass

    async def source() -> AsyncIterator[tuple[Clock, Any]]:
        for block in blocks[:-live_blocks]:
            yield block
        await until(block[0])
        for block in blocks[-live_blocks:]:
            await asyncio.sleep(_LIVE_PAUSE_SECONDS)
            with timed() as timing:
                yield block
                await until(block[0])
            waits.append(timing.seconds)

    with tempfile.TemporaryDirectory() as folder:
        async with shardstore.open(pipeline.stores, folder) as db:
            await pipeline.run(db, source(), workers=workers, on_event=committed.put)
            return Outcome(statistics.median(waits), [], await db.digest())


def _in_turns(bench: Bench, run: Callable[[int], Any], counts: tuple[int, ...]) -> dict[int, list[Outcome]]:
    outcomes: dict[int, list[Outcome]] = {workers: [] for workers in counts}
    for _ in range(bench.rounds):
        for workers, own in outcomes.items():
            own.append(in_fresh_process(run, workers))
    check(
        len({one.digest for own in outcomes.values() for one in own}) == 1, "workers ended in another state"
    )
    return outcomes


def _median(outcomes: list[Outcome], figure: Callable[[Outcome], float] = lambda one: one.seconds) -> float:
    return statistics.median(map(figure, outcomes))


def _dense(bench: Bench, title: str, make: Maker, count: int, *, has_sink: bool = False) -> None:
    """A sink's rows are made in the parent, so the targets are for runs without one."""
    bench.heading(f"{title}: {count:,} blocks of {_DENSE} events, on disk")
    outcomes = _in_turns(bench, partial(_backfill, make, has_sink=has_sink), (0, 2, 6))
    plain, plain_cpu = _median(outcomes[0]), _median(outcomes[0], lambda one: one.cpu_seconds[0])
    bench.report("no workers", plain / count * 1e3, "ms a block")
    bench.report("2 workers", plain / _median(outcomes[2]), "times as fast", least=None if has_sink else 1.3)
    bench.report("6 workers", plain / _median(outcomes[6]), "times as fast")
    for name, figure, most in [
        ("the busiest process", max, None if has_sink else 0.35),
        ("the parent", lambda each: each[0], None),
        ("all", sum, None),
    ]:
        share = statistics.median(figure(one.cpu_seconds) for one in outcomes[6]) / plain_cpu  # type: ignore[operator]
        bench.report(f"  {name}", share, "of the CPU time without workers", most=most)


def real_pipelines(bench: Bench) -> None:
    count = min(bench.sized(20_000, least=10), 5000)
    with mock_node(uniswap_node, count, _DENSE - 1) as url:
        _dense(bench, "The Uniswap V3 example", partial(_uniswap, url, count), count)
        _dense(
            bench,
            "The same, with its entities in SQLite",
            partial(_uniswap, url, count // 3),
            count // 3,
            has_sink=True,
        )
    with tempfile.TemporaryDirectory() as folder:
        exchange = graphs.written(graphs.exchange(), Path(folder, "exchange.py"))
        _dense(bench, "An exchange of 20 stores", partial(_generated, exchange, _DENSE, count), count)
    for file in bench.graph_files:
        _dense(bench, file.name, partial(_given, file, count), count)


def where_workers_cannot_pay(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as folder:
        exchange = graphs.written(graphs.exchange(), Path(folder, "exchange.py"))
        chain = graphs.written(graphs.chain(), Path(folder, "links.py"))
        bench.heading("Small blocks and short runs, on disk: the least time with 2 workers")
        for title, file, rate, count in [
            ("the exchange, 1.5 events a block", exchange, 1.5, 8000),
            ("the exchange, empty blocks", exchange, 0, 30_000),
            ("a chain of 16 integer stores, 1.5 events", chain, 1.5, 15_000),
            ("the exchange, a short run of dense blocks", exchange, _DENSE, 400),
        ]:
            make = partial(_generated, file, rate, min(bench.sized(4 * count, least=10), count))
            # The machine's own swings are larger than what is looked for, and only ever add time.
            outcomes = _in_turns(
                replace(bench, rounds=3 * bench.rounds - 2), partial(_backfill, make), (0, 2)
            )
            without, with_workers = (min(one.seconds for one in outcomes[workers]) for workers in (0, 2))
            bench.report(title, with_workers / without, "times that without", most=1.1)

        live = min(bench.sized(200, least=2), 50)
        bench.heading(f"{live} live blocks of the exchange after a backfill: from the source to the disk")
        make = partial(_generated, exchange, _DENSE, min(bench.sized(2400, least=5), 600) + live)
        outcomes = _in_turns(bench, partial(_at_the_head, make, live), (0, 2))
        bench.report("no workers", _median(outcomes[0]) * 1e3, "ms")
        bench.report("2 workers", _median(outcomes[2]) / _median(outcomes[0]), "times that", most=1.1)
