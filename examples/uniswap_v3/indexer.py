"""Uniswap V3: every pool of the factory, with prices, liquidity, volumes, candles and each trade.

    shardstore run examples/uniswap_v3/indexer.py "$RPC_URL" --state state --cache cache

README.md, beside this file, lists the stores, their keys and the SQL tables.
"""

import asyncio
from decimal import Decimal

from deployment import DOLLARS, FACTORY, FIRST_BLOCK
from pool_logs import POOL_CREATED, POOL_EVENTS, PoolLogs
from pool_prices import DEPTH_USD_MIN, DIGITS, price_of, quote_side, total, usd_values
from pool_records import Candle, LiquidityChange, Pool, Price, Swap, Token
from pool_tables import declare_entities

from shardstore import Clock, Pipeline, Reader, Window, Writer, evm, key

POOLS = evm.Factory(FACTORY, POOL_CREATED, "pool")
DAY = Window("PoolDay", seconds=86_400)
HOUR = Window("PoolHour", seconds=3_600)

pipeline = Pipeline(source=evm.Source([evm.Filter(POOLS, POOL_EVENTS)], first_block=FIRST_BLOCK))
declare_entities(pipeline)

Created = list[tuple[evm.DecodedLog, Token, Token]]
Trades = list[tuple[int, Pool, Swap]]


async def token_at(chain: evm.Chain, address: str) -> Token:
    """All three functions are optional in ERC-20. A `bytes32` where a string is expected reads as text."""
    symbol, name, decimals = await asyncio.gather(
        chain.call(address, "symbol() returns (string)", default=None),
        chain.call(address, "name() returns (string)", default=None),
        chain.call(address, "decimals() returns (uint8)", default=18),
    )
    return Token(symbol, name, decimals)


async def pool_at(pools: Reader[Pool], address: str) -> Pool:
    pool = await pools.get_last(f"pool:{address}")
    assert pool is not None, "the source gives only the logs of pools that it saw created"
    return pool


@pipeline.map
def logs(events: list[evm.Log]) -> PoolLogs:
    return PoolLogs(events)


@pipeline.map
async def created(events: list[evm.Log], chain: evm.Chain) -> Created:
    """It depends on no store, so it runs ahead, and the calls of many blocks overlap."""
    return [
        (event, await token_at(chain, event.args["token0"]), await token_at(chain, event.args["token1"]))
        for event in POOL_CREATED.decode(events)
    ]


@pipeline.store("set_if_not_exists", Token)
def tokens(created: Created, out: Writer[Token]) -> None:
    for event, token0, token1 in created:
        out.set_if_not_exists(event.ordinal, f"token:{event.args['token0']}", token0)
        out.set_if_not_exists(event.ordinal, f"token:{event.args['token1']}", token1)


@pipeline.store("set", Pool)
def pools(clock: Clock, created: Created, out: Writer[Pool]) -> None:
    for (ordinal, _, args), token0, token1 in created:
        pool = Pool(
            token0=args["token0"],
            token1=args["token1"],
            decimals0=token0.decimals,
            decimals1=token1.decimals,
            fee=args["fee"],
            tick_spacing=args["tickSpacing"],
            created_block=clock.number,
        )
        out.set(ordinal, f"pool:{args['pool']}", pool)


@pipeline.store("set", Price)
async def prices(logs: PoolLogs, pools: Reader[Pool], out: Writer[Price]) -> None:
    for ordinal, address, args in logs.price_changes:
        price = price_of(await pool_at(pools, address), args["sqrtPriceX96"], args["tick"])
        out.set(ordinal, f"pool:{address}", price)


@pipeline.store("set_sum", "bigint")
async def liquidity(logs: PoolLogs, prices: Reader[Price], out: Writer[int]) -> None:
    """A swap tells the liquidity in range. A position changes it if it spans the tick of that moment."""
    for ordinal, pool, args in logs.swaps:
        out.set(ordinal, f"pool:{pool}:liquidity", args["liquidity"])
    for (ordinal, pool, args), amount in logs.liquidity_changes():
        price = await prices.get_at(ordinal, f"pool:{pool}")
        if price is not None and args["tickLower"] <= price.tick < args["tickUpper"]:
            out.add(ordinal, f"pool:{pool}:liquidity", amount)


