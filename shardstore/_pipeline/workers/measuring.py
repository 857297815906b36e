"""Measures a stretch of blocks that the parent does by itself, as the ground for sharing out the next.

Other programs take the processor at random moments, so a time is CPU time plus only that waiting which recurs
in block after block, as that of a live source or of a handler that sleeps.
"""

import statistics
import time
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from shardstore._core.schema import Schema
from shardstore._pipeline.calling import Inputs
from shardstore._pipeline.profile import Cost, Costs
from shardstore._pipeline.sources import Ahead
from shardstore._pipeline.workers.weighing import Scales, Weight
from shardstore._pipeline.workers.workplace import Workplace

_BLOCKS_MIN = 4
_BLOCKS_A_SECOND_MAX = 2000  # timing slows small blocks down, so it ends sooner for them
_TIMES_LONGER_FOR_FEWER_BLOCKS = 8
_SHARE_FOR_WEIGHING = 0.05
NETTED_WRITES_MIN = 10  # a block
NET_SHARE_MAX = 0.5


class Measures(NamedTuple):
    """Each is for one block. `seconds` is all of its time, and `aside_seconds` that of other threads.

    `elapsed_seconds` is by the clock alone. The inputs in `parcels` came pickled. `net_shares` has the
    stores that are worth bundling, each with the keys that it changes for each write.
    """

    done: frozenset[str]
    parcels: frozenset[str]
    seconds: float
    elapsed_seconds: float
    aside_seconds: float
    module_seconds: dict[str, float]
    writes: dict[str, float]
    weights: dict[str, Weight]
    net_shares: dict[str, float]


class Stopwatch:
    """`takers` is as for `Scales`. It starts over if other modules are done ahead."""

    def __init__(
        self, place: Workplace, schemas: dict[str, Schema], takers: Counter[str], seconds: float
    ) -> None:
        self._profile, self._crew, self._obstacles = place.profile, place.crew, place.obstacles
        self._bundler, self._schemas, self._takers, self._seconds = place.bundler, schemas, takers, seconds
        self._done: frozenset[str] | None = None
        self._blocks = 0
        self._is_running = False
        self._block_at = self._cpu_at = self._cpu_seconds = 0.0
        place.profile.watcher = self

    def is_due(self) -> bool:
        seconds = self._seconds * (1 if self._blocks >= _BLOCKS_MIN else _TIMES_LONGER_FOR_FEWER_BLOCKS)
        if self._blocks > _BLOCKS_A_SECOND_MAX * seconds:
            return True
        return self._blocks > 0 and time.perf_counter() - self._started >= seconds

    def stop(self) -> Measures:
        assert self._done is not None
        self._profile.watcher = None
        elapsed = time.perf_counter() - self._started
        aside = time.process_time() - time.thread_time() - self._aside_before
        blocks, costs = self._blocks, self._costs_so_far()
        reading = _seconds_to_read_the_clock()
        for name, cost in costs.items():
            cost.add(self._costs_before[name], -1)
            cost.cpu_seconds = max(0.0, cost.cpu_seconds - reading * cost.blocks)
            if cost.own_reads:
                self._obstacles.reading_own.add(name)
        timing = 2 * reading * sum(cost.blocks for name, cost in costs.items() if name not in self._done)
        timing += self._scales.cpu_seconds
        waits = {
            name: max(0.0, _median_step(totals) - reading) for name, totals in self._waits_so_far.items()
        }
        return Measures(
            self._done,
            self._parcels,
            (self._cpu_seconds - timing) / blocks + max(min(self._block_waits), sum(waits.values())),
            (elapsed - timing) / blocks,
            max(0.0, aside) / blocks,
            {name: cost.cpu_seconds / blocks + waits[name] for name, cost in costs.items()},
            {name: cost.writes / blocks for name, cost in costs.items()},
            self._scales.weights(),
            self._net_shares(costs),
        )

    def _net_shares(self, costs: Costs) -> dict[str, float]:
        shares = {}
        for name, schema in self._schemas.items():
            if self._bundler is not None and costs[name].writes >= NETTED_WRITES_MIN * self._blocks:
                share = self._bundler.net_share(schema)
                if share is not None and share <= NET_SHARE_MAX and not self._obstacles.is_cold(name):
                    shares[name] = share
        return shares

    def begin(self, ahead: Ahead, inputs: Inputs) -> Inputs:
        if ahead.done != self._done:
            self._start(ahead)
        is_due = self._scales.cpu_seconds <= _SHARE_FOR_WEIGHING * (time.perf_counter() - self._started)
        return self._scales.begin(inputs) if is_due else inputs

    def end(self, inputs: Inputs) -> None:
        """A stretch runs from the end of one block's modules to the end of another's."""
        self._scales.end(inputs)
        if self._is_running:
            self._blocks += 1
            self._cpu_seconds += (cpu_seconds := time.thread_time() - self._cpu_at)
            self._block_waits.append(time.perf_counter() - self._block_at - cpu_seconds)
        else:
            self._is_running, self._costs_before = True, self._costs_so_far()
            self._aside_before = time.process_time() - time.thread_time()
            self._started, self._scales.cpu_seconds = time.perf_counter(), 0.0
        self._next_block()

    def _next_block(self) -> None:
        for name, cost in self._profile.costs.items():
            self._waits_so_far[name].append(cost.seconds - cost.cpu_seconds)
        self._block_at, self._cpu_at = time.perf_counter(), time.thread_time()

    def _start(self, ahead: Ahead) -> None:
        self._done, self._parcels = ahead.done, frozenset(ahead.parcels)
        self._scales = Scales(self._takers, self._crew.wrapper, self._obstacles)
        self._is_running, self._blocks, self._cpu_seconds = False, 0, 0.0
        self._block_waits: list[float] = []
        self._waits_so_far: dict[str, list[float]] = {name: [] for name in self._profile.costs}
        self._started = time.perf_counter()

    def _costs_so_far(self) -> Costs:
        costs = {name: Cost() for name in self._profile.costs}
        for name, cost in costs.items():
            cost.add(self._profile.costs[name])
        return costs


def _median_step(totals: list[float]) -> float:
    return statistics.median([after - before for before, after in pairwise(totals)])


def _seconds_to_read_the_clock() -> float:
    """The CPU clock is a system call, which may take longer than a small handler."""
    return _median_step([time.thread_time() for _ in range(10)])
