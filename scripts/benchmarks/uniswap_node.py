"""A mock node with a generated Uniswap V3: `python -m benchmarks.uniswap_node BLOCKS [SWAPS]`.

Block 1 creates the pools, each of a token and a dollar token. Each later block has a mint and nine swaps,
or as many as `SWAPS` says.
"""

import json
import random
import sys
from typing import Any

from benchmarks.json_rpc import JsonRpcServer, word
from shardstore import evm

FACTORY, DOLLAR = "0x" + "fa" * 20, "0x" + "d0" * 20
POOLS = 200
SWAPS_IN_BLOCK = 9

_LATER_BLOCKS = 10_000  # so that all the others are final
_CREATED, _INITIALIZE, _MINT, _SWAP = (
    evm.Event(f"{name}({', '.join(f'{kind} a{at}' for at, kind in enumerate(kinds.split()))})").topic
    for name, kinds in [
        ("PoolCreated", "address address uint24 int24 address"),
        ("Initialize", "uint160 int24"),
        ("Mint", "address address int24 int24 uint128 uint256 uint256"),
        ("Swap", "address address int256 int256 uint160 uint128 int24"),
    ]
)
_DECIMALS = "0x313ce567"

_Log = tuple[int, str | None, list[int], list[int]]  # its contract, first topic, other topics and data


def _words(values: list[int]) -> list[str]:
    return [word(value % 2**256) for value in values]


class UniswapNode(JsonRpcServer):
    def __init__(self, blocks: int, swaps: int = SWAPS_IN_BLOCK) -> None:
        chance, pools = random.Random(0), range(2**150, 2**150 + POOLS)
        self._head = blocks + _LATER_BLOCKS
        self._logs: list[list[tuple[str, str | None, str]]] = [[]]
        first: list[_Log] = []
        for pool in pools:
            first.append((int(FACTORY, 16), _CREATED, [pool + POOLS, int(DOLLAR, 16), 3000], [60, pool]))
            first.append((pool, _INITIALIZE, [], [2**96, 0]))
        self._mine(first)
        weights = [1 / rank for rank in range(1, POOLS + 1)]
        for _ in range(blocks - 1):
            minted, *swapped = chance.choices(pools, weights, k=1 + swaps)
            user, edge = chance.getrandbits(160), 60 * chance.randint(1, 100)
            logs: list[_Log] = [(minted, _MINT, [user, -edge, edge], [user, *[10**24] * 3])]
            for pool in swapped:
                amount, price = chance.randint(-(10**21), 10**21), 2**96 + chance.getrandbits(88)
                logs.append(
                    (pool, _SWAP, [user, user], [amount, -amount, price, 10**24, chance.randrange(78)])
                )
            self._mine(logs)

    def _mine(self, logs: list[_Log]) -> None:
        number, rendered = len(self._logs), []
        for at, (contract, topic, indexed, data) in enumerate(logs):
            log = {
                "address": f"0x{contract:040x}",
                "topics": [topic, *_words(indexed)],
                "data": "0x" + "".join(one[2:] for one in _words(data)),
                "blockNumber": hex(number),
                "blockHash": word(number + 1),
                "blockTimestamp": _time(number),
                "logIndex": hex(at),
                "transactionIndex": hex(at),
                "transactionHash": word(number << 32 | at),
                "removed": False,
            }
            rendered.append((f"0x{contract:040x}", topic, json.dumps(log)))
        self._logs.append(rendered)

    def answer(self, method: str, params: list[Any]) -> str:
        if method == "eth_chainId":
            return '"result":"0x1"'
        if method == "eth_getBlockByNumber":
            number = int(params[0], 16) if params[0].startswith("0x") else self._head
            header = {"hash": word(number + 1), "parentHash": word(number), "timestamp": _time(number)}
            return '"result":' + json.dumps({"number": hex(number), **header})
        if method == "eth_call":
            is_decimals = params[0].get("data", params[0].get("input")) == _DECIMALS
            return f'"result":"{word(18) if is_decimals else "0x" + b"TOKEN".ljust(32, bytes(1)).hex()}"'
        if method != "eth_getLogs":
            return '"error":{"code":-32601,"message":"method not found"}'
        (wanted,) = params
        addresses, (topics,) = set(wanted.get("address", ())), wanted["topics"]
        logs = [
            text
            for block in self._logs[int(wanted["fromBlock"], 16) : int(wanted["toBlock"], 16) + 1]
            for contract, topic, text in block
            if topic in topics and (not addresses or contract in addresses)
        ]
        return f'"result":[{",".join(logs)}]'


def _time(number: int) -> str:
    return hex(1_700_000_000 + 12 * number)


if __name__ == "__main__":
    UniswapNode(*map(int, sys.argv[1:])).serve()
