"""ERC-20 balances, by token and holder.

    shardstore run examples/erc20_balances.py logs.parquet --state state --sink sqlite:///balances.db

A key is `token:holder`, and its value is in base units. It is the holder's balance if the logs go back to
the token's creation, and otherwise the change over them. The zero address holds minus the minted supply.
"""

from shardstore import Pipeline, Writer, evm

pipeline = Pipeline()


@pipeline.store("add", "bigint")
def balances(events: list[evm.Log], out: Writer[int]) -> None:
    add = out.add
    for ordinal, token, sender, recipient, amount in evm.erc20_transfers(events):
        add(ordinal, f"{token}:{sender}", -amount)
        add(ordinal, f"{token}:{recipient}", amount)
