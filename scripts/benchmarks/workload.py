"""The standard workload, and its variants."""

import random
from collections.abc import Callable, Iterable
from decimal import Decimal
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

from shardstore import Clock

WRITES_PER_EVENT = 10
_MIDNIGHT = 1_704_412_800

# A pool, its two tokens, and the amount to add.
Event = tuple[str, str, str, Any]
Blocks = list[tuple[Clock, list[Event]]]


class Workload(NamedTuple):
    name: str
    value_type: str
    blocks: Blocks
    fits_64_bits: bool = True

    @property
    def writes(self) -> int:
        return WRITES_PER_EVENT * sum(len(events) for _, events in self.blocks)


class Out(Protocol):
    def add_many(self, ordinal: int, keys: Iterable[str], value: Any) -> None: ...

    def delete_prefix(self, ordinal: int, prefix: str) -> None: ...


def handle(clock: Clock, events: list[Event], out: Out) -> None:
    """Every contender runs this same handler, so key formatting is timed for all."""
    time = clock.timestamp or 0
    day, hour = time // 86_400, time // 3600
    out.delete_prefix(0, f"UniswapDayData:{day - 1}")
    out.delete_prefix(0, f"PoolDayData:{day - 1}:")
    out.delete_prefix(0, f"PoolHourData:{hour - 1}:")
    out.delete_prefix(0, f"TokenDayData:{day - 1}:")
    out.delete_prefix(0, f"TokenHourData:{hour - 1}:")
    for ordinal, (pool, token0, token1, amount) in enumerate(events, 1):
        keys = [
            f"pool:{pool}",
            f"UniswapDayData:{day}",
            f"PoolDayData:{day}:{pool}",
            f"PoolHourData:{hour}:{pool}",
            f"token:{token0}",
            f"TokenDayData:{day}:{token0}",
            f"TokenHourData:{hour}:{token0}",
            f"token:{token1}",
            f"TokenDayData:{day}:{token1}",
            f"TokenHourData:{hour}:{token1}",
        ]
        out.add_many(ordinal, keys, amount)


class BareDict:
    """The yardstick: no deletes, deltas, order or undo."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}

    def add_many(self, ordinal: int, keys: Iterable[str], value: Any) -> None:
        values = self.values
        for key in keys:
            values[key] = values.get(key, 0) + value

    def delete_prefix(self, ordinal: int, prefix: str) -> None:
        pass


class BlockSums(BareDict):
    """What an expert sends to a peer: a block's prefixes, and one sum for each key."""

    def __init__(self, clock: Clock, events: list[Event]) -> None:
        super().__init__()
        self.prefixes: list[str] = []
        handle(clock, events, self)

    def delete_prefix(self, ordinal: int, prefix: str) -> None:
        self.prefixes.append(prefix)


def _by_rank(rng: random.Random, population: list[Any], count: int) -> list[Any]:
    weights = list(accumulate(1 / rank for rank in range(1, len(population) + 1)))
    return rng.choices(population, cum_weights=weights, k=count)


def standard(events: int, per_block: int = 200, amounts: str = "ones") -> Workload:
    """12-second blocks, with a midnight in the middle. `amounts` is ones, decimals or balances."""
    rng = random.Random(0)
    addresses = [f"{rng.getrandbits(160):040x}" for _ in range(28_000)]
    tokens = iter(_by_rank(rng, addresses[20_000:], 40_000))
    pools = [(pool, next(tokens), next(tokens)) for pool in addresses[:20_000]]
    makers: dict[str, Callable[[], Any]] = {
        "ones": lambda: 1,
        "decimals": lambda: Decimal(rng.getrandbits(70)).scaleb(-18),
        "balances": lambda: rng.getrandbits(236),
    }
    drawn: list[Event] = [(*pool, makers[amounts]()) for pool in _by_rank(rng, pools, events)]
    count = events // per_block
    blocks = [
        (Clock(at + 1, _MIDNIGHT + 12 * (at - count // 2)), drawn[at * per_block : (at + 1) * per_block])
        for at in range(count)
    ]
    name = {"ones": "standard" if per_block == 200 else "small blocks"}.get(amounts, amounts)
    return Workload(name, "bigdecimal" if amounts == "decimals" else "bigint", blocks, amounts == "ones")
