"""What more keys cost, in memory and in time."""

import gc
import random
import statistics
from collections.abc import Callable
from typing import NamedTuple

import shardstore
from benchmarks.harness import Bench, check, in_fresh_process, resident_bytes, timed
from benchmarks.workload import BareDict
from shardstore import Clock, Database, Store

STORE = Store("s", "add", max_bytes=None)
_SCATTER = 0x9E3779B97F4A7C15F39CC0605CEDC8341082276B
_BLOCK_KEYS = 2000


def one_segment(number: int) -> str:
    """45 bytes, in no order."""
    return f"pool:{number * _SCATTER % 2**160:040x}"


def own_segment(number: int) -> str:
    return f"{number * _SCATTER % 2**160:040x}:pool"


async def write(db: Database, numbers: range | list[int], key: Callable[[int], str] = one_segment) -> None:
    for start in range(0, len(numbers), _BLOCK_KEYS):
        async with db.block(Clock(db.head.number + 1 if db.head else 0)) as block:
            block[STORE].add_many(0, [key(number) for number in numbers[start : start + _BLOCK_KEYS]], 1)


class Costs(NamedTuple):
    """Each for one key, write or call."""

    resident: float
    create: float
    update: float
    dict_update: float
    empty_prefix: float


async def _costs(count: int, key: Callable[[int], str]) -> Costs:
    rng = random.Random(0)
    updated = [rng.randrange(count) for _ in range(min(5 * count, 500_000))]
    misses = [f"pool:{rng.getrandbits(160):040x}:" for _ in range(5)]
    async with shardstore.open([STORE]) as db:
        before = resident_bytes()
        with timed() as creating:
            await write(db, range(count), key)
        resident = resident_bytes() - before
        with timed() as updating:
            await write(db, updated, key)
        with timed() as deleting:
            async with db.block(Clock(2**40)) as block:
                for prefix in misses * 10_000:
                    block[STORE].delete_prefix(0, prefix)
        check((await db.stats())["keys"] == count, "keys were lost")
    del db, block
    gc.collect()
    bare = BareDict()
    bare.add_many(0, map(key, range(count)), 1)
    with timed() as bare_updating:
        for start in range(0, len(updated), _BLOCK_KEYS):
            bare.add_many(0, [key(number) for number in updated[start : start + _BLOCK_KEYS]], 1)
    per_update = [timing.seconds / len(updated) for timing in (updating, bare_updating)]
    return Costs(
        resident / count, creating.seconds / count, per_update[0], per_update[1], deleting.seconds / 50_000
    )


def more_keys(bench: Bench) -> None:
    counts = [bench.sized(100_000) * factor for factor in (1, 10, 100)]
    cases = [(count, one_segment) for count in counts] + [(counts[1], own_segment)]
    rounds = [[in_fresh_process(_costs, *case) for case in cases] for _ in range(min(bench.rounds, 3))]
    *costs, spread = [
        Costs(*map(statistics.median, zip(*own, strict=True))) for own in zip(*rounds, strict=True)
    ]
    for at, (count, own) in enumerate(zip(counts, costs, strict=True)):
        bench.heading(f"At {count:,} keys of 45 bytes, written at random")
        bench.report("resident memory", own.resident, "bytes a key", most=100 if at == 1 else None)
        for field, name, most in [
            ("create", "a create", 1.5),
            ("update", "an update", 1.5),
            ("dict_update", "an update of the bare dict", None),
            ("empty_prefix", "a delete_prefix that matches nothing", 1.5),
        ]:
            cost = getattr(own, field)
            if at == 0:
                bench.report(name, cost * 1e9, "ns")
            else:
                ratio = cost / getattr(costs[at - 1], field)
                bench.report(name, ratio, "times that at a tenth", most=most, note=f"({cost * 1e9:.0f} ns)")
    bench.heading(f"{counts[1]:,} first segments, against one")
    for field in ("create", "update", "resident"):
        bench.report(field, getattr(spread, field) / getattr(costs[1], field), "times", most=2)
