"""Generated ERC-20 transfers: 20 tokens and 20,000 holders, each drawn with weight 1/rank."""

import random
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

TRANSFER = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
_TOKENS, _HOLDERS = 20, 20_000
_WIDE_SHARE = 0.31  # of real amounts are 2^64 or more


class Transfer(NamedTuple):
    token: str
    sender: str
    recipient: str
    amount: int

    @property
    def topics(self) -> tuple[str, str, str]:
        return TRANSFER, f"0x{self.sender[2:]:0>64}", f"0x{self.recipient[2:]:0>64}"


def generated_transfers(count: int) -> list[Transfer]:
    chance = random.Random(0)
    tokens, holders = ([f"0x{chance.getrandbits(160):040x}" for _ in range(n)] for n in (_TOKENS, _HOLDERS))
    columns = [
        chance.choices(names, [1 / rank for rank in range(1, len(names) + 1)], k=count)
        for names in (tokens, holders, holders)
    ]
    amounts = [chance.getrandbits(80 if chance.random() < _WIDE_SHARE else 60) for _ in range(count)]
    return list(map(Transfer, *columns, amounts))


def balances_after(transfers: Iterable[Transfer]) -> dict[tuple[str, str], int]:
    """By token and holder."""
    balances: Counter[tuple[str, str]] = Counter()
    for token, sender, recipient, amount in transfers:
        balances[token, sender] -= amount
        balances[token, recipient] += amount
    return dict(balances)
