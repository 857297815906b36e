"""A mock JSON-RPC node with a generated chain: `python -m benchmarks.rpc_node CHILDREN EVENTS`.

A factory first creates the children. Each later block has 80 events of random children, and 20 equal events
of contracts that are not children. Like geth, the node takes at most 1,000 addresses in a query.
"""

import json
import random
import sys
from typing import Any

from benchmarks.json_rpc import JsonRpcServer, word
from shardstore import evm

FACTORY = "0x" + "fa" * 20
CREATED = evm.Event("Created(address child)")
SYNC = evm.Event("Sync(uint112 reserve0, uint112 reserve1)")
EVENTS_IN_BLOCK = 80
STRANGERS_IN_BLOCK = 20
CREATIONS_IN_BLOCK = 100
ADDRESSES_MAX = 1000


def last_block(children: int, events: int) -> int:
    return children // CREATIONS_IN_BLOCK + events // EVENTS_IN_BLOCK


class GeneratedNode(JsonRpcServer):
    def __init__(self, children: int, events: int) -> None:
        chance, first = random.Random(0), 2**150
        self._blocks: list[list[tuple[str, str | None, str]]] = [[]]
        for start in range(first, first + children, CREATIONS_IN_BLOCK):
            made = range(start, start + CREATIONS_IN_BLOCK)
            self._mine([(FACTORY, CREATED.topic, word(child)) for child in made])
        for _ in range(events // EVENTS_IN_BLOCK):
            contracts = [first + chance.randrange(children) for _ in range(EVENTS_IN_BLOCK)]
            contracts += [chance.getrandbits(140) for _ in range(STRANGERS_IN_BLOCK)]
            self._mine([(f"0x{one:040x}", SYNC.topic, f"0x{7:0128x}") for one in contracts])

    def _mine(self, logs: list[tuple[str, str | None, str]]) -> None:
        number = len(self._blocks)
        block = {
            "blockNumber": hex(number),
            "blockHash": word(number + 1),
            "blockTimestamp": self._time(number),
        }
        rendered = []
        for at, (contract, topic, data) in enumerate(logs):
            place = {
                "logIndex": hex(at),
                "transactionIndex": hex(at),
                "transactionHash": word(number << 32 | at),
            }
            log = {"address": contract, "topics": [topic], "data": data, **block, **place, "removed": False}
            rendered.append((contract, topic, json.dumps(log)))
        self._blocks.append(rendered)

    def _time(self, number: int) -> str:
        return hex(1_700_000_000 + 12 * number)

    def answer(self, method: str, params: list[Any]) -> str:
        if method == "eth_getBlockByNumber":
            number = len(self._blocks) - 1 if params[0] == "latest" else int(params[0], 16)
            header = {"hash": word(number + 1), "parentHash": word(number), "timestamp": self._time(number)}
            return '"result":' + json.dumps({"number": hex(number), **header})
        (wanted,) = params
        addresses, (topics,) = set(wanted.get("address", ())), wanted["topics"]
        if len(addresses) > ADDRESSES_MAX:
            return '"error":{"code":-32000,"message":"exceed max addresses"}'
        if "blockHash" in wanted:
            first = last = int(wanted["blockHash"], 16) - 1
        else:
            first, last = int(wanted["fromBlock"], 16), int(wanted["toBlock"], 16)
        logs = [
            text
            for block in self._blocks[first : last + 1]
            for contract, topic, text in block
            if topic in topics and (not addresses or contract in addresses)
        ]
        return f'"result":[{",".join(logs)}]'


if __name__ == "__main__":
    GeneratedNode(*map(int, sys.argv[1:])).serve()