@pipeline.store("add", "bigint", max_bytes=None)
def ticks(logs: PoolLogs, out: Writer[int]) -> None:
    for (ordinal, pool, args), amount in logs.liquidity_changes():
        for tick, net in [(args["tickLower"], amount), (args["tickUpper"], -amount)]:
            out.add(ordinal, f"tick:{pool}:{tick}:liquidity_gross", amount)
            out.add(ordinal, f"tick:{pool}:{tick}:liquidity_net", net)


@pipeline.store("add", "bigint")
def balances(logs: PoolLogs, out: Writer[int]) -> None:
    for flow in logs.flows:
        out.add(flow.ordinal, f"pool:{flow.pool}:balance0", flow.amount0)
        out.add(flow.ordinal, f"pool:{flow.pool}:balance1", flow.amount1)


async def held_at(balances: Reader[int], ordinal: int, address: str, pool: Pool) -> tuple[Decimal, Decimal]:
    keys = [f"pool:{address}:balance0", f"pool:{address}:balance1"]
    balance0, balance1 = await balances.get_many(keys, ordinal=ordinal)
    return pool.whole_tokens(balance0 or 0, balance1 or 0)


@pipeline.store("set", "bigdecimal")
async def usd_prices(
    logs: PoolLogs, pools: Reader[Pool], prices: Reader[Price], balances: Reader[int], out: Writer[Decimal]
) -> None:
    """Dollar tokens price ether, and either of them prices the rest."""
    for ordinal, address, args in logs.swaps:
        pool, price = await pool_at(pools, address), await prices.get_at(ordinal, f"pool:{address}")
        # Where no liquidity is in range, moving the price costs nothing.
        if price is None or not args["liquidity"] or (side := quote_side(pool)) is None:
            continue
        quote, base = (pool.token1, pool.token0) if side else (pool.token0, pool.token1)
        quote_usd = 1 if quote in DOLLARS else await out.get(f"token:{quote}:price_usd") or 0
        depth_usd = (await held_at(balances, ordinal, address, pool))[side] * quote_usd
        if base not in DOLLARS and depth_usd >= DEPTH_USD_MIN:
            base_usd = DIGITS.multiply(price.price0 if side else price.price1, quote_usd)
            out.set(ordinal, f"token:{base}:price_usd", base_usd)


@pipeline.store("set", "bigdecimal")
async def values_locked(
    logs: PoolLogs,
    pools: Reader[Pool],
    balances: Reader[int],
    usd_prices: Reader[Decimal],
    out: Writer[Decimal],
) -> None:
    """At the prices of the moment when tokens last entered or left the pool."""
    for ordinal, address, _, _ in logs.flows:
        pool = await pool_at(pools, address)
        held = await held_at(balances, ordinal, address, pool)
        if (value := total(await usd_values(usd_prices, ordinal, pool, held))) is not None:
            out.set(ordinal, f"pool:{address}:value_locked_usd", value)


@pipeline.map
async def trades(clock: Clock, logs: PoolLogs, pools: Reader[Pool], usd_prices: Reader[Decimal]) -> Trades:
    found = []
    for event in logs.swaps:
        pool, args = await pool_at(pools, event.address), event.args
        amounts = pool.whole_tokens(args["amount0"], args["amount1"])
        values = await usd_values(usd_prices, event.ordinal, pool, amounts)
        side = quote_side(pool)
        swap = Swap(
            transaction_hash=event.log.transaction_hash,
            timestamp=clock.timestamp,
            pool=event.address,
            sender=args["sender"],
            recipient=args["recipient"],
            amount0=amounts[0],
            amount1=amounts[1],
            amount_usd=None if side is None else values[side],
            price0=price_of(pool, args["sqrtPriceX96"], args["tick"]).price0,
            tick=args["tick"],
        )
        found.append((event.ordinal, pool, swap))
    return found


