"""A pipeline whose handler a test can hold up or crash, and ways to ask the server that runs it."""

import asyncio
from contextlib import asynccontextmanager, suppress

import httpx
from prometheus_client.parser import text_string_to_metric_families

from support.mock_chain import Emitted, address, word
from support.waiting import until
from support.web import web_node

KEY = "s3cretApiKey"
LOG = [Emitted(address(1), (word(1),))]
PIPELINE = """
import pathlib
from shardstore import Pipeline
from support.waiting import until

pipeline = Pipeline()
HERE = pathlib.Path(__file__).parent

@pipeline.map
def found(events):
    return len(events)

@pipeline.store("add")
async def logs(clock, found, out):
    await until(lambda: not (HERE / f"hold-{clock.number}").exists(), 120)
    if (HERE / f"crash-{clock.number}").exists():
        raise ValueError("https://provider.example/s3cretApiKey")
    out.add(0, "count", found * 1)
"""


def pipeline_in(folder, text=PIPELINE):
    (folder / "watched_pipeline.py").write_text(text)
    return str(folder / "watched_pipeline.py")


def source_table(*providers, more=""):
    urls = [f"{provider.url}/v2/{KEY}" for provider in providers]
    return f"[source]\nurl = {urls}\npoll_seconds = 0.05\n{more}\n"


@asynccontextmanager
async def indexing(folder, tables, text=PIPELINE, stall_seconds=60, **settings):
    """A node on the test's loop."""
    pipeline = pipeline_in(folder, text)
    async with web_node([], tables, pipeline=pipeline, stall_seconds=stall_seconds, **settings) as node:
        yield Watcher(node.web)


@asynccontextmanager
async def watching(url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with httpx.AsyncClient(base_url=url, trust_env=False, verify=False, headers=headers) as web:
        yield Watcher(web)


@asynccontextmanager
async def mining(chain):
    """A chain that never stands still."""

    async def mine():
        for _ in range(2000):
            await asyncio.sleep(0.1)  # the block time
            chain.mine([])

    task = asyncio.create_task(mine())
    try:
        yield
    finally:
        task.cancel()


class Watcher:
    def __init__(self, web):
        self.web = web

    async def _until(self, path, condition):
        async def look():
            with suppress(httpx.TransportError):
                reply = await self.web.get(path)
                assert KEY not in reply.text
                return condition(reply) and reply

        return await until(look)

    async def ready(self):
        reply = await self._until("/readyz", lambda reply: reply.status_code == 200)
        assert reply.json()["ready"] and not reply.json()["reasons"]
        return reply.json()["state"]

    async def unready(self, reason):
        """Waits for that reason, and gives the state."""
        reply = await self._until("/readyz", lambda reply: reason in reply.text)
        assert reply.status_code == 503 and not reply.json()["ready"]
        assert "127.0.0.1" not in reply.text and "/" not in reply.text
        return reply.json()["state"]

    async def status(self, condition=lambda status: True):
        return (await self._until("/v1/status", lambda reply: condition(reply.json()))).json()

    async def at(self, block):
        return await self.status(lambda status: status["head"] and status["head"]["number"] == block)

    async def metrics(self):
        """By name without the prefix; a metric with a label is a list."""
        text = (await self.web.get("/metrics")).text
        assert KEY not in text
        found = {}
        for family in text_string_to_metric_families(text):
            for sample in family.samples:
                name = sample.name.removeprefix("shardstore_")
                found[name] = [*found.get(name, []), sample.value] if sample.labels else sample.value
        return found
