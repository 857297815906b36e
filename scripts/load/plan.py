"""What the load test writes. A block follows from its number and branch alone, so a model can redo it."""

import random
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from shardstore import Clock, Store, Window

HOUR = Window("hour", 3600)
STORE = Store("counts", "add", "bigint", windows=[HOUR], max_bytes=None)
_FIRST_SEGMENTS = 16
_DISTINCT_BLOCKS = 509  # drawing keys for every block would load the writer more than the node


@dataclass(frozen=True)
class Plan:
    seconds: float = 20.0
    block_writes: int = 2000
    keys: int = 100_000
    skew: float = 1.0
    reorg_rate: float = 0.01
    shards: int = 2
    block_rate: float = 0.0
    readers: int = 10
    read_rate: float = 20.0
    subscribers: int = 1
    seed: int = 0

    @cached_property
    def _weights(self) -> list[float]:
        return list(accumulate(rank**-self.skew for rank in range(1, self.keys + 1)))

    def draw_keys(self, rng: random.Random, count: int) -> list[str]:
        ranks = rng.choices(range(self.keys), cum_weights=self._weights, k=count)
        return [f"kind{rank % _FIRST_SEGMENTS}:{rank:040x}" for rank in ranks]

    @cached_property
    def key_sets(self) -> list[list[str]]:
        rng, half = random.Random(self.seed), (self.block_writes + 1) // 2
        return [self.draw_keys(rng, half) for _ in range(max(3, min(_DISTINCT_BLOCKS, 1_000_000 // half)))]

    def keys_of(self, number: int, branch: int) -> list[str]:
        """Each is written twice: as it is, and under the block's hour."""
        return self.key_sets[(number + 101 * branch) % len(self.key_sets)]


def clock_of(number: int) -> Clock:
    return Clock(number, 12 * number)


def modelled_state(plan: Plan, branches: list[int]) -> dict[str, int]:
    """The state after the final chain, with plain dicts: block n + 1 is of `branches[n]`."""
    state: dict[str, int] = {}
    last_hour = 12 * len(branches) // 3600
    totals: dict[int, tuple[list[str], int]] = {}
    for number, branch in enumerate(branches, 1):
        keys = plan.keys_of(number, branch)
        totals[id(keys)] = keys, totals.get(id(keys), (keys, 0))[1] + branch + 1
        if 12 * number // 3600 == last_hour:
            for key in keys:
                state[f"hour:{last_hour}:{key}"] = state.get(f"hour:{last_hour}:{key}", 0) + branch + 1
    for keys, amount in totals.values():
        for key in keys:
            state[key] = state.get(key, 0) + amount
    return state
