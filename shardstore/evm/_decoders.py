"""Decoders of the commonest events. They slice words, which is many times faster than a general decoder.

A topic names an event's types, but not which of them are indexed, and any contract may emit any topic.
So each decoder checks the whole layout: the number of topics, the data's length, and each value's range.
A log that fails is left out and counted, and the run warns of it.
"""

from collections.abc import Iterable
from typing import NamedTuple

from shardstore.evm._abi.readers import DIRTY_ADDRESS
from shardstore.evm._log import Log
from shardstore.evm._malformed import TRANSFER, note_malformed, note_other_topics
from shardstore.evm._values import ADDRESS_PADDING

_V2_SWAP = "0xd78ad95fa46c994b6551d0da85fc275fe613ce37657fb8d5e3d130840159d822"
_V3_SWAP = "0xc42079f94a6350d7e6235f29174924f928cc2ac818eb64fed8004e115fbcca67"
_SIGNATURES = {
    TRANSFER: "Transfer(address,address,uint256)",
    _V2_SWAP: "Swap(address,uint256,uint256,uint256,uint256,address)",
    _V3_SWAP: "Swap(address,address,int256,int256,uint160,uint128,int24)",
}

_integer = int.from_bytes
# A named tuple's own constructor is Python code, and takes twice as long.
_new = tuple.__new__


class Erc20Transfer(NamedTuple):
    """A movement of `amount` base units of `token`. The zero address sends mints and receives burns."""

    ordinal: int
    token: str
    sender: str
    recipient: str
    amount: int


class UniswapV2Swap(NamedTuple):
    """A swap in a Uniswap V2 pair, or in a fork's. Amounts are base units that entered and left the pool."""

    ordinal: int
    pool: str
    sender: str
    recipient: str
    amount0_in: int
    amount1_in: int
    amount0_out: int
    amount1_out: int


class UniswapV3Swap(NamedTuple):
    """A swap in a Uniswap V3 pool. A positive amount entered the pool; the rest is the state afterwards."""

    ordinal: int
    pool: str
    sender: str
    recipient: str
    amount0: int
    amount1: int
    sqrt_price_x96: int
    liquidity: int
    tick: int


def _note(log: Log, size: int) -> bool:
    log = Log(*log)
    signature = _SIGNATURES[log.topics[0]]
    if len(log.topics) != 3:
        return note_other_topics(signature, log, 3)
    problem = DIRTY_ADDRESS if len(log.data) == size else f"has {len(log.data)} bytes of data, not {size}"
    return note_malformed(signature, log, problem)


def _between_two_parties(logs: Iterable[Log], topic: str, words: int) -> list[tuple[Log, str, str]]:
    """Each log with two indexed addresses and `words` words of data, with those addresses."""
    size = 32 * words
    return [
        (log, "0x" + topics[1][26:], "0x" + topics[2][26:])
        for log in logs
        if (topics := log[2])
        and topics[0] == topic
        and (
            (
                len(topics) == 3
                and len(log[3]) == size
                and topics[1].startswith(ADDRESS_PADDING)
                and topics[2].startswith(ADDRESS_PADDING)
            )
            or _note(log, size)
        )
    ]


def erc20_transfers(logs: Iterable[Log]) -> list[Erc20Transfer]:
    """The ERC-20 `Transfer` events among `logs`, in order.

    ERC-721 transfers share the topic but carry a token id where the amount would be. They are left out,
    and draw no warning.
    """
    return [
        _new(Erc20Transfer, (log[0], log[1], sender, recipient, _integer(log[3])))
        for log, sender, recipient in _between_two_parties(logs, TRANSFER, 1)
    ]


def uniswap_v2_swaps(logs: Iterable[Log]) -> list[UniswapV2Swap]:
    """The Uniswap V2 `Swap` events among `logs`, in order, from whichever contract emitted them."""
    swaps = []
    for log, sender, recipient in _between_two_parties(logs, _V2_SWAP, 4):
        data = log[3]
        amounts = _integer(data[:32]), _integer(data[32:64]), _integer(data[64:96]), _integer(data[96:])
        swaps.append(_new(UniswapV2Swap, (log[0], log[1], sender, recipient, *amounts)))
    return swaps


def uniswap_v3_swaps(logs: Iterable[Log]) -> list[UniswapV3Swap]:
    """The Uniswap V3 `Swap` events among `logs`, in order, from whichever contract emitted them."""
    swaps = []
    for log, sender, recipient in _between_two_parties(logs, _V3_SWAP, 5):
        data = log[3]
        price, liquidity = _integer(data[64:96]), _integer(data[96:128])
        tick = _integer(data[128:], signed=True)
        if price >> 160 or liquidity >> 128 or not -(2**23) <= tick < 2**23:
            note_malformed(_SIGNATURES[_V3_SWAP], Log(*log), "has a value that does not fit its type")
            continue
        amount0, amount1 = _integer(data[:32], signed=True), _integer(data[32:64], signed=True)
        fields = (log[0], log[1], sender, recipient, amount0, amount1, price, liquidity, tick)
        swaps.append(_new(UniswapV3Swap, fields))
    return swaps
