"""Sources and decoders for Ethereum and other EVM chains."""

from shardstore.evm._decoders import (
    Erc20Transfer,
    UniswapV2Swap,
    UniswapV3Swap,
    erc20_transfers,
    uniswap_v2_swaps,
    uniswap_v3_swaps,
)
from shardstore.evm._log import Log
from shardstore.evm._read_logs import read_logs

__all__ = [
    "Erc20Transfer",
    "Log",
    "UniswapV2Swap",
    "UniswapV3Swap",
    "erc20_transfers",
    "read_logs",
    "uniswap_v2_swaps",
    "uniswap_v3_swaps",
]
