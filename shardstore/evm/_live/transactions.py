"""Transactions with their receipts, from memory, the cache or a node."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgpack

from shardstore import Clock
from shardstore.evm import _values
from shardstore.evm._live.cache import Cache
from shardstore.evm._live.json_bodies import Call
from shardstore.evm._live.node import Node
from shardstore.evm._live.refusals import Refused
from shardstore.evm._live.rpc import Need


class Transaction(NamedTuple):
    """`recipient` is `None` where a contract is created. `gas_price` is what was paid for a unit, in wei."""

    hash: str
    sender: str
    recipient: str | None
    value: int
    input: bytes
    gas_used: int
    gas_price: int


Wanted = tuple[Clock, str]
"""A block, and the hash of one of its transactions."""


def _key(wanted: Wanted) -> bytes:
    return f"t{wanted[0].id}{wanted[1]}".encode()


def _packed(one: Transaction) -> bytes:
    return bytes(msgpack.packb([one.sender, one.recipient, one.input, *map(hex, (one[3], *one[5:]))]))


def _unpacked(name: str, value: bytes) -> Transaction:
    sender, recipient, data, *numbers = msgpack.unpackb(value)
    amount, gas_used, gas_price = (int(text, 16) for text in numbers)
    return Transaction(name, sender, recipient, amount, data, gas_used, gas_price)


def _quantity(value: Any) -> int:
    return value if type(value) is int else int(value, 16)


def _transaction(wanted: Wanted, sent: Any, receipt: Any) -> Transaction | None:
    """`None` unless both are there, and the receipt is of this block: a rival may have used other gas."""
    clock, name = wanted
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        is_here = (
            _values.word(receipt["blockHash"]) == clock.id
            if clock.id
            else _quantity(receipt["blockNumber"]) == clock.number
        )
        if is_here and _values.word(sent["hash"]) == name == _values.word(receipt["transactionHash"]):
            return Transaction(
                name,
                _values.address(sent["from"]),
                _values.address(sent["to"]) if sent.get("to") else None,
                _quantity(sent.get("value") or 0),
                _values.data(sent.get("input")),
                _quantity(receipt["gasUsed"]),
                _quantity(receipt.get("effectiveGasPrice") or sent.get("gasPrice") or 0),
            )
    return None


def _by_hash(items: Any, field: str) -> dict[str, Any]:
    found = items if isinstance(items, list) else ()
    return {str(one.get(field)).lower(): one for one in found if isinstance(one, dict)}


class Transactions:
    """Those fetched ahead are held until `HELD_MAX` newer ones were given."""

    HELD_MAX = 50_000

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._held: dict[tuple[str | None, str], Transaction] = {}

    def hold(self, found: dict[Wanted, Transaction]) -> None:
        self._held |= {(clock.id, name): one for (clock, name), one in found.items()}
        if len(self._held) > 2 * self.HELD_MAX + len(found):
            self._held = dict(list(self._held.items())[-self.HELD_MAX - len(found) :])

    def held(self, wanted: Wanted) -> Transaction | None:
        return self._held.get((wanted[0].id, wanted[1]))

    async def fetch(self, node: Node, wanted: Sequence[Wanted]) -> dict[Wanted, Transaction | Refused]:
        kept = [one for one in wanted if one[0].id and one[0].number <= self._cache.final]
        values = await self._cache.get(list(map(_key, kept)))
        cached = {one: _unpacked(one[1], value) for one, value in zip(kept, values, strict=True) if value}
        asked = await _ask(node, [one for one in wanted if one not in cached])
        if self._cache.is_on:
            await self._cache.put(
                (one[0].number, _key(one), _packed(answer))
                for one, answer in asked.items()
                if one[0].id and isinstance(answer, Transaction)
            )
        return asked | cached


async def _ask(node: Node, wanted: Sequence[Wanted]) -> dict[Wanted, Transaction | Refused]:
    methods = "eth_getTransactionByHash", "eth_getTransactionReceipt"
    replies = await node.rpc.call_many([(method, [name]) for _, name in wanted for method in methods])
    pairs = dict(zip(wanted, zip(replies[::2], replies[1::2], strict=True), strict=True))
    found = {one: _transaction(one, *pair) for one, pair in pairs.items()}
    # geth forgets which block an old transaction is in, but still has the block.
    clocks = list(dict.fromkeys(clock for (clock, _), answer in found.items() if not answer))
    calls: list[Call] = []
    for clock in clocks:
        block = clock.id or hex(clock.number)
        calls += [(f"eth_getBlockBy{'Hash' if clock.id else 'Number'}", [block, True])]
        calls += [("eth_getBlockReceipts", [block])]
    replies = await node.rpc.call_many(calls, Need.OPTIONAL)
    blocks = {
        clock: (
            _by_hash(isinstance(block, dict) and block.get("transactions"), "hash"),
            _by_hash(receipts, "transactionHash"),
        )
        for clock, block, receipts in zip(clocks, replies[::2], replies[1::2], strict=True)
    }
    answers: dict[Wanted, Transaction | Refused] = {}
    for (clock, name), answer in found.items():
        if not answer:
            answer = _transaction((clock, name), *(part.get(name) for part in blocks[clock]))
        refusals = (reply for reply in pairs[clock, name] if isinstance(reply, Refused))
        answers[clock, name] = (
            answer or next(refusals, None) or Refused("the node does not have it in that block")
        )
    return answers
