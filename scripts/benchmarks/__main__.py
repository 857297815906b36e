"""Runs the benchmark's sections."""

import json
import os
import platform
import shutil
from pathlib import Path

import click

import shardstore
from benchmarks import (
    backfill,
    busy_loop,
    calls,
    children,
    cores,
    decoding,
    files,
    graphs,
    growth,
    node,
    past_memory,
    reads,
    rebuilding,
    sink_rates,
    writes,
)
from benchmarks.harness import Bench
from benchmarks.whole_job.comparison import against_the_release

SECTIONS = {
    "standard": writes.against_the_bare_dict,
    "peers": writes.against_peers,
    "graphs": graphs.many_stores,
    "reads": reads.point_reads,
    "ranges": reads.ranges,
    "undo": reads.undo,
    "read-heavy": reads.read_heavy,
    "keys": growth.more_keys,
    "disk": past_memory.larger_than_memory,
    "flushes": past_memory.within_memory,
    "busy-loop": busy_loop.beside_a_busy_loop,
    "node": node.through_a_node,
    "workers": backfill.workers,
    "cores": cores.real_pipelines,
    "small-blocks": cores.where_workers_cannot_pay,
    "files": files.log_files,
    "decoding": decoding.events,
    "children": children.more_children,
    "calls": calls.overlapping_calls,
    "rebuild": rebuilding.adding_a_store,
    "whole-job": against_the_release,
    "sinks": sink_rates.writing_and_filling,
}


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option(
    "--scale", type=click.FloatRange(0, 100, min_open=True), default=1.0, help="Multiplies every size."
)
@click.option(
    "--rounds", type=click.IntRange(1), default=3, help="Turns for each contender; the median counts."
)
@click.option("--logs", multiple=True, type=click.Path(exists=True, path_type=Path), help="A real log file.")
@click.option(
    "--graph",
    "graph_files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="For cores: a file with a `pipeline`, and a source for it: `chain(events_a_block, blocks)`.",
)
@click.option(
    "--release",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="A folder with the release's package. By default it is built from this repository's history.",
)
@click.option("--json", "json_file", type=click.Path(path_type=Path), help="Write the figures here too.")
@click.option("--plot", type=click.Path(path_type=Path), help="Draw the peers section here.")
def main(
    sections: tuple[str, ...],
    scale: float,
    rounds: int,
    logs: tuple[Path, ...],
    graph_files: tuple[Path, ...],
    release: Path | None,
    json_file: Path | None,
    plot: Path | None,
) -> None:
    """Measure shardstore. With no section named, all run, which takes half an hour or more."""
    build = "compiled" if shardstore.COMPILED else "INTERPRETED"
    print(
        f"shardstore {build}, Python {platform.python_version()}, {os.cpu_count()} cores, median of {rounds}"
    )
    if not shutil.which("redis-server"):
        print("Redis is left out: redis-server is not installed.")
    bench = Bench(scale, rounds, list(logs), release, list(graph_files))
    for name in sections or SECTIONS:
        SECTIONS[name](bench)
    if json_file is not None:
        json_file.write_text(json.dumps(bench.figures, indent=1))
    if plot is not None:
        from benchmarks.plot import plot_peers

        plot_peers(bench.figures, plot)


if __name__ == "__main__":
    main(prog_name="scripts/bench")
