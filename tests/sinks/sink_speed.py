"""Measures the sinks with the ERC-20 example: `PYTHONPATH=tests python tests/sinks/sink_speed.py`."""

import asyncio
import random
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from example_runs import example
from sink_indexers import source_of
from sink_targets import PostgresTarget

import shardstore
from shardstore import Clock, sinks
from support.postgres import postgres

BLOCKS, BLOCK_TRANSFERS, ROUNDS = 500, 200, 3
PIPELINE = example("erc20_balances")


def workload():
    """20 tokens and 20,000 holders, each drawn with weight 1/rank."""
    rng = random.Random(0)
    tokens, holders = ([f"0x{rng.getrandbits(160):040x}" for _ in range(count)] for count in (20, 20_000))
    columns = [
        rng.choices(names, [1 / (rank + 1) for rank in range(len(names))], k=BLOCKS * BLOCK_TRANSFERS)
        for names in (tokens, holders, holders)
    ]
    transfers = ((*parties, rng.getrandbits(70)) for parties in zip(*columns, strict=True))
    return source_of([(Clock(n), [next(transfers) for _ in range(BLOCK_TRANSFERS)]) for n in range(BLOCKS)])


async def rates(source, state, urls):
    """Transfers a second into the first URL, and rows a second for filling the second from a view."""
    async with shardstore.open(PIPELINE.stores, state) as db:
        started = time.perf_counter()
        if not urls:
            await PIPELINE.run(db, source)
            return [BLOCKS * BLOCK_TRANSFERS / (time.perf_counter() - started)]
        async with sinks.open(urls[0], db) as sink:
            await PIPELINE.run(db, source, on_event=sink.apply)
        indexed = time.perf_counter()
        async with sinks.open(urls[1], db):
            filling = time.perf_counter() - indexed
        return [BLOCKS * BLOCK_TRANSFERS / (indexed - started), (await db.stats())["keys"] / filling]


async def main(cluster):
    source, results = workload(), defaultdict(list)
    for attempt in range(ROUNDS):
        schemas = [await PostgresTarget.create(cluster, f"{name}{attempt}") for name in "ab"]
        with tempfile.TemporaryDirectory() as folder:
            for name, urls in {
                "none": [],
                "SQLite": [f"sqlite:///{folder}/{name}.db" for name in "ab"],
                "PostgreSQL": [schema.url for schema in schemas],
            }.items():
                results[name].append(await rates(source, Path(folder) / name, urls))
        for schema in schemas:
            await schema.close()
    print(
        f"best of {ROUNDS}, compiled={shardstore.COMPILED}: transfers a second, and rows a second from a view"
    )
    for name, runs in results.items():
        print(name, *(f"{max(column):,.0f}" for column in zip(*runs, strict=True)), sep="\t")


if __name__ == "__main__":
    with postgres() as running:
        asyncio.run(main(running))
