"""A pipeline that takes `chain` in every place that it can, in a module that workers can import."""

import os

from shardstore import Pipeline, evm

VALUE = "value() returns (uint256)"
PAIR = evm.Event("Pair(uint256 first, uint256 second)")

pipeline = Pipeline()


@pipeline.map
def contracts(events):
    return os.getpid(), [log.address for log in events]


@pipeline.map
async def answers(contracts, events, chain):
    PAIR.decode(events)
    return os.getpid(), [(contract, await chain.call(contract, VALUE)) for contract in contracts[1]]


@pipeline.store("add", "bigint")
def values(clock, answers, out):
    for contract, value in answers[1]:
        out.add(0, f"{clock.number}:{contract}", value)


@pipeline.store("add", "int64")
def counts(contracts, out):
    out.add(0, "logs", len(contracts[1]))


@pipeline.store("add", "bigint")
async def paid(events, chain, out):
    for log in events:
        out.add(log.ordinal, "total", (await chain.transaction(log)).value)


@pipeline.store("set", "int64")
def processes(contracts, answers, out):
    out.set_many(0, [f"contracts:{contracts[0]}", f"answers:{answers[0]}"], 1)
