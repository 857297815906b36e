"""Write speed: against the bare dict, and against the peers."""

import decimal
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import shardstore
from benchmarks import peers
from benchmarks.harness import Bench, check, on_loop, timed
from benchmarks.workload import BareDict, BlockSums, Workload, handle, standard
from shardstore import Database, Store

EVENTS = 200_000
_QUEUED_BLOCKS = 64  # the most that shardstore queues, so the most that a durable peer may leave unsynced
_IN_MEMORY = "/dev/shm" if os.path.isdir("/dev/shm") else None

States = dict[str, dict[str, Any]]


def store_for(workload: Workload) -> Store[Any]:
    return Store("counts", "add", workload.value_type, max_bytes=None)


def bare_dict(workload: Workload) -> float:
    out = BareDict()
    with decimal.localcontext(prec=100), timed() as timing:
        for clock, events in workload.blocks:
            handle(clock, events, out)
    return timing.seconds


async def feed(db: Database, workload: Workload, wait: bool = True, read_deltas: bool = False) -> float:
    store = db.stores[0]
    with timed() as timing:
        for clock, events in workload.blocks:
            async with db.block(clock, wait=wait) as block:
                handle(clock, events, block[store])
            if read_deltas:
                for delta in block.deltas(store):
                    _ = delta.operation, delta.ordinal, delta.key, delta.old_value, delta.new_value
        await db.drain()
    return timing.seconds


async def embedded(
    workload: Workload,
    durable: bool = False,
    wait: bool = True,
    read_deltas: bool = False,
    states: States | None = None,
    **options: Any,
) -> float:
    with tempfile.TemporaryDirectory() as folder:
        async with shardstore.open([store_for(workload)], folder if durable else None, **options) as db:
            seconds = await feed(db, workload, wait, read_deltas)
            if states is not None:
                states["shardstore"] = {key: value async for key, value in db["counts"].scan()}
    return seconds


def against_the_bare_dict(bench: Bench) -> None:
    for per_block, target in ((200, 1.0), (20, 0.8)):
        workload = standard(bench.sized(EVENTS), per_block)
        bench.heading(f"Against the bare dict: {workload.name}, {workload.writes:,} writes")
        runs: dict[str, Callable[[], float]] = {
            "bare dict": partial(bare_dict, workload),
            "in memory": on_loop(embedded, workload),
            "in memory, every delta read": on_loop(embedded, workload, read_deltas=True),
            "in memory, 2 process shards, wait=False": on_loop(
                embedded, workload, wait=False, placement="processes", shards=2
            ),
            "durable, wait=False": on_loop(embedded, workload, durable=True, wait=False),
            "durable, a sync per block": on_loop(embedded, workload, durable=True),
        }
        seconds = bench.in_turns(runs)
        targets = {"in memory": target, "durable, wait=False": 0.6 if per_block == 200 else None}
        for name, own in seconds.items():
            note = f"({workload.writes / own / 1e6:.2f} M writes/s)"
            bench.report(
                name, seconds["bare dict"] / own, "of the bare dict", least=targets.get(name), note=note
            )
        reading = seconds["in memory"] / seconds["in memory, every delta read"]
        bench.report("reading every delta", reading, "of not reading them", least=0.5)


@contextmanager
def opened_peer(
    make: Callable[[peers.Setup], peers.Peer], value_type: str, native: bool, durable: bool
) -> Iterator[peers.Peer]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=None if durable else _IN_MEMORY))
        stack.enter_context(decimal.localcontext(prec=100))
        yield make(peers.Setup(stack, folder, durable, native, peers.parser(value_type)))


def _peer(name: str, workload: Workload, durable: bool, sync_every: int, states: States) -> float:
    make = peers.available(durable, workload.fits_64_bits)[name]
    with opened_peer(make, workload.value_type, workload.fits_64_bits, durable) as peer:
        with timed() as timing:
            for clock, events in workload.blocks:
                sums = BlockSums(clock, events)
                sync = clock.number % sync_every == 0 or clock.number == len(workload.blocks)
                peer.apply(sums.prefixes, sums.values, sync)
        states[name] = dict(peer.scan(""))
    return timing.seconds


def _with_deltas(name: str, workload: Workload, states: States) -> float:
    out = peers.SortedDictWithDeltas()
    with decimal.localcontext(prec=100), timed() as timing:
        for clock, events in workload.blocks:
            out.begin()
            handle(clock, events, out)
    states[name] = dict(out.values)
    return timing.seconds


def against_peers(bench: Bench) -> None:
    events = bench.sized(EVENTS // 2)
    usual, small = standard(events), standard(events, 20)
    for workload, mode in [
        (usual, "in memory"),
        (usual, "durable, queued"),
        (usual, "durable, a sync per block"),
        (small, "in memory"),
        (small, "durable, queued"),
        (standard(events, amounts="decimals"), "in memory"),
        (standard(events, amounts="balances"), "in memory"),
    ]:
        bench.heading(f"Against peers: {workload.name}, {mode}, {workload.writes:,} writes")
        durable, queued = mode != "in memory", mode.endswith("queued")
        states: States = {}
        runs = {"shardstore": on_loop(embedded, workload, durable, not queued, states=states)}
        for name in peers.available(durable, workload.fits_64_bits):
            runs[name] = partial(_peer, name, workload, durable, _QUEUED_BLOCKS if queued else 1, states)
        if not durable:
            runs["SortedDict with deltas"] = partial(_with_deltas, "SortedDict with deltas", workload, states)
        seconds = bench.in_turns(runs)
        for name, own in seconds.items():
            check(states[name] == states["shardstore"], f"{name} ended in another state")
            bench.report(name, workload.writes / own / 1e6, "M writes/s")
        report_lead(bench, seconds, least=1.5)


def report_lead(bench: Bench, seconds: dict[str, float], least: float | None = None) -> None:
    fastest = min((name for name in seconds if name != "shardstore"), key=seconds.__getitem__)
    bench.report("lead", seconds[fastest] / seconds["shardstore"], f"times {fastest}", least=least)
