"""Pipelines whose handlers a worker can import."""

import os
import random
import signal
import time
from decimal import Decimal
from pathlib import Path

from shardstore import Clock, Pipeline, Window

every_policy = Pipeline()
MINUTE = Window("m", 60)


@every_policy.map
def trades(events):
    return ((at, f"pool{pool}", amount) for at, (pool, amount) in enumerate(events))


@every_policy.store("add", "float64", windows=[MINUTE])
def volumes(clock, trades, out):
    for at, pool, amount in trades:
        out.add_many(at % 3, [pool, MINUTE.key(clock, pool)], amount / 7)


@every_policy.store("set_sum", "bigdecimal")
def thirds(trades, out):
    for at, pool, amount in trades:
        (out.add if amount % 5 else out.set)(at, pool, Decimal(amount) / 3)


@every_policy.store("min")
def lows(trades, out):
    for at, pool, amount in trades:
        out.min(at, pool, amount)
    out.delete_prefix(2, "pool1")


@every_policy.store("set_if_not_exists", "record")
def firsts(clock, trades, out):
    for at, pool, amount in trades:
        out.set_if_not_exists(at, pool, {"block": clock.id, "amount": amount})


@every_policy.store("append", "string")
def closed(volumes, out):
    for delta in volumes.deltas.operation("delete"):
        out.append(0, "closed", delta.key)


@every_policy.store("max", "float64")
async def peaks(events, trades, volumes, out):
    for at, pool, _ in trades:
        out.max(at, pool, await volumes.get_at(1, pool, default=0) + len(events))


@every_policy.store("set", "bigint")
async def streaks(trades, out):
    for at, pool, _ in trades:
        out.set(at, pool, await out.get(pool, default=0) + 1)


def chain_with_reorgs(blocks):
    rng, branch = random.Random(0), [Clock(0, 0, "root")]
    for _ in range(blocks):
        if len(branch) > 6 and rng.random() < 0.08:
            del branch[-rng.randint(1, 4) :]
        parent = branch[-1]
        branch.append(Clock(parent.number + 1, parent.timestamp + 12, f"{rng.random()}", parent.id))
        yield branch[-1], [(rng.randrange(12), rng.getrandbits(70)) for _ in range(rng.randrange(6))]


class Picky(Exception):
    def __init__(self, what, where):
        super().__init__(f"{what} at {where}")
        self.where = where


moody = Pipeline()


@moody.map
def mood(events):
    """Does what the block's events say. A process kills itself only if it is not the one that they name."""
    order, parent = events
    if order == "raise":
        raise Picky("no", 7)
    if order == "raise elsewhere" and os.getpid() != parent:
        raise Picky("not here", 7)
    if os.getpid() != parent and (order == "die" or (isinstance(order, Path) and not order.exists())):
        order == "die" or order.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return (lambda: 0) if order == "unpicklable" else 1


@moody.store("add")
def counts(mood, out):
    out.add(0, "total", 1)


@moody.store("set")
async def processes(clock, mood, counts, out):
    out.set(0, "total", await counts.get_last("total"))
    out.set(0, f"block:{clock.number}", os.getpid())


# Its handlers sleep as long as the events say, which workers can share even on a busy machine.
sleepy = Pipeline()


@sleepy.store("add")
async def first(events, out):
    time.sleep(events)
    out.add(0, "total", await out.get("total", default=0) % 7 + 1)


@sleepy.store("set")
async def second(clock, events, first, out):
    time.sleep(events)
    out.set(0, "total", await first.get_last("total"))
    out.set(0, f"block:{clock.number}", os.getpid())


ledger = Pipeline()


@ledger.store("add", "int64", max_bytes=None)
def balances(events, out):
    out.add_many(0, events, 1)


@ledger.store("add", "int64")
async def seen(events, balances, out):
    for key in events:
        out.add(0, "sum", await balances.get_last(key) + await balances.get_last(key[:-1] + "0", default=0))


by_period = Pipeline()


@by_period.store("add", "bigdecimal", windows=[MINUTE], keep_closed=True)
def turnover(clock, events, out):
    for pool, amount in events:
        out.add_many(0, [f"pool:{pool}", MINUTE.key(clock, pool)], Decimal(amount) / 4)
