"""Point reads, scans, a window's close, undo, and a pipeline that reads a lot."""

import random
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import shardstore
from benchmarks import peers
from benchmarks.harness import Bench, check, on_loop, timed
from benchmarks.servers import dask_client, dask_cluster, durable_node
from benchmarks.workload import Event, Workload, handle, standard
from benchmarks.writes import EVENTS, feed, opened_peer, report_lead, store_for
from shardstore import Clock, Pipeline, Reader, Store, Window, Writer


async def _point_reads(workload: Workload, way: str) -> float:
    """The pools of the workload's events. Keys are made beforehand, so that only the look-up is timed."""
    keys = [f"pool:{event[0]}" for _, events in workload.blocks for event in events]
    async with shardstore.open([store_for(workload)]) as db:
        await feed(db, workload._replace(blocks=workload.blocks[:-1]))
        table, values = db["counts"], {key: value async for key, value in db["counts"].scan()}
        async with db.block(workload.blocks[-1][0]) as block:
            handle(*workload.blocks[-1], block["counts"])
            reader = await block.seal("counts") if way == "get_at" else None
            with timed() as timing:
                if way == "dict":
                    for key in keys:
                        values.get(key)
                elif reader is None:
                    for key in keys:
                        await table.get(key)
                else:
                    for key in keys:
                        await reader.get_at(100, key)
    return timing.seconds / len(keys)


def point_reads(bench: Bench) -> None:
    bench.heading("Embedded point reads")
    workload = standard(bench.sized(EVENTS))
    seconds = bench.in_turns({way: on_loop(_point_reads, workload, way) for way in ("dict", "get", "get_at")})
    bench.report("a dict look-up", seconds["dict"] * 1e9, "ns")
    for way in ("get", "get_at"):
        bench.report(
            way, seconds[way] / seconds["dict"], "times that", most=5, note=f"({seconds[way] * 1e9:.0f} ns)"
        )


def _two_windows(count: int) -> list[dict[str, int]]:
    """Blocks that fill windows 1 and 2 with `count` keys each, in random order."""
    rng = random.Random(0)
    keys = [f"Hour:{at % 2 + 1}:{rng.getrandbits(160):040x}" for at in range(2 * count)]
    return [dict.fromkeys(keys[start : start + 2000], 1) for start in range(0, len(keys), 2000)]


async def _our_range(blocks: list[dict[str, int]], close: bool) -> float:
    async with shardstore.open([Store("s", windows=[Window("Hour", 10)])]) as db:
        for number, keys in enumerate(blocks):
            async with db.block(Clock(number, 10)) as block:
                block["s"].add_many(1, keys, 1)
        with timed() as timing:
            if close:
                async with db.block(Clock(len(blocks), 20)):
                    pass
            else:
                found = sum([value async for _, value in db["s"].scan("Hour:1:")])
        found = (await db.stats())["keys"] if close else found
    check(2 * found == sum(map(len, blocks)), "shardstore found other keys")
    return timing.seconds


def _peers_range(name: str, blocks: list[dict[str, int]], close: bool) -> float:
    with opened_peer(peers.available(False, True)[name], "bigint", True, False) as peer:
        for keys in blocks:
            peer.apply([], keys, True)
        with timed() as timing:
            if close:
                peer.apply(["Hour:1:"], {}, True)
            else:
                found = sum([value for _, value in peer.scan("Hour:1:")])
        found = len(dict(peer.scan(""))) if close else found
    check(2 * found == sum(map(len, blocks)), f"{name} found other keys")
    return timing.seconds


def ranges(bench: Bench) -> None:
    count = bench.sized(100_000)
    blocks = _two_windows(count)
    for close, title in ((False, "A prefix scan"), (True, "Closing a window")):
        bench.heading(f"{title} of {count:,} keys, in memory")
        runs = {"shardstore": on_loop(_our_range, blocks, close)}
        names = [name for name in peers.available(False, True) if "pipelined" not in name]
        seconds = bench.in_turns(runs | {name: partial(_peers_range, name, blocks, close) for name in names})
        for name, own in seconds.items():
            bench.report(name, own * 1e3, "ms")
        report_lead(bench, seconds)
        bench.report("lead over SortedDict", seconds["SortedDict"] / seconds["shardstore"], "times", least=1)


async def _undo(workload: Workload, depth: int, undoing: bool) -> float:
    async with shardstore.open([store_for(workload)]) as db:
        await feed(db, workload._replace(blocks=workload.blocks[:-depth]))
        before = await db.digest()
        applying = await feed(db, workload._replace(blocks=workload.blocks[-depth:]))
        with timed() as timing:
            await db.undo(len(workload.blocks) - depth)
        check(await db.digest() == before, "undo gave another state")
    return timing.seconds if undoing else applying


def undo(bench: Bench) -> None:
    workload = standard(bench.sized(EVENTS // 2))
    depth = min(100, len(workload.blocks) // 2)
    bench.heading(f"Undoing {depth} standard blocks")
    seconds = bench.in_turns(
        {way: on_loop(_undo, workload, depth, way == "undo") for way in ("apply", "undo")}
    )
    bench.report(
        "undo", seconds["undo"] * 1e3, "ms", note=f"(applying them took {seconds['apply'] * 1e3:.0f} ms)"
    )


reading = Pipeline()
_FIELDS = [f"field{at}" for at in range(10)]


@reading.store("set")
def prices(clock: Clock, events: list[Event], out: Writer[int]) -> None:
    for ordinal, (_, token, _, _) in enumerate(events, 1):
        out.set_many(ordinal, [f"price:{token}:{field}" for field in _FIELDS], clock.number + ordinal)


@reading.store("add")
async def volumes(events: list[Event], prices: Reader[int], out: Writer[int]) -> None:
    for ordinal, (pool, token0, token1, _) in enumerate(events, 1):
        for token in (token0, token1):
            for field in _FIELDS:
                price = await prices.get_at(ordinal, f"price:{token}:{field}", default=1)
                keys = [
                    f"pool:{pool}:{field}",
                    f"token:{token}:{field}",
                    f"day:{token}",
                    f"hour:{pool}",
                    field,
                ]
                out.add_many(ordinal, keys, price)


async def _read_heavy(workload: Workload, place: str, scheduler: str, digests: set[str]) -> float:
    async with AsyncExitStack() as stack:
        placement: Any = await stack.enter_async_context(dask_client(scheduler)) if place == "Dask" else place
        if place == "a durable node":
            opening = shardstore.connect(stack.enter_context(durable_node(list(reading.stores))).address)
        else:
            opening = shardstore.open(reading.stores, shards=2, placement=placement)
        db = await stack.enter_async_context(opening)
        with timed() as timing:
            await reading.run(db, workload.blocks)
        digests.add(await db.digest())
    return timing.seconds


def read_heavy(bench: Bench) -> None:
    workload = standard(bench.sized(2000, least=40), 20)
    events = 20 * len(workload.blocks)
    bench.heading(f"A read-heavy pipeline: {events:,} events, each with 110 writes and 20 get_at, one by one")
    digests: set[str] = set()
    with dask_cluster() as scheduler:
        places = ("tasks", "processes", "a durable node", "Dask")
        seconds = bench.in_turns(
            {place: on_loop(_read_heavy, workload, place, scheduler, digests) for place in places}
        )
    check(len(digests) == 1, "the placements ended in different states")
    for place, own in seconds.items():
        bench.report(place, events / own, "events/s")
