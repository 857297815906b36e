"""Tells from the blocks that every run times whether workers might pay. Only then is it worth measuring."""

import time

from shardstore._pipeline.profile import Cost, Profile
from shardstore._pipeline.workers import prices
from shardstore._pipeline.workers.horizon import Horizon

_SECONDS_BETWEEN_LOOKS = 0.02
SURPLUS_SECONDS = 0.05  # about what loading the workers' code and measuring once take


class Lookout:
    """It sums the most that workers could have saved, beyond the least gain that they are used for.

    So the smaller their chance, the later it speaks, and the less measuring adds to a run.
    """

    def __init__(self, profile: Profile, horizon: Horizon) -> None:
        self._profile, self.horizon = profile, horizon
        self._seen = {name: Cost() for name in profile.costs}
        self.start_over()

    def start_over(self) -> None:
        self._surplus_seconds = 0.0
        self._mark(time.perf_counter())

    def sees_a_chance(self) -> bool:
        """To be called after each block that the parent has done by itself."""
        self._blocks += 1
        now = time.perf_counter()
        if now - self._since >= _SECONDS_BETWEEN_LOOKS:
            if (saving := self._saving_a_block()) is None:
                self._profile.blocks_until_timed = 0  # slow blocks would keep it waiting for a sample
            else:
                least = (now - self._since) * (1 - 1 / prices.GAIN_MIN)
                self._surplus_seconds = max(0.0, self._surplus_seconds + self._blocks * saving - least)
                self._mark(now)
                self.horizon.mark()
        if self._surplus_seconds < SURPLUS_SECONDS:
            return False
        self._surplus_seconds = 0.0
        return self.horizon.is_far()

    def _saving_a_block(self) -> float | None:
        """`None` if no block has had its turn timed since the last look."""
        if self._profile.timed_turns == self._timed_turns:
            return None
        saving = -prices.LINE_FOR_THE_PARENT - prices.STAGE_FOR_THE_PARENT
        for name, cost in self._profile.costs.items():
            seen = self._seen[name]
            if blocks := cost.blocks - seen.blocks:
                writes = (cost.writes - seen.writes) / blocks
                spared = (cost.seconds - seen.seconds) / blocks + writes * prices.SPARED_BY_BUNDLING
                saving += max(0.0, spared - min(writes, 1) * prices.BATCH_FOR_EACH_SIDE)
        return saving

    def _mark(self, now: float) -> None:
        self._since, self._blocks, self._timed_turns = now, 0, self._profile.timed_turns
        for name, cost in self._profile.costs.items():
            self._seen[name] = Cost(cost.blocks, cost.seconds, writes=cost.writes)
