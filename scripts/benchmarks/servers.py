"""Servers that the benchmark and the load test start for themselves, on this machine only."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from shardstore import Store


class Node(NamedTuple):
    address: str
    pid: int


@contextmanager
def _running(command: list[str], log: Path, ready: str) -> Iterator[tuple[int, str]]:
    """Yields the process id, and the line of its log that says it is ready."""
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + 300
            while not (lines := [line for line in log.read_text().split("\n")[:-1] if ready in line.lower()]):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"{command[0]} did not start:\n{log.read_text()}")
                time.sleep(0.02)
            yield process.pid, lines[0]
        finally:
            process.terminate()


def config_text(stores: Iterable[Store[Any]], tables: str = "", **settings: object) -> str:
    """A node's TOML file, for the tests too."""
    lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items() if value is not None]
    for store in stores:
        windows = ", ".join(
            f'{{segment="{w.segment}", seconds={w.seconds}, keep={w.keep}}}' for w in store.windows
        )
        lines += [
            f"[stores.{json.dumps(store.name)}]",
            f'policy = "{store.policy}"\nvalue_type = "{store.value_type}"\nwindows = [{windows}]',
            f"max_bytes = {json.dumps('none' if store.max_bytes is None else store.max_bytes)}",
        ]
        lines += [f"{name} = true" for name in ("keep_closed", "keep_history") if getattr(store, name, False)]
    return "\n".join([*lines, tables, ""])


@contextmanager
def durable_node(stores: list[Store[Any]], shards: int = 2) -> Iterator[Node]:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "node.toml")
        config.write_text(config_text(stores, listen="tcp://127.0.0.1:0", path="state", shards=shards))
        command = [sys.executable, "-P", "-m", "shardstore", "serve", str(config)]
        with _running(command, Path(folder, "log"), '"serving"') as (pid, line):
            yield Node(json.loads(line)["listen"], pid)


@contextmanager
def mock_node(module: ModuleType, *arguments: object) -> Iterator[str]:
    """Yields the URL of the JSON-RPC node that this module serves."""
    command = [sys.executable, "-P", "-m", module.__name__, *map(str, arguments)]
    with (
        tempfile.TemporaryDirectory() as folder,
        _running(command, Path(folder, "log"), "serving") as (_, line),
    ):
        yield line.split()[1]


@contextmanager
def redis_server(folder: str, durable: bool) -> Iterator[str]:
    """Yields its Unix socket."""
    socket = f"{folder}/redis.sock"
    command = ["redis-server", "--port", "0", "--unixsocket", socket, "--dir", folder, "--save", ""]
    command += ["--appendonly", "yes", "--appendfsync", "always"] if durable else []
    with _running(command, Path(folder, "log"), "ready to accept connections"):
        yield socket


@contextmanager
def dask_cluster() -> Iterator[str]:
    """Yields the scheduler's address."""
    import distributed

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    start: Any = distributed.LocalCluster
    with start(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster:
        yield cluster.scheduler_address


def dask_client(address: str) -> Any:
    import distributed

    connect: Any = distributed.Client
    return connect(address, asynchronous=True)
