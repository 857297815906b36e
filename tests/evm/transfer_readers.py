"""Three handlers that decode the same logs. Workers can run the first two."""

from shardstore import Pipeline, evm

TRANSFER = evm.Event("Transfer(address indexed from, address indexed to, uint256 value)")

pipeline = Pipeline()


@pipeline.map
def decoded(events):
    return TRANSFER.decode(events)


@pipeline.store("add", "bigint")
def transfers(events, out):
    out.add(0, "count", len(evm.erc20_transfers(events)))


@pipeline.store("set", "string")
async def origins(events, decoded, out):
    assert decoded == TRANSFER.decode(events)
    for one in decoded:
        out.set(one.ordinal, "last", one.log.transaction_hash)
