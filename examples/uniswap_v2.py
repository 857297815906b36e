"""Every Uniswap V2 pair on Ethereum, with its volume in base units: in all, and for each hour."""

from typing import NamedTuple

from shardstore import Clock, Pipeline, Window, Writer, evm

CREATED = evm.Event("PairCreated(address indexed token0, address indexed token1, address pair, uint)")
SWAP = evm.Event("Swap(address indexed, uint in0, uint in1, uint out0, uint out1, address indexed)")
PAIRS = evm.Factory("0x5c69bee701ef814a2b6a3edd4b1652cb9cc5aa6f", CREATED, "pair")
HOUR = Window("hour", seconds=3600)

pipeline = Pipeline(source=evm.Source([evm.Filter(PAIRS, [SWAP])], first_block=10_000_835))


class Pair(NamedTuple):
    token0: str
    token1: str


@pipeline.store("set", Pair)
def pairs(events: list[evm.Log], out: Writer[Pair]) -> None:
    for ordinal, _, created in CREATED.decode(events):
        out.set(ordinal, f"pair:{created['pair']}", Pair(created["token0"], created["token1"]))


@pipeline.store("add", "bigint", windows=[HOUR], keep_closed=True)
def volumes(clock: Clock, events: list[evm.Log], out: Writer[int]) -> None:
    for ordinal, pair, swap in SWAP.decode(events):
        for side in "01":
            keys = [f"pair:{pair}:{side}", HOUR.key(clock, pair, side)]
            out.add_many(ordinal, keys, swap[f"in{side}"] + swap[f"out{side}"])


VOLUMES = {"volume0": ("volumes", "0"), "volume1": ("volumes", "1")}
pipeline.entity("pair", "pair:{address}", fields=["pairs"], columns=VOLUMES)
pipeline.entity("pair_hour", "hour:{hour:int}:{pair}", columns=VOLUMES)