@pipeline.store("add", "bigdecimal", windows=[DAY, HOUR], keep_closed=True)
def volumes(clock: Clock, trades: Trades, out: Writer[Decimal]) -> None:
    for ordinal, pool, swap in trades:
        fee_rate = Decimal(pool.fee).scaleb(-6)
        measures = {"volume0": abs(swap.amount0), "volume1": abs(swap.amount1)}
        side, paid = (0, swap.amount0) if swap.amount0 > 0 else (1, swap.amount1)
        measures[f"fees{side}"] = paid * fee_rate
        if swap.amount_usd is not None:
            measures |= {"volume_usd": swap.amount_usd, "fees_usd": swap.amount_usd * fee_rate}
            out.add_many(
                ordinal,
                [f"token:{token}:volume_usd" for token in (pool.token0, pool.token1)],
                swap.amount_usd,
            )
        rows = [f"pool:{swap.pool}", DAY.key(clock, swap.pool), HOUR.key(clock, swap.pool)]
        for measure, amount in measures.items():
            out.add_many(ordinal, [f"{row}:{measure}" for row in rows], amount)


@pipeline.store("add", "bigdecimal")
def totals(volumes: Reader[Decimal], values_locked: Reader[Decimal], out: Writer[Decimal]) -> None:
    """The sums over all pools follow from how each pool's figure changed."""
    of_pools = volumes.deltas.first_segment("pool").last_segment("volume_usd", "fees_usd")
    for delta in [*of_pools, *values_locked.deltas]:
        change = (delta.new_value or Decimal(0)) - (delta.old_value or 0)
        out.add(delta.ordinal, f"factory:{key.last_segment(delta.key)}", change)


@pipeline.store("set", Candle, windows=[DAY, HOUR], keep_closed=True)
async def candles(clock: Clock, trades: Trades, out: Writer[Candle]) -> None:
    for ordinal, _, swap in trades:
        price = swap.price0
        for period in (DAY.key(clock, swap.pool), HOUR.key(clock, swap.pool)):
            old = await out.get(period) or Candle(price, price, price, price, swaps=0)
            out.set(
                ordinal,
                period,
                Candle(old.open, max(old.high, price), min(old.low, price), price, old.swaps + 1),
            )


def event_key(kind: str, clock: Clock, ordinal: int) -> str:
    """Padded, so that a scan gives the events in the chain's order."""
    return f"{kind}:{clock.number:010d}:{ordinal:06d}"


@pipeline.store("set", Swap, max_bytes=None)
def swaps(clock: Clock, trades: Trades, out: Writer[Swap]) -> None:
    for ordinal, _, swap in trades:
        out.set(ordinal, event_key("swap", clock, ordinal), swap)


@pipeline.store("set", LiquidityChange, max_bytes=None)
async def mints_and_burns(
    clock: Clock,
    logs: PoolLogs,
    pools: Reader[Pool],
    usd_prices: Reader[Decimal],
    out: Writer[LiquidityChange],
) -> None:
    for kind, events in [("mint", logs.mints), ("burn", logs.burns)]:
        for event in events:
            pool, args = await pool_at(pools, event.address), event.args
            amounts = pool.whole_tokens(args["amount0"], args["amount1"])
            change = LiquidityChange(
                transaction_hash=event.log.transaction_hash,
                timestamp=clock.timestamp,
                pool=event.address,
                owner=args["owner"],
                tick_lower=args["tickLower"],
                tick_upper=args["tickUpper"],
                liquidity=args["amount"],
                amount0=amounts[0],
                amount1=amounts[1],
                amount_usd=total(await usd_values(usd_prices, event.ordinal, pool, amounts)),
            )
            out.set(event.ordinal, event_key(kind, clock, event.ordinal), change)
