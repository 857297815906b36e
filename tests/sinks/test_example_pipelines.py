"""The examples, against computations that share no code with them."""

import ast
import csv
import json
import random
import re
import runpy
from collections import Counter, defaultdict
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from math import isqrt

import pytest
from example_runs import (
    REPOSITORY,
    SWAP,
    USDC,
    USDC_WETH,
    WETH,
    created_log,
    example,
    index,
    real_data,
    swap_log,
)
from sink_indexers import expected, random_transfers, transfer_log

from shardstore import Clock, Pipeline, evm

ERC20 = example("erc20_balances")
UNISWAP = example("uniswap_analytics")
TOKEN, OTHER, POOL, THIN_POOL, ODD_POOL = (f"0x{digit * 40}" for digit in "12345")


async def rows(target, store):
    """Open and closed alike."""
    return {key: value for (key, _), value in (await target.entries(UNISWAP[store])).items()}


async def balances(target):
    return {f"{row['token']}:{row['address']}": row["balance"] for row in await target.rows("holder")}


def close_to(number):
    return pytest.approx(Decimal(number.numerator) / number.denominator, rel=Decimal("1e-17"), abs=0)


def sqrt_price(units1, units0):
    return isqrt(units1 * 2**192 // units0)


async def test_balances_of_generated_transfers(sqlite_target):
    rng = random.Random(0)
    chain = [(0, random_transfers(rng)) for _ in range(200)]
    source = [
        (Clock(number), [transfer_log(at + 1, *move) for at, move in enumerate(moves)])
        for number, (_, moves) in enumerate(chain)
    ]
    await index(ERC20, source, sqlite_target)
    assert await balances(sqlite_target) == expected(chain)[0]


async def test_balances_agree_with_the_transfers_that_ethereum_etl_decoded(target):
    logs = real_data("etl-stream.logs.json")
    nfts = {
        (log["block_number"], log["log_index"])
        for log in map(json.loads, logs.read_text().splitlines())
        if len(log["topics"]) == 4
    }
    wanted = Counter()
    for row in map(json.loads, real_data("etl-stream.transfers.json").read_text().splitlines()):
        if (row["block_number"], row["log_index"]) not in nfts:
            wanted[f"{row['token_address']}:{row['from_address']}"] -= int(row["value"])
            wanted[f"{row['token_address']}:{row['to_address']}"] += int(row["value"])
    for log in map(json.loads, logs.read_text().splitlines()):
        if log["address"] == WETH and (sign := {"0xe1ff": 1, "0x7fcf": -1}.get(log["topics"][0][:6])):
            wanted[f"{WETH}:0x{log['topics'][1][26:]}"] += sign * int(log["data"], 16)
            wanted[f"{WETH}:0x{'0' * 40}"] -= sign * int(log["data"], 16)
    await index(ERC20, evm.read_logs(logs), target)
    assert wanted and await balances(target) == dict(wanted)
    query = re.search("```sql(.*?)```", (REPOSITORY / "docs" / "entities.md").read_text(), re.DOTALL)[1]
    top = sorted((amount for key, amount in wanted.items() if key.startswith(WETH)), reverse=True)[:10]
    assert [wanted[f"{WETH}:{address}"] for address, _ in await target.query(query)] == top


async def test_candles_as_an_entity_equal_the_publishers_and_their_wide_numbers_add_up(target, tmp_path):
    names = runpy.run_path(str(REPOSITORY / "examples" / "candles.py"))
    pipeline = Pipeline()
    pipeline.map(names["swaps"])
    pipeline.store("set", names["Candle"], windows=[names["MINUTE"]], keep_closed=True)(names["candles"])
    pipeline.entity("candle", "minute:{minute:int}:{pool}", fields=["candles"])
    source = evm.read_logs(real_data("usdc-weth-day.logs.csv"), address=USDC_WETH)
    await index(pipeline, source, target, tmp_path / "state")

    columns = {"net0": "netAmount0", "net1": "netAmount1", "in0": "inAmount0", "in1": "inAmount1"}
    columns |= {"open": "openTick", "low": "lowestTick", "high": "highestTick", "close": "closeTick"}
    columns |= {"liquidity": "currentLiquidity"}
    published = []
    for row in csv.DictReader(real_data("usdc-weth-day.minutes.csv").read_text().splitlines()):
        if row["inAmount0"] != "0" or row["inAmount1"] != "0":
            start = int(datetime.fromisoformat(row["timestamp"] + "Z").timestamp())
            cells = {name: Decimal(row[column]) for name, column in columns.items()}
            published.append({"minute": start // 60, "pool": USDC_WETH, "starts_at": start, **cells})
    assert len(published) == 1408 and await target.rows("candle") == published

    amounts = [int(row["in1"]) for row in published]
    assert max(amounts) > 2**64 and max(map(str, amounts)) != str(max(amounts))
    as_held = (lambda number: pytest.approx(number, rel=1e-12)) if target.dialect == "sqlite" else int
    assert await target.query("SELECT max(in1), sum(in1) FROM candle") == [
        (as_held(max(amounts)), as_held(sum(amounts)))
    ]
    assert await target.rows("candle", "net1, minute") == sorted(published, key=lambda row: row["net1"])


async def check_usdc_weth(target, swaps):
    """`swaps` are `(timestamp, amount0, amount1, sqrt_price_x96)`, in order."""
    periods = defaultdict(list)
    for timestamp, *swap in swaps:
        for prefix in ("pool", f"PoolDayData:{timestamp // 86_400}", f"PoolHourData:{timestamp // 3600}"):
            periods[f"{prefix}:{USDC_WETH}"].append(swap)
    volumes, candles = await rows(target, "volumes"), await rows(target, "candles")
    assert set(candles) == set(periods) - {f"pool:{USDC_WETH}"}
    for period, members in periods.items():
        dollars = Fraction(sum(abs(amount0) for amount0, _, _ in members), 10**6)
        ether = Fraction(sum(abs(amount1) for _, amount1, _ in members), 10**18)
        found = [Fraction(volumes[f"{period}:{name}"]) for name in ("token0", "token1", "usd", "fees_usd")]
        assert found == [dollars, ether, dollars, dollars / 2000]
        prices = [Fraction(2**192 * 10**12, root**2) for _, _, root in members]
        if period in candles:
            found = [Decimal(candles[period][name]) for name in ("open", "high", "low", "close", "swaps")]
            assert found == [*map(close_to, (prices[0], max(prices), min(prices), prices[-1])), len(members)]
    finished = [period for period in periods if period.startswith("PoolHourData")][:-1]
    peak = max(volumes[f"{period}:usd"] for period in finished)
    assert await rows(target, "peak_hours") == {f"pool:{USDC_WETH}": peak}
    last_price = Fraction(2**192 * 10**12, swaps[-1][3] ** 2)
    assert (await rows(target, "usd_prices"))[f"token:{WETH}"] == close_to(last_price)


async def test_uniswap_over_generated_days(target):
    rng = random.Random(0)
    swaps, source, timestamp = [], [], 0
    for number in range(120):
        timestamp += rng.choice([12, 600, 9000])
        block = [
            (rng.randint(-(10**13), 10**13), rng.randint(-(10**22), 10**22), sqrt_price(10**12, dollars))
            for dollars in rng.sample(range(1000, 4000), rng.randint(1, 3))
        ]
        swaps += [(timestamp, *swap) for swap in block]
        source.append(
            (Clock(number, timestamp), [swap_log(n + 1, USDC_WETH, *s) for n, s in enumerate(block)])
        )
    await index(UNISWAP, source, target)
    await check_usdc_weth(target, swaps)


async def test_uniswap_over_a_real_day(sqlite_target):
    path = real_data("usdc-weth-day.logs.csv")
    with path.open() as file:
        logs = sorted(csv.DictReader(file), key=lambda row: (int(row["block_number"]), int(row["log_index"])))
    swaps = [
        (
            int(datetime.fromisoformat(row["block_timestamp"] + "Z").timestamp()),
            *(
                int.from_bytes(bytes.fromhex(row["data"][2:])[at : at + 32], signed=True)
                for at in (0, 32, 64)
            ),
        )
        for row in logs
        if ast.literal_eval(row["topics"])[0] == SWAP
    ]
    assert len(swaps) == 6046
    await index(UNISWAP, evm.read_logs(path, address=USDC_WETH), sqlite_target)
    await check_usdc_weth(sqlite_target, swaps)

    # The candles of another project state the amounts that came in, and the net amounts.
    with real_data("usdc-weth-day.minutes.csv").open() as file:
        minutes = list(csv.DictReader(file))
    moved = sum(2 * int(row["inAmount0"] or 0) - int(row["netAmount0"] or 0) for row in minutes)
    assert (await rows(sqlite_target, "volumes"))[f"pool:{USDC_WETH}:usd"] == Decimal(moved) / 10**6
    candle = (await rows(sqlite_target, "candles"))[f"PoolDayData:19727:{USDC_WETH}"]
    lowest_tick = min(float(row["lowestTick"]) for row in minutes if row["lowestTick"])
    assert float(candle["high"]) == pytest.approx(1e12 / 1.0001**lowest_tick, rel=1e-4)


async def test_uniswap_prices_a_created_pool_as_of_each_swap(sqlite_target):
    def ether_at(ordinal, dollars):
        return swap_log(ordinal, USDC_WETH, 0, 0, sqrt_price(10**12, dollars))

    quarter = sqrt_price(1, 4)
    first = [
        swap_log(1, POOL, -4 * 10**18, 10**18, quarter),  # before the pool exists
        created_log(2, POOL, TOKEN, WETH, 3000),
        created_log(3, THIN_POOL, TOKEN, USDC, 10_000),
        created_log(4, ODD_POOL, TOKEN, OTHER, 100, factory=OTHER),
        swap_log(5, POOL, -4 * 10**18, 10**18, quarter),  # before ether has a price
        ether_at(6, 2000),
        swap_log(7, POOL, -8 * 10**18, 2 * 10**18, quarter),
        ether_at(8, 3000),
        swap_log(9, THIN_POOL, -1, 5 * 10**6, sqrt_price(10**12, 10**18), liquidity=1000),
        swap_log(10, ODD_POOL, 1, -1, quarter),
    ]
    second = [swap_log(1, THIN_POOL, -1, 10**6, 2**96, liquidity=0)]
    await index(UNISWAP, [(Clock(7, 0), first), (Clock(8, 86_400), second)], sqlite_target)

    pools = await rows(sqlite_target, "pools")
    assert set(pools) == {f"pool:{pool}" for pool in (POOL, THIN_POOL, USDC_WETH)}
    assert pools[f"pool:{POOL}"] == {
        "token0": TOKEN,
        "token1": WETH,
        "fee": 3000,
        "quote": WETH,
        "created_at": 7,
    }
    assert await rows(sqlite_target, "usd_prices") == {f"token:{WETH}": 3000, f"token:{TOKEN}": 500}
    volumes = await rows(sqlite_target, "volumes")
    assert [volumes[f"pool:{POOL}:{name}"] for name in ("token0", "token1", "usd", "fees_usd")] == [
        12,
        3,
        4000,
        12,
    ]
    assert volumes[f"token:{TOKEN}:usd"] == 4006
    assert await rows(sqlite_target, "active_pools") == {"UniswapDayData:0": 3, "UniswapDayData:1": 1}
    assert (await rows(sqlite_target, "peak_hours"))[f"pool:{POOL}"] == 4000
