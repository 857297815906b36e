"""Decoders of the commonest events. They slice words, which is many times faster than a general decoder.

A topic names an event's types, but not which of them are indexed, and any contract may emit any topic.
So each decoder checks the whole layout: the number of topics, the data's length, and each value's range.
"""

from collections.abc import Iterable
from typing import NamedTuple

from shardstore.evm._log import Log

_TRANSFER = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
_V2_SWAP = "0xd78ad95fa46c994b6551d0da85fc275fe613ce37657fb8d5e3d130840159d822"
_V3_SWAP = "0xc42079f94a6350d7e6235f29174924f928cc2ac818eb64fed8004e115fbcca67"
_ADDRESS_PADDING = "0x" + "00" * 12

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


def _between_two_parties(
    logs: Iterable[Log], topic: str, words: int
) -> list[tuple[int, str, str, str, bytes]]:
    """Ordinal, contract, both parties and data of each log with two indexed addresses and `words` words."""
    size = 32 * words
    return [
        (log[0], log[1], "0x" + topics[1][26:], "0x" + topics[2][26:], log[3])
        for log in logs
        if len(topics := log[2]) == 3
        and topics[0] == topic
        and len(log[3]) == size
        and topics[1].startswith(_ADDRESS_PADDING)
        and topics[2].startswith(_ADDRESS_PADDING)
    ]


def erc20_transfers(logs: Iterable[Log]) -> list[Erc20Transfer]:
    """The ERC-20 `Transfer` events among `logs`, in order.

    ERC-721 transfers share the topic but carry a token id where the amount would be. They are left out.
    """
    return [
        _new(Erc20Transfer, (ordinal, token, sender, recipient, _integer(data)))
        for ordinal, token, sender, recipient, data in _between_two_parties(logs, _TRANSFER, 1)
    ]


def uniswap_v2_swaps(logs: Iterable[Log]) -> list[UniswapV2Swap]:
    """The Uniswap V2 `Swap` events among `logs`, in order, from whichever contract emitted them."""
    swaps = []
    for ordinal, pool, sender, recipient, data in _between_two_parties(logs, _V2_SWAP, 4):
        amounts = _integer(data[:32]), _integer(data[32:64]), _integer(data[64:96]), _integer(data[96:])
        swaps.append(_new(UniswapV2Swap, (ordinal, pool, sender, recipient, *amounts)))
    return swaps


def uniswap_v3_swaps(logs: Iterable[Log]) -> list[UniswapV3Swap]:
    """The Uniswap V3 `Swap` events among `logs`, in order, from whichever contract emitted them."""
    swaps = []
    for ordinal, pool, sender, recipient, data in _between_two_parties(logs, _V3_SWAP, 5):
        price, liquidity = _integer(data[64:96]), _integer(data[96:128])
        tick = _integer(data[128:], signed=True)
        if price >> 160 or liquidity >> 128 or not -(2**23) <= tick < 2**23:
            continue
        amount0, amount1 = _integer(data[:32], signed=True), _integer(data[32:64], signed=True)
        fields = (ordinal, pool, sender, recipient, amount0, amount1, price, liquidity, tick)
        swaps.append(_new(UniswapV3Swap, fields))
    return swaps
