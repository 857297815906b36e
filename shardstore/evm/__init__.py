"""Sources and decoders for Ethereum and other EVM chains."""

from shardstore.evm._call_error import CallError
from shardstore.evm._decoders import (
    Erc20Transfer,
    UniswapV2Swap,
    UniswapV3Swap,
    erc20_transfers,
    uniswap_v2_swaps,
    uniswap_v3_swaps,
)
from shardstore.evm._event import DecodedLog, Event
from shardstore.evm._filter import Factory, Filter
from shardstore.evm._follow import follow
from shardstore.evm._handler_chain import Chain
from shardstore.evm._log import Log
from shardstore.evm._read_logs import read_logs
from shardstore.evm._source import Source

__all__ = [
    "CallError",
    "Chain",
    "DecodedLog",
    "Erc20Transfer",
    "Event",
    "Factory",
    "Filter",
    "Log",
    "Source",
    "UniswapV2Swap",
    "UniswapV3Swap",
    "erc20_transfers",
    "follow",
    "read_logs",
    "uniswap_v2_swaps",
    "uniswap_v3_swaps",
]
