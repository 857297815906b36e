"""What adding a store to the Uniswap V3 example costs, against indexing it the first time."""

import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import shardstore
from benchmarks import uniswap_node
from benchmarks.harness import Bench, check
from benchmarks.servers import mock_node
from benchmarks.uniswap_node import DOLLAR, FACTORY, SWAPS_IN_BLOCK

_EXAMPLE = Path(__file__).parents[2] / "examples" / "uniswap_v3"
_NEW_STORE = """

@pipeline.store("add", "int64")
def swap_counts(logs, out):
    for swap in logs.swaps:
        out.add(swap.ordinal, f"pool:{swap.address}", 1)
"""


def _cpu_seconds(project: Path, url: str, blocks: int, *flags: str) -> float:
    command = [
        sys.executable,
        "-P",
        "-m",
        "shardstore",
        "run",
        "indexer.py",
        url,
        "--last-block",
        str(blocks),
    ]
    variables = {"UNISWAP_FACTORY": FACTORY, "UNISWAP_DOLLARS": DOLLAR, "UNISWAP_FIRST_BLOCK": "1"}
    variables["PYTHONPATH"] = str(Path(shardstore.__file__).parents[1])
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(
        [*command, "--state", "state", "--cache", "cache", *flags],
        cwd=project,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    check(not done.returncode and '"warning"' not in done.stderr, f"a run went wrong:\n{done.stderr}")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _first_run_and_rebuild(url: str, blocks: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        project = shutil.copytree(_EXAMPLE, Path(folder, "project"))
        first = _cpu_seconds(project, url, blocks)
        with (project / "indexer.py").open("a") as file:
            file.write(_NEW_STORE)
        rebuild = _cpu_seconds(project, url, blocks, "--rebuild")
        with shardstore.read(project / "state") as state:
            counts = (
                sum(count for _, count in state["swap_counts"].scan()),
                sum(1 for _ in state["swaps"].scan()),
            )
        check(
            set(counts) == {SWAPS_IN_BLOCK * (blocks - 1)},
            f"the new store and a kept one count {counts} swaps",
        )
    return first, rebuild


def adding_a_store(bench: Bench) -> None:
    blocks = bench.sized(10_000, least=20)
    bench.heading(f"Adding a store to the Uniswap V3 example, after {blocks:,} blocks of 10 logs")
    with mock_node(uniswap_node, blocks) as url:
        rounds = [_first_run_and_rebuild(url, blocks) for _ in range(bench.rounds)]
    first, rebuild = map(statistics.median, zip(*rounds, strict=True))
    bench.report("the first run", first, "CPU seconds")
    bench.report("run --rebuild, from the cache", rebuild, "CPU seconds")
    bench.report("against the first run", rebuild / first, "times", most=0.25)
