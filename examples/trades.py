"""Volumes and minute candles from an exchange's trades. No blockchain is involved.

    shardstore run examples/trades.py examples/trades.jsonl --state state

Each line of a file is a trade, and ids rise. Each trade is a block, numbered by its id, so after more lines
are added the same command skips those that it has seen.
"""

import json
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from shardstore import Clock, InputError, Int64, Pipeline, Window, Writer

MINUTE = Window("minute", seconds=60)
FORM = '{"id": 1, "time": 1700000000, "market": "ETH-USD", "price": 2000.1, "size": 0.5}'


class Trade(NamedTuple):
    market: str
    price: Decimal
    size: Decimal


class Candle(NamedTuple):
    open: Decimal
    high: Decimal
    low: Decimal
    close: Decimal
    trades: Int64


def block_of(line: str) -> tuple[Clock, Trade]:
    row = json.loads(line, parse_float=Decimal)
    if row["time"] >= 10**11:
        raise ValueError("the time is in milliseconds")
    trade = Trade(row["market"], Decimal(row["price"]), Decimal(row["size"]))
    return Clock(row["id"], timestamp=int(row["time"])), trade


def read_trades(paths: list[str], history: Sequence[Clock]) -> Iterator[tuple[Clock, Trade]]:
    if not paths:
        raise InputError("name a file of trades.")
    last_id = -1
    for path in paths:
        with open(path, encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                if not line.strip():
                    continue
                try:
                    clock, trade = block_of(line)
                except Exception as error:
                    raise InputError(f"{path}:{number}: {error!r}. Write a trade as {FORM}") from None
                if clock.number <= last_id:
                    raise InputError(f"{path}:{number}: ids must rise. Sort the trades, and drop repeats.")
                last_id = clock.number
                yield clock, trade


pipeline = Pipeline(source=read_trades)


@pipeline.store("add", "bigdecimal")
def volumes(events: Trade, out: Writer[Decimal]) -> None:
    out.add(0, f"market:{events.market}", events.price * events.size)


@pipeline.store("set", Candle, windows=[MINUTE])
async def candles(clock: Clock, events: Trade, out: Writer[Candle]) -> None:
    key, price = MINUTE.key(clock, events.market), events.price
    old = await out.get(key) or Candle(price, price, price, price, trades=0)
    out.set(1, key, Candle(old.open, max(old.high, price), min(old.low, price), price, old.trades + 1))
