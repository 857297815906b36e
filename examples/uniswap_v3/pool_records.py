"""What the stores hold. Amounts are in whole tokens, and a dollar value is `None` where no price is known."""

from decimal import Decimal
from typing import NamedTuple

from shardstore import Int64


class Token(NamedTuple):
    symbol: str | None
    name: str | None
    decimals: Int64


class Pool(NamedTuple):
    """`fee` is in millionths."""

    token0: str
    token1: str
    decimals0: Int64
    decimals1: Int64
    fee: Int64
    tick_spacing: Int64
    created_block: Int64

    def whole_tokens(self, amount0: int, amount1: int) -> tuple[Decimal, Decimal]:
        return Decimal(amount0).scaleb(-self.decimals0), Decimal(amount1).scaleb(-self.decimals1)


class Price(NamedTuple):
    """`price0` is what one token0 costs in token1, and `price1` the reverse."""

    sqrt_price_x96: int
    tick: Int64
    price0: Decimal
    price1: Decimal


class Candle(NamedTuple):
    """Of `price0`, after each swap."""

    open: Decimal
    high: Decimal
    low: Decimal
    close: Decimal
    swaps: Int64


class Swap(NamedTuple):
    """The amount that entered the pool is positive, and the one that left it negative."""

    transaction_hash: str | None
    timestamp: Int64 | None
    pool: str
    sender: str
    recipient: str
    amount0: Decimal
    amount1: Decimal
    amount_usd: Decimal | None
    price0: Decimal
    tick: Int64


class LiquidityChange(NamedTuple):
    """A mint or a burn."""

    transaction_hash: str | None
    timestamp: Int64 | None
    pool: str
    owner: str
    tick_lower: Int64
    tick_upper: Int64
    liquidity: int
    amount0: Decimal
    amount1: Decimal
    amount_usd: Decimal | None
