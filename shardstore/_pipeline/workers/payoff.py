"""Checks that a line is as fast as was reckoned, and that the blocks are still like those measured."""

import time
from collections import Counter

from shardstore._pipeline.profile import Costs
from shardstore._pipeline.workers.measuring import Measures
from shardstore._pipeline.workers.obstacles import Obstacles

# What lines may lose against the parent alone. It also pays for copies to fill.
LOSS_SECONDS = 0.5
_LOSS_SHARE = 0.05
_CREDIT_SECONDS_MAX = 2  # of earlier gains, which carry a line over a slow moment
_DRIFT_MAX = 3
_FIRST_LIFE_SECONDS = 30
_TIMES_OLDER = 4  # how much longer the run must have lasted, before a line or a cold store is looked at anew
_FADING = 0.7
_COLD_SHARE = 0.25
_JUDGED_SECONDS = 1.0


class Account:
    """Of a whole run."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.loss_seconds = 0.0

    def age(self) -> float:
        return time.monotonic() - self.started

    def allowance(self) -> float:
        return LOSS_SECONDS + _LOSS_SHARE * self.age()

    def can_afford_a_line(self) -> bool:
        return self.loss_seconds <= self.allowance() / 2


class Payoff:
    """Of one line. What the parent alone would take is reckoned from the work, in writes and calls.

    A machine's speed changes from second to second, so if the handlers are slower now than they were when
    measured, the parent is taken to be so too.
    """

    def __init__(self, account: Account, measures: Measures, obstacles: Obstacles) -> None:
        self.gain_seconds = 0.0
        self._account, self._obstacles = account, obstacles
        self._calls = len(measures.writes)
        self._work_of_a_block = self._calls + sum(measures.writes.values())
        self._seconds_of_work = measures.elapsed_seconds / self._work_of_a_block
        self._measures = measures
        self._handlers_now = self._handlers_then = 0.0
        self._ends_at = max(_FIRST_LIFE_SECONDS, _TIMES_OLDER * account.age())
        self._since = time.perf_counter()
        self._busy_seconds = 0.0
        self._waits = Counter[str]()
        self._recent_blocks = self._recent_work = 0
        self._recent_seconds = 0.0

    def resume(self) -> None:
        """The line has been idle until now."""
        self._since = time.perf_counter()

    def goes_on(
        self, blocks: int, writes: int, waits: Counter[str], costs: Costs, done_ahead: Counter[str]
    ) -> bool:
        """After each run of blocks. `waits` and `costs` are as in `Done`.

        `done_ahead` counts the blocks of later runs that each module has done, whose time is not lost.
        """
        account, work, now = self._account, blocks * self._calls + writes, time.perf_counter()
        seconds, self._since = now - self._since, now
        slowdown = self._slowdown(costs)
        alone = max(work * self._seconds_of_work, blocks * self._measures.seconds * slowdown)
        gain = alone - seconds
        self.gain_seconds += gain
        self._busy_seconds += seconds
        self._waits.update(waits)
        account.loss_seconds = max(-_CREDIT_SECONDS_MAX, account.loss_seconds - gain)
        ahead = sum(count * self._measures.module_seconds[name] for name, count in done_ahead.items())
        if account.loss_seconds - ahead * slowdown > account.allowance():
            for store, waited in self._waits.items():
                if waited > _COLD_SHARE * self._busy_seconds:
                    self._obstacles.keep_readers(store, account.started + _TIMES_OLDER * account.age())
            return False
        return account.age() < self._ends_at and not self._has_drifted(blocks, work, seconds)

    def _slowdown(self, costs: Costs) -> float:
        then = self._measures.module_seconds
        self._handlers_now = _FADING * self._handlers_now + sum(cost.cpu_seconds for cost in costs.values())
        self._handlers_then = _FADING * self._handlers_then + sum(
            then[name] * costs[name].blocks for name in costs
        )
        return self._handlers_now / self._handlers_then if self._handlers_then else 0.0

    def _has_drifted(self, blocks: int, work: int, seconds: float) -> bool:
        self._recent_blocks += blocks
        self._recent_work += work
        self._recent_seconds += seconds
        if self._recent_seconds < _JUDGED_SECONDS:
            return False
        ratio = self._recent_work / self._recent_blocks / self._work_of_a_block
        self._recent_blocks, self._recent_work, self._recent_seconds = 0, 0, 0.0
        return not 1 / _DRIFT_MAX < ratio < _DRIFT_MAX
