"""Starts the chain, and a run that follows it and serves HTTP."""

import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from live_demo.chain import Chain
from live_demo.rpc import rpc_node

HISTORY_BLOCKS = 3600
_STOPPING_SECONDS = 20
_FLAGS = "--state state --memory 64MiB --poll-seconds 0.25 --sink sqlite:///exchange.db"


class Demo(NamedTuple):
    url: str
    node: subprocess.Popen[str]


@contextmanager
def live_demo(port: int, history_blocks: int = HISTORY_BLOCKS) -> Iterator[Demo]:
    chain, stopping = Chain(history_blocks, int(time.time())), threading.Event()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="shardstore-demo-"))
        source = [
            str(Path(__file__).absolute().with_name("indexer.py")),
            stack.enter_context(rpc_node(chain)),
        ]
        threading.Thread(target=_mine, args=[chain, stopping], daemon=True).start()
        command = [
            sys.executable,
            "-P",
            "-m",
            "shardstore",
            "run",
            *source,
            *_FLAGS.split(),
            "--http",
            str(port),
        ]
        # In a session of its own, so that Ctrl-C reaches it once, from here.
        node = subprocess.Popen(
            command,
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        stack.callback(_stop, node)
        stack.callback(stopping.set)
        yield Demo(_url_of(node, stopping), node)


def _mine(chain: Chain, stopping: threading.Event) -> None:
    while not stopping.wait(0.05):
        if int(chain.blocks[-1].header["timestamp"], 16) + 1 <= time.time():
            chain.advance()


def _url_of(node: subprocess.Popen[str], stopping: threading.Event) -> str:
    """From its log."""
    assert node.stderr is not None
    for line in node.stderr:
        if line.startswith("{") and (entry := json.loads(line))["event"] == "serving":
            threading.Thread(target=_pass_on_trouble, args=[node.stderr, stopping], daemon=True).start()
            return str(entry["http"])
        sys.stderr.write(line)
    raise SystemExit("The demo's node did not start. If its port is taken, give another with --port.")


def _stop(node: subprocess.Popen[str]) -> None:
    node.terminate()
    try:
        node.wait(_STOPPING_SECONDS)
    finally:
        node.kill()


def _pass_on_trouble(log: Iterable[str], stopping: threading.Event) -> None:
    for line in log:
        if '"level": "info"' not in line and not stopping.is_set():
            sys.stderr.write(line)
