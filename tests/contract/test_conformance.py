"""The answers of the real Substreams store. Each case is a store of one database."""

import asyncio
import json
from decimal import Decimal

import pytest

from shardstore import Clock, Store
from support.blocks import write
from support.paths import shared

PARSERS = {
    "int64": int,
    "bigint": int,
    "float64": float,
    "bigdecimal": Decimal,
    "string": str,
    "bytes": bytes.fromhex,
}


def parsed(store, text):
    if isinstance(text, list):
        return [parsed(store, item) for item in text]
    return text if text is None or isinstance(text, bool) else PARSERS[store.value_type](text)


@pytest.mark.parametrize(
    ("place", "shards"),
    [("tasks", 1), ("tasks", 3), ("tasks", 16), ("disk", 4), ("processes", 2), ("node", 3), ("dask", 2)],
)
async def test_every_case_agrees(open_db, shards):
    lines = shared("conformance/cases.jsonl").read_text().splitlines()
    cases = {
        Store(f"case {at}", case["policy"], case["value_type"]): case
        for at, case in enumerate(map(json.loads, lines))
    }
    assert len(cases) == 290
    async with open_db(list(cases), shards=shards) as db:
        for number in range(max(len(case["blocks"]) for case in cases.values())):
            steps = {
                store: case["blocks"][number] for store, case in cases.items() if number < len(case["blocks"])
            }
            async with db.block(Clock(number)) as block:
                for store, step in steps.items():
                    write(
                        block[store],
                        [(*op[:3], parsed(store, op[3]) if op[3:] else None) for op in step["ops"]],
                    )
                await check_reads(block, steps)
            for store, step in steps.items():
                wanted = [(*row[:3], parsed(store, row[3]), parsed(store, row[4])) for row in step["deltas"]]
                assert list(block.deltas(store)) == wanted, store
        for store, case in cases.items():
            wanted = [(key, parsed(store, value)) for key, value in case["final"]]
            assert [entry async for entry in db[store].scan()] == wanted, store


async def check_reads(block, steps):
    async def check(store, reads):
        reader = await block.seal(store)
        for method, *arguments, answer in reads:
            assert await getattr(reader, method)(*arguments) == parsed(store, answer), (
                store,
                method,
                arguments,
            )

    await asyncio.gather(*[check(store, step["reads"]) for store, step in steps.items()])
