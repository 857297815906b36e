"""ERC-20 balances, by token and holder.

    shardstore run examples/erc20_balances.py logs.parquet --state state --sink sqlite:///balances.db
    sqlite3 balances.db "SELECT address, balance_exact FROM holder WHERE token = '0x...'
                         ORDER BY balance DESC LIMIT 10"

That query gives a token's top holders. In PostgreSQL, `balance` itself is exact.

A key is `token:holder`, and its value is in base units. It is the holder's balance if the logs go back to
the token's creation, and otherwise the change over them. The zero address holds minus the minted supply.

It is wrong for tokens whose balances change without a `Transfer`: rebasing tokens such as stETH, AMPL and
Aave's aTokens, tokens that take or share out a fee without logging it, tokens that mint without one, and
copies of WETH that are not in `WRAPPERS`. For those, only the contract's `balanceOf` is right.
"""

from shardstore import Pipeline, Writer, evm

# These log wrapping and unwrapping in place of a mint and a burn. Vaults use the same two events for other
# things, so they count only here.
WRAPPERS = {
    "0xc02aaa39b223fe8d0a0e5c4f27ead9083c756cc2",  # WETH on Ethereum
    "0x4200000000000000000000000000000000000006",  # WETH on OP Mainnet and Base
    "0xbb4cdb9cbd36b01bd1cbaebf2de08d9173bc095c",  # WBNB
    "0x0d500b1d8e8ef31e21c99d1db9a6444d3adf1270",  # WPOL
}
SIGNS = {
    "0xe1fffcc4923d04b559f4d29a8bfc6cda04eb5b0d3c460751c2402c5c5cc9109c": 1,  # Deposit(address,uint256)
    "0x7fcf532c15f0a6db0bd6d0e038bea71d30d808c7d98cb3bf7268a95bf5081b65": -1,  # Withdrawal(address,uint256)
}
ZERO = "0x" + "00" * 20

pipeline = Pipeline()
pipeline.entity("holder", "{token}:{address}", columns={"balance": "balances"})


@pipeline.store("add", "bigint")
def balances(events: list[evm.Log], out: Writer[int]) -> None:
    add = out.add
    for ordinal, token, sender, recipient, amount in evm.erc20_transfers(events):
        add(ordinal, f"{token}:{sender}", -amount)
        add(ordinal, f"{token}:{recipient}", amount)
    for log in events:
        if log.address in WRAPPERS and len(log.topics) == 2 and log.topics[0] in SIGNS:
            minted = SIGNS[log.topics[0]] * int.from_bytes(log.data)
            add(log.ordinal, f"{log.address}:{ZERO}", -minted)
            add(log.ordinal, f"{log.address}:0x{log.topics[1][26:]}", minted)
