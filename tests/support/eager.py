"""Has workers take every block that they can, however little it pays, and in any division of the modules."""

import asyncio
import math
import random
import threading
from collections import Counter

from shardstore._pipeline.workers import (
    backlog,
    horizon,
    lookout,
    measuring,
    payoff,
    pieces,
    pools,
    sharing,
    shipping,
)
from shardstore._pipeline.workers.worker import Worker
from shardstore._system import compression


def make_eager(monkeypatch, seed=None):
    """Without a seed, each module goes to a worker. Returns the count of blocks that each has done there."""
    rng, counts = random.Random(seed), Counter()

    def divided(graph, measures, workers, cores):
        parent = workers + 1
        count = len(graph.names)
        places = [1 + at * workers // count for at in range(count)]
        if seed is not None:
            places = [
                min(max(0, place + rng.randint(-1, 1) * (rng.random() < 0.4)), parent) for place in places
            ]
        return graph.groups(graph.allowed(places, parent), parent, measures.net_shares)

    take, close = sharing.Sharing.take, sharing.Sharing.close

    async def take_once_workers_are_ready(self, drawn):
        await take(self, drawn)
        if self._mustering is not None and not self._mustering.done():
            await asyncio.wait([self._mustering])

    async def close_and_count(self):
        counts.update(self._place.profile.blocks_on_workers)
        await close(self)

    monkeypatch.setattr(horizon, "SECONDS_LEFT_MIN", 0)
    monkeypatch.setattr(lookout, "SURPLUS_SECONDS", 0)
    monkeypatch.setattr(sharing, "divided", divided)
    monkeypatch.setattr(sharing.Sharing, "take", take_once_workers_are_ready)
    monkeypatch.setattr(sharing.Sharing, "close", close_and_count)
    monkeypatch.setattr(sharing, "MEASURED_SECONDS", 0)
    monkeypatch.setattr(sharing, "_MEASURED_SHARE", 0)
    monkeypatch.setattr(sharing, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(measuring, "NETTED_WRITES_MIN", 0)
    monkeypatch.setattr(measuring, "NET_SHARE_MAX", 1)
    monkeypatch.setattr(compression, "_BYTES_WORTH_IT", 200)
    monkeypatch.setattr(pieces, "READING_SECONDS_MIN", 0)
    monkeypatch.setattr(payoff, "LOSS_SECONDS", math.inf)
    monkeypatch.setattr(payoff, "_JUDGED_SECONDS", math.inf)
    monkeypatch.setattr(backlog, "RUN_BLOCKS_MAX", 16 if seed is None else rng.choice([1, 3, 8, 1024]))
    return counts


class _Threads:
    cores, run_seconds, resting_seconds = math.inf, 0.025, 0

    def __init__(self, count):
        self.size = count

    async def places(self):
        return list(map(str, range(self.size)))

    async def keep(self, place, on_start, on_frame):
        loop = asyncio.get_running_loop()
        worker = Worker(lambda frame: loop.call_soon_threadsafe(on_frame, frame))
        thread = threading.Thread(target=worker.serve)
        thread.start()
        try:
            on_start(worker.receive)
            await asyncio.Event().wait()
        finally:
            worker.stop()
            thread.join()


def use_threads(monkeypatch):
    """The same workers on threads, for tests that would otherwise start hundreds of processes."""
    monkeypatch.setattr(pools, "pool_of", _Threads)
    monkeypatch.setattr(shipping, "install", lambda files: None)
