"""The job as a pipeline whose stores a sink mirrors. The release runs this file too."""

from typing import Any

from shardstore import Clock, Pipeline, Writer, evm

pipeline = Pipeline()


@pipeline.map
def decoded(events: list[evm.Log]) -> list[evm.Erc20Transfer]:
    return evm.erc20_transfers(events)


@pipeline.store("add", "bigint")
def balances(decoded: list[evm.Erc20Transfer], out: Writer[int]) -> None:
    for ordinal, token, sender, recipient, amount in decoded:
        out.add(ordinal, f"{token}:{sender}", -amount)
        out.add(ordinal, f"{token}:{recipient}", amount)


@pipeline.store("set", "record")
def transfers(clock: Clock, decoded: list[evm.Erc20Transfer], out: Writer[dict[str, Any]]) -> None:
    number, time = clock.number, clock.timestamp
    for ordinal, token, sender, recipient, amount in decoded:
        row = {"token": token, "sender": sender, "recipient": recipient, "amount": amount, "time": time}
        out.set(ordinal, f"{number}:{ordinal}", row)
