"""Uniswap V3 on Ethereum: pools, dollar prices, volumes, fees, and day and hour candles.

    shardstore run examples/uniswap_analytics.py usdc-weth-day.logs.csv \\
        --address 0x88e6a0c2ddd26feeb64f039a2c41296fcb3f5640 --sink sqlite:///uniswap.db --keep-closed

For every pool, give a node's URL as the source, with `--first-block 12369621 --state state`.

    store         key                                      value
    pools         pool:POOL                                its tokens, its fee, and which token quotes prices
    usd_prices    token:TOKEN                              dollars for one token
    volumes       pool:POOL:MEASURE                        MEASURE is token0, token1, usd or fees_usd
                  PoolDayData:DAY:POOL:MEASURE
                  PoolHourData:HOUR:POOL:MEASURE
                  token:TOKEN:usd
    candles       PoolDayData:DAY:POOL                     open, high, low, close, and the count of swaps
                  PoolHourData:HOUR:POOL
    active_pools  UniswapDayData:DAY                       how many pools had a swap
    peak_hours    pool:POOL                                the highest dollar volume of a finished hour

The stores free a day or an hour when it ends. `--keep-closed` keeps it in the sink.
"""

from decimal import Context, Decimal
from typing import NamedTuple

from shardstore import Clock, Int64, Pipeline, Reader, Window, Writer, evm, key

FACTORY = "0x1f98431c8ad98523631ae4a59f267346ea31f984"
# PoolCreated(address indexed token0, address indexed token1, uint24 indexed fee, int24, address pool)
POOL_CREATED = "0x783cca1c0412dd0d695e784568c96da2e9c22ff989357a2e8b1d9b2b4e6b7118"

USDC = "0xa0b86991c6218b36c1d19d4a2e9eb0ce3606eb48"
USDT = "0xdac17f958d2ee523a2206206994597c13d831ec7"
DAI = "0x6b175474e89094c44da98b954eedeac495271d0f"
WETH = "0xc02aaa39b223fe8d0a0e5c4f27ead9083c756cc2"
WBTC = "0x2260fac5e5542a773aa44fbcfedf7c193bc2c599"

DOLLARS = (USDC, USDT, DAI)
QUOTES = (*DOLLARS, WETH)  # prices are stated in the first of these that a pool holds
# No log tells a token's decimals. Others count as 18, which cancels out of every dollar volume.
DECIMALS = {USDC: 6, USDT: 6, WBTC: 8}
# Pools that are older than the logs: their tokens, and their fee in millionths.
OLDER_POOLS = {"0x88e6a0c2ddd26feeb64f039a2c41296fcb3f5640": (USDC, WETH, 500)}
# Anyone can move the price of a shallow pool, so such a pool sets no dollar price.
DEPTH_USD_MIN = 10_000

DAY = Window("PoolDayData", seconds=86_400)
HOUR = Window("PoolHourData", seconds=3_600)
MARKET_DAY = Window("UniswapDayData", seconds=86_400)

Q96 = Decimal(2**96)
PRICES = Context(prec=18)

pipeline = Pipeline()


class Pool(NamedTuple):
    token0: str
    token1: str
    fee: Int64
    quote: str
    created_at: Int64 | None


class Candle(NamedTuple):
    open: Decimal
    high: Decimal
    low: Decimal
    close: Decimal
    swaps: Int64


class Trade(NamedTuple):
    """A swap in whole tokens. `price` is that of `base` in `quote`, after the swap."""

    ordinal: int
    pool: str
    base: str
    quote: str
    amount0: Decimal
    amount1: Decimal
    quote_amount: Decimal
    quote_depth: Decimal
    price: Decimal
    fee_rate: Decimal


def pool_record(token0: str, token1: str, fee: int, created_at: int | None) -> Pool:
    quote = next((token for token in QUOTES if token in (token0, token1)), token1)
    return Pool(token0, token1, fee, quote, created_at)


def whole_tokens(amount: int | Decimal, token: str) -> Decimal:
    return Decimal(amount).scaleb(-DECIMALS.get(token, 18))


def trade_of(swap: evm.UniswapV3Swap, pool: Pool) -> Trade:
    token0, token1 = pool.token0, pool.token1
    amount0, amount1 = whole_tokens(abs(swap.amount0), token0), whole_tokens(abs(swap.amount1), token1)
    # Near the current price, the pool trades as if it held these reserves for each unit of liquidity.
    reserve0 = whole_tokens(Q96 / swap.sqrt_price_x96, token0)
    reserve1 = whole_tokens(swap.sqrt_price_x96 / Q96, token1)
    if pool.quote == token0:
        base, quote_amount, base_reserve, quote_reserve = token1, amount0, reserve1, reserve0
    else:
        base, quote_amount, base_reserve, quote_reserve = token0, amount1, reserve0, reserve1
    return Trade(
        ordinal=swap.ordinal,
        pool=swap.pool,
        base=base,
        quote=pool.quote,
        amount0=amount0,
        amount1=amount1,
        quote_amount=quote_amount,
        quote_depth=quote_reserve * swap.liquidity,
        price=PRICES.divide(quote_reserve, base_reserve),
        fee_rate=Decimal(pool.fee).scaleb(-6),
    )


