"""Minute candles for Uniswap V3 pools.

    shardstore run examples/candles.py LOGS --address POOL --deltas candles.jsonl

The store holds the open minute only. A finished candle is the `old_value` of the delete delta that
closes its window, and the last one is still in the store. `--sink URL --keep-closed` keeps them all in SQL.
"""

from typing import Any

from shardstore import Clock, Pipeline, Window, Writer, evm

pipeline = Pipeline()
MINUTE = Window("minute", seconds=60)


@pipeline.map
def swaps(events: list[evm.Log]) -> list[evm.UniswapV3Swap]:
    return evm.uniswap_v3_swaps(events)


@pipeline.store("set", "record", windows=[MINUTE])
async def candles(clock: Clock, swaps: list[evm.UniswapV3Swap], out: Writer[dict[str, Any]]) -> None:
    for swap in swaps:
        key = MINUTE.key(clock, swap.pool)
        candle = await out.get(key) or {"open": swap.tick, "low": swap.tick, "high": swap.tick}
        candle.update(
            low=min(candle["low"], swap.tick),
            high=max(candle["high"], swap.tick),
            close=swap.tick,
            liquidity=swap.liquidity,
        )
        for side, amount in enumerate((swap.amount0, swap.amount1)):
            candle[f"net{side}"] = candle.get(f"net{side}", 0) + amount
            candle[f"in{side}"] = candle.get(f"in{side}", 0) + max(amount, 0)
        out.set(swap.ordinal, key, candle)
