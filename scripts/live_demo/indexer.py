"""The generated exchange's indexer. With windows, history and entities, it fills every view of the page."""

from decimal import Decimal
from typing import NamedTuple

from shardstore import Clock, Int64, Pipeline, Reader, Window, Writer, evm

LISTED = evm.Event("Listed(bytes32 symbol)")
SWAP = evm.Event("Swap(address indexed trader, int256 amount, uint256 cents)")
MINUTE, HOUR = Window("minute", seconds=60), Window("hour", seconds=3600)

pipeline = Pipeline(source=evm.Source([evm.Filter(events=[LISTED, SWAP])], first_block=1))


class Trade(NamedTuple):
    ordinal: int
    market: str
    trader: str
    amount: int
    price: Decimal

    @property
    def dollars(self) -> Decimal:
        return round(abs(self.amount) * self.price.scaleb(-18), 2)


class Candle(NamedTuple):
    open: Decimal
    high: Decimal
    low: Decimal
    close: Decimal
    trades: Int64


@pipeline.store("set", "string")
def symbols(events: list[evm.Log], out: Writer[str]) -> None:
    for ordinal, address, listed in LISTED.decode(events):
        out.set(ordinal, address, listed["symbol"].rstrip(b"\0").decode())


@pipeline.map
async def trades(events: list[evm.Log], symbols: Reader[str]) -> list[Trade]:
    found = []
    for ordinal, address, swap in SWAP.decode(events):
        market, price = await symbols.get_last(address, default=address), Decimal(swap["cents"]).scaleb(-2)
        found.append(Trade(ordinal, market, swap["trader"], swap["amount"], price))
    return found


@pipeline.store("set", "bigdecimal", keep_history=True)
def prices(trades: list[Trade], out: Writer[Decimal]) -> None:
    for trade in trades:
        out.set(trade.ordinal, f"market:{trade.market}", trade.price)


@pipeline.store("set", Candle, windows=[MINUTE, HOUR], keep_closed=True)
async def candles(clock: Clock, trades: list[Trade], out: Writer[Candle]) -> None:
    for ordinal, market, _, _, price in trades:
        for key in (MINUTE.key(clock, market), HOUR.key(clock, market)):
            old = await out.get(key) or Candle(price, price, price, price, 0)
            out.set(
                ordinal,
                key,
                Candle(old.open, max(old.high, price), min(old.low, price), price, old.trades + 1),
            )


@pipeline.store("add", "bigdecimal", windows=[MINUTE, HOUR], keep_closed=True, keep_history=True)
def volumes(clock: Clock, trades: list[Trade], out: Writer[Decimal]) -> None:
    for trade in trades:
        keys = [f"market:{trade.market}", MINUTE.key(clock, trade.market), HOUR.key(clock, trade.market)]
        out.add_many(trade.ordinal, keys, trade.dollars)


@pipeline.store("add", "bigint", keep_history=True)
def positions(trades: list[Trade], out: Writer[int]) -> None:
    for trade in trades:
        out.add(trade.ordinal, f"{trade.market}:{trade.trader}", trade.amount)


@pipeline.store("set", "bigdecimal")
async def exposures(positions: Reader[int], prices: Reader[Decimal], out: Writer[Decimal]) -> None:
    for delta in positions.deltas:
        price = await prices.get_at(
            delta.ordinal, f"market:{delta.key.partition(':')[0]}", default=Decimal(0)
        )
        out.set(delta.ordinal, delta.key, round((delta.new_value or 0) * price.scaleb(-18), 2))


@pipeline.store("add", "bigdecimal", keep_history=True)
def totals(volumes: Reader[Decimal], exposures: Reader[Decimal], out: Writer[Decimal]) -> None:
    for key, deltas in (("volume", volumes.deltas.first_segment("market")), ("exposure", exposures.deltas)):
        for delta in deltas:
            out.add(
                delta.ordinal, key, abs(delta.new_value or Decimal(0)) - abs(delta.old_value or Decimal(0))
            )


pipeline.entity("market", "market:{symbol}", columns={"price": "prices", "volume": "volumes"})
pipeline.entity("candle", "minute:{minute:int}:{market}", fields=["candles"], columns={"volume": "volumes"})
pipeline.entity("position", "{market}:{trader}", columns={"amount": "positions", "dollars": "exposures"})
