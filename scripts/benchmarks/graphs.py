"""Pipelines of many stores, against the same handlers over plain dicts."""

import asyncio
import decimal
import inspect
import random
import re
import tempfile
import time
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import shardstore
from benchmarks.harness import Bench, check
from shardstore import Clock, Int64, Pipeline, Window

Blocks = list[tuple[Clock, list[Any]]]
DAY, HOUR = Window("Day", 86_400), Window("Hour", 3600)
CHAIN_LENGTH = 16


class Pool(NamedTuple):
    token0: str
    token1: str
    fee: Int64


class Module(NamedTuple):
    """Its code is text, so that the yardstick can run it without `async` and `await`."""

    name: str
    code: str
    policy: str
    value_type: Any
    windows: tuple[Window, ...] = ()


def chain() -> list[Module]:
    first = """
def link0(events, out):
    for at, pool, amount in events:
        out.add(at, pool, 1)
"""
    later = """
async def link{own}(events, link{before}, out):
    for at, pool, amount in events:
        out.add(at, pool, await link{before}.get_last(pool) % 7)
"""
    codes = [first, *(later.format(own=at, before=at - 1) for at in range(1, CHAIN_LENGTH))]
    return [Module(f"link{at}", code, "add", "int64") for at, code in enumerate(codes)]


def exchange() -> list[Module]:
    """Twenty stores in three stages: records, prices at an ordinal, and totals and candles by period."""
    pools = """
def pools(events, out):
    for at, pool, amount in events:
        out.set_if_not_exists(at, "pool:" + pool, Pool("t" + pool[-2:], "t" + pool[-1:], 3000))
"""
    prices = """
async def prices(events, pools, out):
    for at, pool, amount in events:
        known = await pools.get_last("pool:" + pool)
        price = Decimal(amount) / 10**18 / known.fee
        out.set_many(at, ["token:" + known.token0, "token:" + known.token1], price)
"""
    figure = """
async def {name}(clock, events, pools, prices, out):
    for at, pool, amount in events:
        known = await pools.get_last("pool:" + pool)
        price = await prices.get_at(at, "token:" + known.token0)
        day, hour = clock.timestamp // 86400, clock.timestamp // 3600
        keys = [f"pool:{{pool}}", f"Day:{{day}}:{{pool}}", f"Hour:{{hour}}:{{pool}}"]
        token = known.token1
        keys += [f"token:{{token}}", f"Day:{{day}}:{{token}}", f"Hour:{{hour}}:{{token}}"]
        out.{verb}_many(at, keys, {value})
"""
    kinds = [("add", "bigint", "amount"), ("add", "bigdecimal", "price * amount"), ("add", "int64", "1")]
    kinds += [(verb, "bigdecimal", "price") for verb in ("min", "max", "set")]
    figures = [
        Module(
            f"figure{at}", figure.format(name=f"figure{at}", verb=verb, value=value), verb, kind, (DAY, HOUR)
        )
        for at, (verb, kind, value) in enumerate(kinds * 3)
    ]
    return [
        Module("pools", pools, "set_if_not_exists", Pool),
        Module("prices", prices, "set", "bigdecimal"),
        *figures,
    ]


class PlainStore:
    """The yardstick has no checks, order, deltas, windows, undo or disk."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}

    def add(self, at: int, key: str, value: Any) -> None:
        self.values[key] = self.values.get(key, 0) + value

    def set_if_not_exists(self, at: int, key: str, value: Any) -> None:
        self.values.setdefault(key, value)

    def set_many(self, at: int, keys: Iterable[str], value: Any) -> None:
        for key in keys:
            self.values[key] = value

    def add_many(self, at: int, keys: Iterable[str], value: Any) -> None:
        values = self.values
        for key in keys:
            values[key] = values.get(key, 0) + value

    def min_many(self, at: int, keys: Iterable[str], value: Any) -> None:
        values = self.values
        for key in keys:
            values[key] = min(values.get(key, value), value)

    def max_many(self, at: int, keys: Iterable[str], value: Any) -> None:
        values = self.values
        for key in keys:
            values[key] = max(values.get(key, value), value)

    def get_last(self, key: str) -> Any:
        return self.values.get(key)

    def get_at(self, at: int, key: str) -> Any:
        return self.values.get(key)


def _function(module: Module, code: str) -> Callable[..., Any]:
    space: dict[str, Any] = {"Pool": Pool, "Decimal": Decimal}
    exec(code, space)
    function: Callable[..., Any] = space[module.name]
    return function


def written(modules: list[Module], file: Path) -> Path:
    """As a pipeline's file, which workers can import."""
    text = "from decimal import Decimal\nfrom typing import NamedTuple\nfrom shardstore import *\n"
    text += f"{inspect.getsource(Pool)}\npipeline = Pipeline()\n"
    for name, code, policy, kind, windows in modules:
        declared = f"{policy!r}, {getattr(kind, '__name__', repr(kind))}, windows={windows!r}"
        text += f"{code}\npipeline.store({declared})({name})\n"
    file.write_text(text)
    return file


