"""ERC-20 transfers per token and hour, with old hours freed in two ways.

    shardstore run examples/hourly_tokens.py LOGS

`by_prefix` is how Substreams modules do it. It leaks an hour whenever the next one has no block.
`by_window` leaks nothing.
"""

from shardstore import Clock, Pipeline, Window, Writer, evm

pipeline = Pipeline()
HOUR = Window("TokenHourData", seconds=3600)


@pipeline.map
def transfers(events: list[evm.Log]) -> list[evm.Erc20Transfer]:
    return evm.erc20_transfers(events)


@pipeline.store("add", "bigint")
def by_prefix(clock: Clock, transfers: list[evm.Erc20Transfer], out: Writer[int]) -> None:
    hour = HOUR.id(clock)
    out.delete_prefix(0, f"TokenHourData:{hour - 1}:")
    for transfer in transfers:
        out.add_many(
            transfer.ordinal, [f"token:{transfer.token}", f"TokenHourData:{hour}:{transfer.token}"], 1
        )


@pipeline.store("add", "bigint", windows=[HOUR])
def by_window(clock: Clock, transfers: list[evm.Erc20Transfer], out: Writer[int]) -> None:
    for transfer in transfers:
        out.add_many(transfer.ordinal, [f"token:{transfer.token}", HOUR.key(clock, transfer.token)], 1)
