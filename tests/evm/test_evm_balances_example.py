"""The balances example follows WETH, which logs no transfer when it wraps or unwraps."""

from evm_exports import word

import shardstore
from shardstore import Clock, evm
from shardstore._pipeline.loading import load_pipeline
from support.paths import EXAMPLES

WETH = "0xc02aaa39b223fe8d0a0e5c4f27ead9083c756cc2"
ZERO, ALICE, BOB, VAULT = (f"0x{number:040x}" for number in range(4))


def emitted(ordinal, contract, name, parties, amount):
    topic = evm.Event(f"{name}({'address indexed, ' * len(parties)}uint256)").topic
    return evm.Log(ordinal, contract, (topic, *(word(int(one, 16)) for one in parties)), amount.to_bytes(32))


async def test_wrapping_mints_and_unwrapping_burns_but_a_vaults_deposit_does_neither():
    pipeline = load_pipeline(str(EXAMPLES / "erc20_balances.py"))
    logs = [
        emitted(1, WETH, "Deposit", [ALICE], 100),
        emitted(2, WETH, "Transfer", [ALICE, BOB], 30),
        emitted(3, WETH, "Withdrawal", [BOB], 10),
        emitted(4, VAULT, "Deposit", [ALICE], 5),
    ]
    async with shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, [(Clock(1), logs)])
        found = dict([item async for item in db["balances"].scan()])
    assert found == {f"{WETH}:{ALICE}": 70, f"{WETH}:{BOB}": 20, f"{WETH}:{ZERO}": -90}
