"""The events of the factory and its pools, and what each does to a pool."""

from typing import NamedTuple

from shardstore import evm

POOL_CREATED = evm.Event(
    "PoolCreated(address indexed token0, address indexed token1, uint24 indexed fee, int24 tickSpacing,"
    " address pool)"
)
INITIALIZE = evm.Event("Initialize(uint160 sqrtPriceX96, int24 tick)")
SWAP = evm.Event(
    "Swap(address indexed sender, address indexed recipient, int256 amount0, int256 amount1,"
    " uint160 sqrtPriceX96, uint128 liquidity, int24 tick)"
)
MINT = evm.Event(
    "Mint(address sender, address indexed owner, int24 indexed tickLower, int24 indexed tickUpper,"
    " uint128 amount, uint256 amount0, uint256 amount1)"
)
BURN = evm.Event(
    "Burn(address indexed owner, int24 indexed tickLower, int24 indexed tickUpper, uint128 amount,"
    " uint256 amount0, uint256 amount1)"
)
COLLECT = evm.Event(
    "Collect(address indexed owner, address recipient, int24 indexed tickLower, int24 indexed tickUpper,"
    " uint128 amount0, uint128 amount1)"
)
COLLECT_PROTOCOL = evm.Event(
    "CollectProtocol(address indexed sender, address indexed recipient, uint128 amount0, uint128 amount1)"
)
FLASH = evm.Event(
    "Flash(address indexed sender, address indexed recipient, uint256 amount0, uint256 amount1,"
    " uint256 paid0, uint256 paid1)"
)
POOL_EVENTS = [INITIALIZE, SWAP, MINT, BURN, COLLECT, COLLECT_PROTOCOL, FLASH]


class Flow(NamedTuple):
    """Tokens that entered a pool, in base units. What left it is negative."""

    ordinal: int
    pool: str
    amount0: int
    amount1: int


class PoolLogs:
    """A block's logs, decoded once for all handlers."""

    def __init__(self, logs: list[evm.Log]) -> None:
        self.swaps, self.mints, self.burns = SWAP.decode(logs), MINT.decode(logs), BURN.decode(logs)
        self.price_changes = sorted(INITIALIZE.decode(logs) + self.swaps)
        # A burn moves no tokens. They stay in the pool until their owner collects them.
        self.flows = sorted(
            flows(self.swaps + self.mints, "amount", 1)
            + flows(COLLECT.decode(logs) + COLLECT_PROTOCOL.decode(logs), "amount", -1)
            + flows(FLASH.decode(logs), "paid", 1)
        )

    def liquidity_changes(self) -> list[tuple[evm.DecodedLog, int]]:
        """Each mint and burn, with the liquidity that it added."""
        minted = [(mint, mint.args["amount"]) for mint in self.mints]
        return minted + [(burn, -burn.args["amount"]) for burn in self.burns]


def flows(events: list[evm.DecodedLog], field: str, sign: int) -> list[Flow]:
    return [
        Flow(event.ordinal, event.address, sign * event.args[f"{field}0"], sign * event.args[f"{field}1"])
        for event in events
    ]
