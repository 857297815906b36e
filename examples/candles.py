"""Minute candles for Uniswap V3 pools.

    shardstore run examples/candles.py LOGS --address POOL --deltas candles.jsonl

The store holds the open minute only. A finished candle is the `old_value` of the delete delta that
closes its window, and the last one is still in the store. `--sink URL --keep-closed` keeps them all in SQL.
"""

from typing import NamedTuple

from shardstore import Clock, Int64, Pipeline, Window, Writer, evm

pipeline = Pipeline()
MINUTE = Window("minute", seconds=60)


class Candle(NamedTuple):
    """Prices are ticks. `in` sums the amounts that entered the pool, and `net` those that left too."""

    open: Int64
    low: Int64
    high: Int64
    close: Int64
    liquidity: int = 0
    net0: int = 0
    in0: int = 0
    net1: int = 0
    in1: int = 0


@pipeline.map
def swaps(events: list[evm.Log]) -> list[evm.UniswapV3Swap]:
    return evm.uniswap_v3_swaps(events)


@pipeline.store("set", Candle, windows=[MINUTE])
async def candles(clock: Clock, swaps: list[evm.UniswapV3Swap], out: Writer[Candle]) -> None:
    for swap in swaps:
        key = MINUTE.key(clock, swap.pool)
        old = await out.get(key) or Candle(swap.tick, swap.tick, swap.tick, swap.tick)
        candle = Candle(
            open=old.open,
            low=min(old.low, swap.tick),
            high=max(old.high, swap.tick),
            close=swap.tick,
            liquidity=swap.liquidity,
            net0=old.net0 + swap.amount0,
            in0=old.in0 + max(swap.amount0, 0),
            net1=old.net1 + swap.amount1,
            in1=old.in1 + max(swap.amount1, 0),
        )
        out.set(swap.ordinal, key, candle)
