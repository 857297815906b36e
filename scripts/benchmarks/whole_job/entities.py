"""The job as a pipeline with entities."""

from typing import NamedTuple

from benchmarks.whole_job import store_tables
from shardstore import Clock, Int64, Pipeline, Writer, evm


class Transfer(NamedTuple):
    token: str
    sender: str
    recipient: str
    amount: int
    time: Int64


pipeline = Pipeline()
pipeline.map(store_tables.decoded)
pipeline.store("add", "bigint")(store_tables.balances)


@pipeline.store("set", Transfer)
def transfers(clock: Clock, decoded: list[evm.Erc20Transfer], out: Writer[Transfer]) -> None:
    number, time = clock.number, clock.timestamp or 0
    for ordinal, token, sender, recipient, amount in decoded:
        out.set(ordinal, f"{number}:{ordinal}", Transfer(token, sender, recipient, amount, time))


pipeline.entity("balance", "{token}:{holder}", columns={"amount": "balances"})
pipeline.entity("transfer", "{block:int}:{ordinal:int}", fields=["transfers"])
