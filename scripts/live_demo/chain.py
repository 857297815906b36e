"""A generated exchange on a chain of one block a second, whose last blocks are now and then replaced."""

import random
from typing import Any, NamedTuple

from live_demo.indexer import LISTED, SWAP

_OPENING_PRICES = {"ETH": 3100.0, "BTC": 64000.0, "SOL": 148.0, "LINK": 14.2, "UNI": 7.8, "AAVE": 96.0}
_TRADERS = 2000


class Block(NamedTuple):
    header: dict[str, Any]
    logs: list[dict[str, Any]]
    prices: dict[str, float]


class Chain:
    def __init__(self, length: int, now: int) -> None:
        self.blocks: list[Block] = []
        self._rng = random.Random(7)
        self._started = now - length
        self._markets = {symbol: f"0x{self._rng.getrandbits(160):040x}" for symbol in _OPENING_PRICES}
        self._traders = [self._rng.getrandbits(160) for _ in range(_TRADERS)]
        self._next_reorg = length + 3
        while len(self.blocks) <= length:
            self.blocks.append(self._block_after(self.blocks))

    def advance(self) -> None:
        """Readers on other threads see the old list of blocks or the new one."""
        blocks, length = self.blocks[:], len(self.blocks) + 1
        if length > self._next_reorg:
            del blocks[-self._rng.randint(1, 3) :]
            self._next_reorg = length + self._rng.randint(6, 14)
        while len(blocks) < length:
            blocks.append(self._block_after(blocks))
        self.blocks = blocks

    def _block_after(self, blocks: list[Block]) -> Block:
        number, prices = len(blocks), dict(blocks[-1].prices if blocks else _OPENING_PRICES)
        events = [] if number == 0 else self._listings() if number == 1 else self._swaps(prices)
        own = {"blockNumber": hex(number), "blockHash": self._hash(), "transactionHash": self._hash()}
        header = {
            "number": hex(number),
            "hash": own["blockHash"],
            "parentHash": blocks[-1].header["hash"] if blocks else _word(0),
            "timestamp": hex(self._started + number),
            "logsBloom": "0x" + ("ff" if events else "00") * 256,  # a bloom may match more than it must
            "transactions": [own["transactionHash"]] if events else [],
        }
        logs = [
            {**own, **event, "transactionIndex": "0x0", "logIndex": hex(at)}
            for at, event in enumerate(events)
        ]
        return Block(header, logs, prices)

    def _listings(self) -> list[dict[str, Any]]:
        return [
            {
                "address": address,
                "topics": [LISTED.topic],
                "data": "0x" + symbol.encode().hex().ljust(64, "0"),
            }
            for symbol, address in self._markets.items()
        ]

    def _swaps(self, prices: dict[str, float]) -> list[dict[str, Any]]:
        rng, swaps = self._rng, []
        for symbol in rng.choices(list(prices), [8, 5, 3, 2, 1, 1], k=rng.randint(2, 9)):
            move = rng.gauss(0, 0.0006)
            prices[symbol] *= 1 + move
            amount = int(move * rng.lognormvariate(14, 1) / prices[symbol] * 1e18)
            topics = [SWAP.topic, _word(self._traders[int(_TRADERS * rng.random() ** 5)])]
            data = _word(amount) + _word(int(prices[symbol] * 100))[2:]
            swaps.append({"address": self._markets[symbol], "topics": topics, "data": data})
        return swaps

    def _hash(self) -> str:
        return _word(self._rng.getrandbits(256))


def _word(number: int) -> str:
    return f"0x{number % 2**256:064x}"