def blocks_of(rate: float, count: int) -> Blocks:
    rng = random.Random(0)
    pools = [f"0x{rng.getrandbits(160):040x}" for _ in range(300)]
    weights = [1 / rank for rank in range(1, 301)]
    blocks = []
    for number in range(count):
        drawn = rng.choices(pools, weights, k=sum(rng.random() < rate / 100 for _ in range(100)))
        events = [(at, pool, rng.getrandbits(70)) for at, pool in enumerate(drawn, 1)]
        blocks.append((Clock(number, 1_700_000_000 + 12 * number), events))
    return blocks


Totals = set[tuple[tuple[str, int], ...]]


def _note_totals(totals: Totals, entries: Iterable[tuple[str, Any]]) -> None:
    totals.add(tuple(sorted(entry for entry in entries if not entry[0].startswith(("Day:", "Hour:")))))


def _plain(modules: list[Module], compared: str, blocks: Blocks, totals: Totals) -> float:
    given: dict[str, Any] = {module.name: PlainStore() for module in modules}
    calls = []
    for module in modules:
        function = _function(module, re.sub(r"\b(async|await) ", "", module.code))
        names = [module.name if name == "out" else name for name in inspect.signature(function).parameters]
        calls.append((function, names))
    started = time.process_time()
    with decimal.localcontext(prec=100):
        for given["clock"], given["events"] in blocks:
            for function, names in calls:
                function(*[given[name] for name in names])
    seconds = time.process_time() - started
    _note_totals(totals, given[compared].values.items())
    return seconds


def _ours(modules: list[Module], compared: str, blocks: Blocks, totals: Totals, durable: bool) -> float:
    pipeline = Pipeline()
    for module in modules:
        pipeline.store(module.policy, module.value_type, windows=module.windows)(
            _function(module, module.code)
        )

    async def run(folder: str | None) -> float:
        async with shardstore.open(pipeline.stores, folder) as db:
            started = time.process_time()
            await pipeline.run(db, blocks)
            seconds = time.process_time() - started
            _note_totals(totals, [entry async for entry in db[compared].scan()])
        return seconds

    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(run(folder if durable else None))


def many_stores(bench: Bench) -> None:
    twenty, links, last_link = exchange(), chain(), f"link{CHAIN_LENGTH - 1}"
    for title, modules, compared, rate, count, most in [
        ("An exchange of 20 stores, 25 events a block", twenty, "figure0", 25, 200, 2.5),
        ("An exchange of 20 stores, 1.5 events a block", twenty, "figure0", 1.5, 1500, 3),
        ("An exchange of 20 stores, empty blocks", twenty, "figure0", 0, 5000, 5),
        ("A chain of 16 integer stores, 25 events a block", links, last_link, 25, 1000, 6),
        ("A chain of 16 integer stores, 1.5 events a block", links, last_link, 1.5, 5000, 6),
    ]:
        bench.heading(f"{title}: CPU time over all threads")
        totals: Totals = set()
        case = (modules, compared, blocks_of(rate, bench.sized(count, least=20)), totals)
        seconds = bench.in_turns(
            {
                "plain": partial(_plain, *case),
                "in memory": partial(_ours, *case, False),
                "on disk": partial(_ours, *case, True),
            }
        )
        check(len(totals) == 1, "the totals differ")
        for place, limit in (("in memory", None), ("on disk", most)):
            note = f"({seconds[place] / len(case[2]) * 1e6:,.0f} µs a block)"
            bench.report(place, seconds[place] / seconds["plain"], "times plain dicts", most=limit, note=note)
