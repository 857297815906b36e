"""The job's chain, and a mock node for it: `python -m benchmarks.whole_job.chain dense|sparse LOGS`.

Replies have the fields that geth gives, and true blooms.
"""

import hashlib
import json
import sys
from functools import cache
from typing import Any

from eth_hash.auto import keccak

from benchmarks.json_rpc import JsonRpcServer, word
from benchmarks.transfers import Transfer, generated_transfers

FIRST_BLOCK = 19_000_000
# The job is a backfill, so the head is further on than any check of recent blocks reaches.
_LATER_BLOCKS = 10_000
# A header's fields that an indexer has no use for.
_HASHES = "mixHash parentBeaconBlockRoot receiptsRoot sha3Uncles stateRoot transactionsRoot withdrawalsRoot"
_NUMBERS = "baseFeePerGas blobGasUsed difficulty excessBlobGas gasLimit gasUsed size"


class Chain:
    """Dense: 100 logs a block, which tell its time. Sparse: one in every fifth block, which does not."""

    def __init__(self, kind: str, logs: int) -> None:
        self.is_dense = kind == "dense"
        size, step = (100, 1) if self.is_dense else (1, 5)
        transfers = generated_transfers(logs)
        self.blocks: dict[int, list[Transfer]] = {
            FIRST_BLOCK + step * at: transfers[start : start + size]
            for at, start in enumerate(range(0, logs, size))
        }
        self.last_block = max(self.blocks)


def time_of(number: int) -> int:
    return 1_477_000_000 + 12 * number


def _hash(*parts: object) -> str:
    return "0x" + hashlib.sha256(repr(parts).encode()).hexdigest()


def _block_hash(number: int) -> str:
    """It ends in the number, by which the node finds the block again."""
    return f"{_hash(number)[:-8]}{number % 2**32:08x}"


@cache
def _bloom_bits(value: str) -> int:
    digest = keccak(bytes.fromhex(value[2:]))
    return sum({1 << int.from_bytes(digest[at : at + 2]) % 2048 for at in (0, 2, 4)})


class TransferNode(JsonRpcServer):
    """It keeps what it has rendered, to leave the cores to the indexer."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._logs = {number: self._rendered_logs(number) for number in chain.blocks}
        self._header = cache(self._rendered_header)

    def answer(self, method: str, params: list[Any]) -> str:
        if method == "eth_chainId":
            return '"result":"0x1"'
        if method == "eth_getBlockByNumber":
            is_number = params[0].startswith("0x")
            return self._header(int(params[0], 16) if is_number else self._chain.last_block + _LATER_BLOCKS)
        if method != "eth_getLogs":
            return '"error":{"code":-32601,"message":"method not found"}'
        (wanted,) = params
        if "blockHash" in wanted:
            first = last = int(wanted["blockHash"][-8:], 16)
        else:
            first, last = int(wanted["fromBlock"], 16), int(wanted["toBlock"], 16)
        return f'"result":[{",".join(filter(None, map(self._logs.get, range(first, last + 1))))}]'

    def _rendered_logs(self, number: int) -> str:
        block = {"blockNumber": hex(number), "blockHash": _block_hash(number)}
        if self._chain.is_dense:
            block["blockTimestamp"] = hex(time_of(number))
        logs = [
            {
                "address": one.token,
                "topics": one.topics,
                "data": word(one.amount),
                **block,
                "transactionHash": _hash(number, at),
                "transactionIndex": hex(at),
                "logIndex": hex(at),
                "removed": False,
            }
            for at, one in enumerate(self._chain.blocks[number])
        ]
        return json.dumps(logs, separators=(",", ":"))[1:-1]

    def _rendered_header(self, number: int) -> str:
        transfers, bloom = self._chain.blocks.get(number, []), 0
        for one in transfers:
            for value in (one.token, *one.topics):
                bloom |= _bloom_bits(value)
        header = {
            "number": hex(number),
            "hash": _block_hash(number),
            "parentHash": _block_hash(number - 1),
            "timestamp": hex(time_of(number)),
            "logsBloom": f"0x{bloom:0512x}",
            "transactions": [_hash(number, at) for at in range(len(transfers))],
            "miner": _hash(number)[:42],
            "nonce": "0x0000000000000000",
            "extraData": "0x",
            "uncles": [],
            "withdrawals": [],
            **dict.fromkeys(_HASHES.split(), _hash(number)),
            **dict.fromkeys(_NUMBERS.split(), hex(number)),
        }
        return '"result":' + json.dumps(header, separators=(",", ":"))


if __name__ == "__main__":
    TransferNode(Chain(sys.argv[1], int(sys.argv[2]))).serve()
