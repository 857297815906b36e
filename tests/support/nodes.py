"""Real nodes on loopback: in a process of their own, or on the test's loop."""

import asyncio
import json
import socket
import tempfile
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import psutil

from benchmarks.servers import config_text
from shardstore._node.config import Config
from shardstore._node.node import Node
from support.commands import COMMAND, children_running, environment, start, wait_until_gone
from support.waiting import until, wait_until


class NodeProcess:
    def __init__(self, config, *flags, **variables):
        self.config = config
        self._flags = flags
        self._variables = variables
        self._log = config.with_suffix(".log")
        self.start()

    def start(self):
        with self._log.open("w") as log:
            self.process = start(
                *COMMAND,
                "serve",
                self.config,
                *self._flags,
                stdout=log,
                stderr=log,
                env=environment(**self._variables),
            )
        wait_until(lambda: self.logged("serving") or self.process.poll() is not None)
        assert self.process.poll() is None, self._log.read_text()
        (serving,) = self.logged("serving")
        self.address = serving["listen"]
        self.http = serving.get("http", "").replace("tcp://", "http://")

    def logged(self, event=None):
        lines = [json.loads(line) for line in self._log.read_text().split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if event in (None, line["event"])]

    def shards(self):
        return children_running("shard_host", self.process.pid)

    def resident_bytes(self):
        return psutil.Process(self.process.pid).memory_info().rss

    def kill(self):
        """kill -9, after which no shard may be left."""
        if self.process.poll() is None:
            shards = self.shards()
            self.process.kill()
            self.process.wait()
            wait_until_gone(shards)


@contextmanager
def node_process(folder, stores, tables="", variables=None, **settings):
    config = folder / "node.toml"
    settings = {"listen": "tcp://127.0.0.1:0", "path": "state", "shards": 2, **settings}
    config.write_text(config_text(stores, tables, **settings))
    node = NodeProcess(config, **(variables or {}))
    try:
        yield node
        assert not node.logged("a request failed unexpectedly")
    finally:
        node.kill()


def _is_listening(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(path) == 0


@asynccontextmanager
async def node_here(stores, tables="", **settings):
    """Yields its address."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        config = Path(folder, "node.toml")
        config.write_text(
            config_text(stores, tables, listen="unix://node.sock", **{"placement": "tasks", **settings})
        )
        node, stopping = Node(Config(config)), asyncio.Event()
        serving = asyncio.create_task(node.serve(stopping))
        try:
            await until(lambda: serving.done() or _is_listening(f"{folder}/node.sock"))
            yield f"unix://{folder}/node.sock"
        finally:
            stopping.set()
            await serving
