"""A node with HTTP on the test's own loop, which starts far sooner than a process."""

import asyncio
import socket
import tempfile
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.servers import config_text
from shardstore._actors.engine import Engine
from shardstore._api.database import Database
from shardstore._node.config import Config
from shardstore._node.node import Node


@dataclass
class WebNode:
    engine: Engine
    db: Database
    url: str
    web: httpx.AsyncClient

    async def reach(self, block):
        async with asyncio.timeout(30):
            while self.db.head is None or self.db.head.number < block:
                await self.engine.status.progress.wait()


@asynccontextmanager
async def web_node(stores, http="", port=0, **settings):
    """`http` is more lines of the [http] table."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "node.toml")
        settings = {"listen": "tcp://127.0.0.1:0", "placement": "tasks", **settings}
        port = port or unused_port()
        config.write_text(
            config_text(stores, f'[http]\nlisten = "tcp://127.0.0.1:{port}"\n{http}', **settings)
        )
        node, stopping, url = Node(Config(config)), asyncio.Event(), f"http://127.0.0.1:{port}"
        serving = asyncio.create_task(node.serve(stopping))
        try:
            while node._hub.database is None and not serving.done():
                await asyncio.sleep(0.002)
            engine = node._hub.serving().engine
            async with httpx.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=30) as web:
                await web.get("/healthz")
                yield WebNode(engine, Database(engine), url, web)
        finally:
            stopping.set()
            await serving


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
