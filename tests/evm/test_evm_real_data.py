"""Real exports give the results that others computed from them."""

import csv
import json
from datetime import UTC, datetime
from itertools import groupby, pairwise
from pathlib import Path

import pytest

from shardstore import evm

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the real chain data, ../shared/data, is missing")

POOL = "0x88e6a0c2ddd26feeb64f039a2c41296fcb3f5640"
WETH = "0xc02aaa39b223fe8d0a0e5c4f27ead9083c756cc2"


def blocks_of(name):
    return list(evm.read_logs(DATA / name, address=POOL))


def logs_of(name):
    return [log for _, logs in blocks_of(name) for log in logs]


def json_lines(name):
    return [json.loads(line) for line in (DATA / name).read_text().splitlines()]


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("usdc-weth-day.logs.csv", 6234),
        ("quiet-pool-day.logs.csv", 44),
        ("mainnet-51-blocks.logs.parquet", 17096),
        ("etl-stream.logs.json", 681),
        ("etl-export.logs.csv", 3),
        ("rpc-reply.logs.json", 2),
        ("rpc-receipt.json", 1),
        ("rpc-batch.logs.json", 291),
        ("polygon-reorgs.blocks.jsonl", 1128),
    ],
)
def test_every_log_is_read(name, count):
    logs = logs_of(name)
    assert len(logs) == count
    assert all(log.ordinal == log.log_index + 1 for log in logs)


def test_swaps_give_the_published_minute_candles():
    swaps = [
        (c.timestamp // 60, s)
        for c, logs in blocks_of("usdc-weth-day.logs.csv")
        for s in evm.uniswap_v3_swaps(logs)
    ]
    with (DATA / "usdc-weth-day.minutes.csv").open() as file:
        published = {row.pop("timestamp"): row for row in csv.DictReader(file)}
    minutes = [
        (minute, [swap for _, swap in group]) for minute, group in groupby(swaps, lambda pair: pair[0])
    ]
    assert (len(swaps), len(minutes)) == (6046, 1408)
    for minute, some in minutes:
        row = published[datetime.fromtimestamp(minute * 60, UTC).strftime("%Y-%m-%d %H:%M:%S")]
        ticks = [swap.tick for swap in some]
        assert {name: int(text.removesuffix(".0")) for name, text in row.items()} == {
            "netAmount0": sum(swap.amount0 for swap in some),
            "netAmount1": sum(swap.amount1 for swap in some),
            "inAmount0": sum(max(swap.amount0, 0) for swap in some),
            "inAmount1": sum(max(swap.amount1, 0) for swap in some),
            "openTick": ticks[0],
            "lowestTick": min(ticks),
            "highestTick": max(ticks),
            "closeTick": ticks[-1],
            "currentLiquidity": some[-1].liquidity,
        }


def test_the_quiet_pools_hours():
    hours = {clock.timestamp // 3600 % 24 for clock, _ in blocks_of("quiet-pool-day.logs.csv")}
    assert hours == {1, 4, 5, 6, 7, 14, 20, 21, 23}


def test_mainnet_transfers():
    blocks = blocks_of("mainnet-51-blocks.logs.parquet")
    transfers = [transfer for _, logs in blocks for transfer in evm.erc20_transfers(logs)]
    assert (len(blocks), len(transfers), len({one.token for one in transfers})) == (51, 7430, 659)
    assert sum(one.amount for one in transfers if one.token == WETH) == 9144753807569376338599
    assert len(evm.erc20_transfers(logs_of("etl-export.logs.csv"))) == 2


def test_transfers_equal_ethereum_etls_but_for_its_erc721_rows():
    nfts = {
        (r["block_number"], r["log_index"])
        for r in json_lines("etl-stream.logs.json")
        if len(r["topics"]) == 4
    }
    theirs = [
        (
            r["block_number"],
            r["log_index"] + 1,
            r["token_address"],
            r["from_address"],
            r["to_address"],
            r["value"],
        )
        for r in json_lines("etl-stream.transfers.json")
        if (r["block_number"], r["log_index"]) not in nfts
    ]
    ours = [
        (c.number, *one) for c, logs in blocks_of("etl-stream.logs.json") for one in evm.erc20_transfers(logs)
    ]
    assert ours == theirs
    assert len(ours) == 282


def test_a_batch_takes_its_headers_time():
    ((clock, _),) = blocks_of("rpc-batch.logs.json")
    assert (clock.number, clock.timestamp) == (18_000_000, 0x64EA268F)


def test_polygon_gives_the_canonical_blocks_alone():
    clocks = [clock for clock, _ in blocks_of("polygon-reorgs.blocks.jsonl")]
    recorded = json_lines("polygon-reorgs.blocks.jsonl")
    parents = {block["hash"]: block["parentHash"] for block in recorded}
    assert (len(clocks), clocks[-1].id) == (55, recorded[-1]["hash"])
    assert all(parents[child.id] == child.parent_id == parent.id for parent, child in pairwise(clocks))


@pytest.mark.parametrize(
    ("decode", "parameters"),
    [
        (evm.uniswap_v2_swaps, "address indexed s, uint a, uint b, uint c, uint d, address indexed r"),
        (
            evm.uniswap_v3_swaps,
            "address indexed s, address indexed r, int a, int b, uint160 c, uint128 d, int24 e",
        ),
    ],
)
def test_swap_decoders_agree_with_eth_abi(decode, parameters):
    logs = logs_of("mainnet-51-blocks.logs.parquet")
    general = [
        (ordinal, pool, args.pop("s"), args.pop("r"), *args.values())
        for ordinal, pool, args in evm.Event(f"Swap({parameters})").decode(logs)
    ]
    assert decode(logs) == general
    assert len(general) > 100
