"""Prices between a pool's tokens, and in dollars."""

from decimal import Context, Decimal

from deployment import DOLLARS, QUOTES
from pool_records import Pool, Price

from shardstore import Reader

# Anyone can move the price of a shallow pool, so such a pool sets no dollar price.
DEPTH_USD_MIN = 10_000
DIGITS = Context(prec=18)


def price_of(pool: Pool, sqrt_price_x96: int, tick: int) -> Price:
    worth0, worth1 = pool.whole_tokens(2**192, sqrt_price_x96**2)
    return Price(sqrt_price_x96, tick, DIGITS.divide(worth1, worth0), DIGITS.divide(worth0, worth1))


def quote_side(pool: Pool) -> int | None:
    """Which of the pool's tokens, 0 or 1, is the better measure of the other; `None` if neither is one."""
    tokens = pool.token0, pool.token1
    return next((tokens.index(token) for token in QUOTES if token in tokens), None)


async def usd_price(usd_prices: Reader[Decimal], ordinal: int, token: str) -> Decimal | None:
    """As of this ordinal, though a later swap in the block may have moved it."""
    return Decimal(1) if token in DOLLARS else await usd_prices.get_at(ordinal, f"token:{token}:price_usd")


async def usd_values(
    usd_prices: Reader[Decimal], ordinal: int, pool: Pool, amounts: tuple[Decimal, Decimal]
) -> list[Decimal | None]:
    prices = [await usd_price(usd_prices, ordinal, token) for token in (pool.token0, pool.token1)]
    return [
        None if price is None else abs(amount) * price for amount, price in zip(amounts, prices, strict=True)
    ]


def total(values: list[Decimal | None]) -> Decimal | None:
    """Of those that are known."""
    known = [value for value in values if value is not None]
    return sum(known, Decimal(0)) if known else None
