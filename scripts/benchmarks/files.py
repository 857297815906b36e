"""Real log files, end to end. Longer inputs are the same logs again, in later blocks."""

import csv
import os
import statistics
import tempfile
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import pyarrow
import pyarrow.compute
import pyarrow.parquet

import shardstore
from benchmarks.backfill import compare_workers
from benchmarks.harness import Bench, in_fresh_process, peak_bytes, timed
from shardstore import evm
from shardstore._pipeline.loading import load_pipeline

_EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
_ADDRESS = "0x" + "11" * 20  # for a file that names no contract
_BLOCKS_APART = 10_000


def _repeated(file: Path, times: int, folder: str) -> Path:
    target = Path(folder, f"{times}{file.suffix}")
    if file.suffix == ".parquet":
        table = pyarrow.parquet.read_table(file)
        at = table.schema.get_field_index("block_number")
        with pyarrow.parquet.ParquetWriter(target, table.schema) as writer:
            for turn in range(times):
                numbers = pyarrow.compute.add(table[at], pyarrow.scalar(turn * _BLOCKS_APART, table[at].type))
                writer.write_table(table.set_column(at, table.schema[at], numbers))
        return target
    rows = list(csv.DictReader(file.read_text().splitlines()))
    with target.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        for turn in range(times):
            for row in rows:
                time = datetime.fromisoformat(row["block_timestamp"]) + timedelta(days=turn)
                number = int(row["block_number"]) + turn * _BLOCKS_APART
                writer.writerow({**row, "block_number": number, "block_timestamp": time})
    return target


def _example_for(file: Path) -> str:
    return str(_EXAMPLES / ("erc20_balances.py" if file.suffix == ".parquet" else "candles.py"))


async def _stages(file: Path) -> list[float]:
    """On one core: the logs; seconds to read, to decode too, to index in memory, and on disk; peak bytes."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    pipeline, source = load_pipeline(_example_for(file)), evm.read_logs(file, address=_ADDRESS)
    decode = evm.erc20_transfers if file.suffix == ".parquet" else evm.uniswap_v3_swaps
    figures: list[float] = [sum(len(logs) for _, logs in source)]  # which also does the imports
    for step in (len, decode):
        with timed() as timing:
            for _, logs in source:
                step(logs)
        figures.append(timing.seconds)
    with tempfile.TemporaryDirectory() as folder:
        for path in (None, folder):
            with timed() as timing:
                async with shardstore.open(pipeline.stores, path) as db:
                    await pipeline.run(db, source)
            figures.append(timing.seconds)
    return [*figures, peak_bytes()]


def log_files(bench: Bench) -> None:
    if not bench.log_files:
        bench.heading("Log files: skipped. Give --logs with cryo's Parquet, or a CSV of one day of one pool.")
    for file in bench.log_files:
        with tempfile.TemporaryDirectory() as folder:
            factors = (10, 100) if file.suffix == ".parquet" else (10,)  # the CSV's tiny blocks are slow
            for times in (1, *sorted({bench.sized(factor, least=2) for factor in factors})):
                copy = file if times == 1 else _repeated(file, times, folder)
                rounds = [in_fresh_process(_stages, copy) for _ in range(min(bench.rounds, 3))]
                logs, read, decode, memory, disk, peak = map(statistics.median, zip(*rounds, strict=True))
                bench.heading(f"{file.name} x{times} with {Path(_example_for(file)).name}: {logs:,.0f} logs")
                least = 100_000 if file.suffix == ".parquet" else None
                bench.report("to state on disk, on one core", logs / disk, "logs/s", least=least)
                stages = {"reading": read, "decoding": decode - read, "handler and store": memory - decode}
                for name, seconds in (stages | {"disk": disk - memory}).items():
                    bench.report(f"  {name}", seconds / logs * 1e6, "µs a log")
                bench.report("peak memory", peak / 2**20, "MiB")
            source = partial(evm.read_logs, copy, address=_ADDRESS)
            compare_workers(bench, load_pipeline(_example_for(file)), source, {})
