"""How fast a sink takes a pipeline's blocks, and how fast it is filled from a view."""

import runpy
import statistics
import tempfile
from contextlib import AsyncExitStack

import uvloop

import shardstore
from benchmarks.harness import Bench, check, timed
from benchmarks.release import ROOT
from benchmarks.targets import NewTarget, databases
from benchmarks.transfers import balances_after, generated_transfers
from shardstore import Clock, evm, sinks

_TRANSFERS_IN_BLOCK = 200

Blocks = list[tuple[Clock, list[evm.Log]]]
Balances = dict[tuple[str, str], int]


async def _seconds(
    blocks: Blocks, running: str | None = None, late: str | None = None
) -> tuple[float, float]:
    """Of the run into one sink, and of filling another afterwards."""
    pipeline = runpy.run_path(str(ROOT / "examples" / "erc20_balances.py"))["pipeline"]
    async with AsyncExitStack() as stack:
        state = stack.enter_context(tempfile.TemporaryDirectory())
        db = await stack.enter_async_context(shardstore.open(pipeline.stores, state))
        with timed() as run:
            sink = await stack.enter_async_context(sinks.open(running, db)) if running else None
            await pipeline.run(db, blocks, on_event=sink and sink.apply)
        with timed() as filling:
            if late:
                await stack.enter_async_context(sinks.open(late, db))
    return run.seconds, filling.seconds


def _checked_seconds(blocks: Blocks, new_target: NewTarget | None, balances: Balances) -> tuple[float, float]:
    if new_target is None:
        return uvloop.run(_seconds(blocks))
    with new_target() as running, new_target() as late:
        seconds = uvloop.run(_seconds(blocks, running.url, late.url))
        for target in (running, late):
            rows = target.query("SELECT segment_0, segment_1, value FROM balances")
            check({row[:2]: int(row[2]) for row in rows} == balances, "a sink has wrong balances")
    return seconds


def writing_and_filling(bench: Bench) -> None:
    transfers = generated_transfers(bench.sized(100_000))
    balances = balances_after(transfers)
    logs = [
        evm.Log(at % _TRANSFERS_IN_BLOCK + 1, one.token, one.topics, one.amount.to_bytes(32))
        for at, one in enumerate(transfers)
    ]
    starts = range(0, len(logs), _TRANSFERS_IN_BLOCK)
    blocks = [(Clock(n), logs[start : start + _TRANSFERS_IN_BLOCK]) for n, start in enumerate(starts)]
    bench.heading(f"{len(logs):,} transfers through the ERC-20 example, into {len(balances):,} rows")
    with databases() as found:
        contenders = {"no sink": None, **found}
        rounds = [
            {name: _checked_seconds(blocks, new, balances) for name, new in contenders.items()}
            for _ in range(bench.rounds)
        ]
    for name in contenders:
        run, filling = (statistics.median(one[name][at] for one in rounds) for at in (0, 1))
        bench.report(name, len(logs) / run, "transfers a second")
        if name in found:
            bench.report(f"{name}, filled from a view", len(balances) / filling, "rows a second")
