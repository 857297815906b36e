"""A node with HTTP on the test's own loop, which starts far sooner than a process."""

import asyncio
import tempfile
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.servers import config_text
from shardstore._actors.engine import Engine
from shardstore._api.database import Database
from shardstore._model.entities.declaration import ENTITIES_NOTE, entity_to_wire
from shardstore._node.config import Config
from shardstore._node.hub import Hub
from shardstore._node.node import Node


@dataclass
class WebNode:
    hub: Hub
    engine: Engine
    db: Database
    url: str
    web: httpx.AsyncClient

    async def reach(self, block):
        async with asyncio.timeout(30):
            while self.db.head is None or self.db.head.number < block:
                await self.engine.status.progress.wait()


class _Announcing(Node):
    async def _start_serving(self, database, listen):
        await super()._start_serving(database, listen)
        self.started.set_result((database.engine, listen.addresses["http"].replace("tcp://", "http://")))


@asynccontextmanager
async def web_node(stores, http="", port=0, entities=(), **settings):
    """`http` is more lines of the [http] table."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "node.toml")
        settings = {"listen": "tcp://127.0.0.1:0", "placement": "tasks", **settings}
        table = f'[http]\nlisten = "tcp://127.0.0.1:{port}"\n{http}'
        config.write_text(config_text(stores, table, **settings))
        node, stopping = _Announcing(Config(config)), asyncio.Event()
        node.started = asyncio.get_running_loop().create_future()
        serving = asyncio.create_task(node.serve(stopping))
        try:
            await asyncio.wait([serving, node.started], return_when=asyncio.FIRST_COMPLETED)
            engine, url = node.started.result()
            if entities:
                await engine.keep_note(ENTITIES_NOTE, list(map(entity_to_wire, entities)))
            async with httpx.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=30) as web:
                yield WebNode(node._hub, engine, Database(engine), url, web)
        finally:
            stopping.set()
            await serving
