"""Runs the example pipelines, and makes Uniswap logs for them."""

import runpy
from pathlib import Path

import pytest

import shardstore
from shardstore import evm, sinks

REPOSITORY = Path(__file__).resolve().parents[2]
FACTORY = "0x1f98431c8ad98523631ae4a59f267346ea31f984"
USDC = "0xa0b86991c6218b36c1d19d4a2e9eb0ce3606eb48"
WETH = "0xc02aaa39b223fe8d0a0e5c4f27ead9083c756cc2"
USDC_WETH = "0x88e6a0c2ddd26feeb64f039a2c41296fcb3f5640"

_CREATED = evm.Event("PoolCreated(address indexed, address indexed, uint24 indexed, int24, address)").topic
SWAP = evm.Event("Swap(address indexed, address indexed, int256, int256, uint160, uint128, int24)").topic


def example(name):
    return runpy.run_path(str(REPOSITORY / "examples" / f"{name}.py"))["pipeline"]


def real_data(name):
    path = REPOSITORY.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the real chain data, ../shared/data/{name}, is missing")
    return path


async def index(pipeline, source, target, path=None):
    options = {"keep_closed": True, "entities": pipeline.entities}
    async with shardstore.open(pipeline.stores, path) as db, sinks.open(target.url, db, **options) as sink:
        await pipeline.run(db, source, on_event=sink.apply)


def _words(*numbers):
    return b"".join(number.to_bytes(32, signed=True) for number in numbers)


def created_log(ordinal, pool, token0, token1, fee, factory=FACTORY):
    topics = [f"0x{number:064x}" for number in (int(token0, 16), int(token1, 16), fee)]
    return evm.Log(ordinal, factory, (_CREATED, *topics), _words(60, int(pool, 16)))


def swap_log(ordinal, pool, amount0, amount1, sqrt_price_x96, liquidity=10**22):
    nobody = "0x" + "0" * 64
    return evm.Log(
        ordinal, pool, (SWAP, nobody, nobody), _words(amount0, amount1, sqrt_price_x96, liquidity, 0)
    )
