"""Runs `shardstore run` on the job, in turns with the release, and checks the rows of each run."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from itertools import chain as joined
from pathlib import Path
from typing import NamedTuple

import shardstore
from benchmarks.harness import Bench, check
from benchmarks.release import compiled_release
from benchmarks.servers import mock_node
from benchmarks.targets import NewTarget, Rows, Target, databases
from benchmarks.transfers import TRANSFER, balances_after
from benchmarks.whole_job import chain
from benchmarks.whole_job.chain import FIRST_BLOCK, Chain, time_of

_HERE = Path(__file__).parent
_LOGS = {"dense": 500_000, "sparse": 20_000}
_SHARE_OF_RELEASE_MAX = {"dense": 1 / 2, "sparse": 1 / 3}
_FIELDS = ("token", "sender", "recipient", "amount", "time")


class _Job(NamedTuple):
    """A pipeline's file, and queries for its balances and its transfers."""

    file: Path
    balances: str
    transfers: str


_STORE_TABLES = _Job(
    _HERE / "store_tables.py",
    "SELECT segment_0, segment_1, CAST(value AS TEXT) FROM balances",
    f"SELECT segment_0, segment_1, {', '.join(f'value ->> {name!r}' for name in _FIELDS)} FROM transfers",
)
_ENTITIES = _Job(
    _HERE / "entities.py",
    "SELECT token, holder, {amount} FROM balance",
    "SELECT block, ordinal, token, sender, recipient, {amount}, time FROM transfer",
)
_EXACT_AMOUNT = {"postgresql": "CAST(amount AS TEXT)", "sqlite": "amount_exact"}


class _Cost(NamedTuple):
    indexer: float
    server: float
    wall: float
    stages: dict[str, float]

    @property
    def total(self) -> float:
        return self.indexer + self.server


def _run(package: Path, job: _Job, made: Chain, url: str, new_target: NewTarget) -> _Cost:
    with new_target() as target, tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-P", _HERE / "stages.py", "stages.json", "run", job.file, url]
        command += ["--topic", TRANSFER, "--first-block", FIRST_BLOCK, "--last-block", made.last_block]
        command += ["--state", "state", "--sink", target.url]
        server, started = target.server_seconds(), time.perf_counter()
        with Path(folder, "output").open("w+") as output:
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=folder,
                env=os.environ | {"PYTHONPATH": os.pathsep.join([str(package), str(_HERE.parents[1])])},
                stdout=output,
                stderr=output,
            )
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode, wall = status, time.perf_counter() - started
            server = target.server_seconds() - server
            output.seek(0)
            text = output.read()
        check(status == 0 and '"warning"' not in text, f"the run of {package} went wrong:\n{text}")
        _check_rows(job, made, target)
        stages = defaultdict(float, json.loads(Path(folder, "stages.json").read_text()))
    indexer = usage.ru_utime + usage.ru_stime
    stages["starting and ending"] += indexer - sum(stages.values())
    stages["the database"] += server
    return _Cost(indexer, server, wall, stages)


def _check_rows(job: _Job, made: Chain, target: Target) -> None:
    balances = balances_after(joined.from_iterable(made.blocks.values()))
    transfers = [
        (number, ordinal, *one, time_of(number))
        for number, some in made.blocks.items()
        for ordinal, one in enumerate(some, 1)
    ]
    expected: dict[str, Rows] = {
        job.balances: [(*key, balance) for key, balance in balances.items()],
        job.transfers: transfers,
    }
    for statement, rows in expected.items():
        found = target.query(statement.format(amount=_EXACT_AMOUNT[target.url.partition(":")[0]]))
        is_right = _as_text(found) == _as_text(rows)
        check(is_right, f"{job.file.name} gives wrong rows for: {statement}")


def _as_text(rows: Rows) -> list[str]:
    return sorted(" ".join(map(str, row)) for row in rows)


def _report(bench: Bench, kind: str, costs: dict[str, list[_Cost]]) -> None:
    release = statistics.median(cost.total for cost in costs["the release"])
    for name, own in costs.items():
        cost = sorted(own, key=lambda one: one.total)[len(own) // 2]
        note = f"({cost.indexer:.2f} + {cost.server:.2f} of the server; {cost.wall:.1f} s on the clock)"
        bench.report(name, cost.total, "CPU seconds", note=note)
        if name != "the release":
            share = statistics.median(one.total for one in own) / release
            bench.report(
                f"{name}, against the release", share, "times", most=round(_SHARE_OF_RELEASE_MAX[kind], 3)
            )
            for stage, seconds in sorted(cost.stages.items(), key=lambda pair: -pair[1]):
                bench.report(f"  {stage}", 100 * seconds / cost.total, "%")


def against_the_release(bench: Bench) -> None:
    release, today = bench.release or compiled_release(), Path(shardstore.__file__).parents[1]
    if not any(release.glob("shardstore/**/*.so")):
        print("The release is INTERPRETED, so it costs more than it should.")
    contenders = {
        "the release": (release, _STORE_TABLES),
        "store tables": (today, _STORE_TABLES),
        "entities": (today, _ENTITIES),
    }
    with databases() as found:
        for kind, full_size in _LOGS.items():
            logs = bench.sized(full_size, least=100)
            made = Chain(kind, logs)
            with mock_node(chain, kind, logs) as url:
                for database, new_target in found.items():
                    bench.heading(f"From a mock node to {database}, {kind}: {logs:,} logs")
                    costs: dict[str, list[_Cost]] = {name: [] for name in contenders}
                    for _ in range(bench.rounds):
                        for name, (package, job) in contenders.items():
                            costs[name].append(_run(package, job, made, url, new_target))
                    _report(bench, kind, costs)