@pipeline.map
def swaps(events: list[evm.Log]) -> list[evm.UniswapV3Swap]:
    return [swap for swap in evm.uniswap_v3_swaps(events) if swap.sqrt_price_x96]


@pipeline.store("set_if_not_exists", Pool)
def pools(clock: Clock, events: list[evm.Log], swaps: list[evm.UniswapV3Swap], out: Writer[Pool]) -> None:
    for log in events:
        if log.address == FACTORY and log.topics[:1] == (POOL_CREATED,):
            _, token0, token1, fee = log.topics
            record = pool_record("0x" + token0[-40:], "0x" + token1[-40:], int(fee, 16), clock.number)
            out.set_if_not_exists(log.ordinal, f"pool:0x{log.data[-20:].hex()}", record)
    for swap in swaps:
        if swap.pool in OLDER_POOLS:
            out.set_if_not_exists(
                swap.ordinal, f"pool:{swap.pool}", pool_record(*OLDER_POOLS[swap.pool], None)
            )


@pipeline.map
async def trades(swaps: list[evm.UniswapV3Swap], pools: Reader[Pool]) -> list[Trade]:
    """Any contract can emit a `Swap`. Only those of known pools count."""
    return [
        trade_of(swap, pool)
        for swap in swaps
        if (pool := await pools.get_at(swap.ordinal, f"pool:{swap.pool}")) is not None
    ]


@pipeline.store("set", "bigdecimal")
async def usd_prices(trades: list[Trade], out: Writer[Decimal]) -> None:
    """Dollar tokens price ether, and either of them prices the rest."""
    for trade in trades:
        if trade.quote in QUOTES and trade.base not in DOLLARS:
            quote_usd = 1 if trade.quote in DOLLARS else await out.get(f"token:{trade.quote}", default=0)
            if trade.quote_depth * quote_usd >= DEPTH_USD_MIN:
                out.set(trade.ordinal, f"token:{trade.base}", PRICES.multiply(trade.price, quote_usd))


@pipeline.store("add", "bigdecimal", windows=[DAY, HOUR])
async def volumes(
    clock: Clock, trades: list[Trade], usd_prices: Reader[Decimal], out: Writer[Decimal]
) -> None:
    for trade in trades:
        measures = {"token0": trade.amount0, "token1": trade.amount1}
        # `get_at` gives the price as of this swap, though a later one in the block may have moved it.
        quote_usd = (
            1 if trade.quote in DOLLARS else await usd_prices.get_at(trade.ordinal, f"token:{trade.quote}")
        )
        if quote_usd is not None:
            usd = trade.quote_amount * quote_usd
            measures |= {"usd": usd, "fees_usd": usd * trade.fee_rate}
            out.add_many(trade.ordinal, [f"token:{trade.base}:usd", f"token:{trade.quote}:usd"], usd)
        periods = [f"pool:{trade.pool}", DAY.key(clock, trade.pool), HOUR.key(clock, trade.pool)]
        for measure, amount in measures.items():
            out.add_many(trade.ordinal, [f"{period}:{measure}" for period in periods], amount)


@pipeline.store("set", Candle, windows=[DAY, HOUR])
async def candles(clock: Clock, trades: list[Trade], out: Writer[Candle]) -> None:
    for trade in trades:
        price = trade.price
        for window in (DAY, HOUR):
            period = window.key(clock, trade.pool)
            old = await out.get(period) or Candle(price, price, price, price, swaps=0)
            high, low = max(old.high, price), min(old.low, price)
            out.set(trade.ordinal, period, Candle(old.open, high, low, price, old.swaps + 1))


@pipeline.store("add", "int64", windows=[MARKET_DAY])
def active_pools(clock: Clock, candles: Reader[Candle], out: Writer[int]) -> None:
    """A pool's day candle is created once, so counting the creates counts distinct pools."""
    for delta in candles.deltas.first_segment(DAY.segment).operation("create"):
        out.add(delta.ordinal, MARKET_DAY.key(clock), 1)


@pipeline.store("max", "bigdecimal")
def peak_hours(volumes: Reader[Decimal], out: Writer[Decimal]) -> None:
    """When an hour closes, its keys are deleted, and each delta holds a final value."""
    for delta in volumes.deltas.first_segment(HOUR.segment).operation("delete").last_segment("usd"):
        out.max(delta.ordinal, f"pool:{key.segment_at(delta.key, 2)}", delta.old_value or 0)
