"""The entities: which keys make which SQL tables."""

from shardstore import Pipeline


def measures(store: str, *names: str) -> dict[str, tuple[str, str]]:
    """Columns that are named as the last segments of their keys."""
    return {name: (store, name) for name in names}


def declare_entities(pipeline: Pipeline) -> None:
    traded = measures("volumes", "volume0", "volume1", "volume_usd", "fees0", "fees1", "fees_usd")
    held = (
        measures("liquidity", "liquidity")
        | measures("balances", "balance0", "balance1")
        | measures("values_locked", "value_locked_usd")
    )
    of_tokens = measures("usd_prices", "price_usd") | measures("volumes", "volume_usd")
    of_ticks = measures("ticks", "liquidity_gross", "liquidity_net")

    entity = pipeline.entity
    entity("factory", "factory", columns=measures("totals", "volume_usd", "fees_usd", "value_locked_usd"))
    entity("token", "token:{address}", fields=["tokens"], columns=of_tokens)
    entity("pool", "pool:{address}", fields=["pools", "prices"], columns=held | traded)
    entity("tick", "tick:{pool}:{tick:int}", columns=of_ticks)
    entity("pool_day", "PoolDay:{day:int}:{pool}", fields=["candles"], columns=traded, indexes=["pool"])
    entity("pool_hour", "PoolHour:{hour:int}:{pool}", fields=["candles"], columns=traded, indexes=["pool"])
    entity("swap", "swap:{block:int}:{ordinal:int}", fields=["swaps"], indexes=["pool"])
    entity("mint", "mint:{block:int}:{ordinal:int}", fields=["mints_and_burns"], indexes=["pool"])
    entity("burn", "burn:{block:int}:{ordinal:int}", fields=["mints_and_burns"], indexes=["pool"])
