"""`evm.Event.decode` against the built-in decoders, and against eth-abi."""

import random
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from eth_abi.abi import decode, encode

from benchmarks.harness import Bench, check
from shardstore import evm

_BLOCK_LOGS = 200
_PARTIES = "address indexed sender, address indexed recipient"
# The built-in decoder, the event's name, the types of its data, and the most that Event may take beside it.
_EVENTS: list[tuple[Callable[[list[evm.Log]], list[Any]], str, list[str], float | None]] = [
    (evm.erc20_transfers, "Transfer", ["uint256"], 3),
    (evm.uniswap_v3_swaps, "Swap", ["int256", "int256", "uint160", "uint128", "int24"], None),
]


def _block(event: evm.Event, types: list[str]) -> list[evm.Log]:
    chance, logs = random.Random(0), []
    for ordinal in range(1, _BLOCK_LOGS + 1):
        topics = (str(event.topic), *(f"0x{chance.getrandbits(160):064x}" for _ in range(2)))
        values = [chance.getrandbits(23 if kind == "int24" else 80) for kind in types]
        logs.append(evm.Log(ordinal, "0x" + "11" * 20, topics, encode(types, values)))
    return logs


def _with_eth_abi(types: list[str], logs: list[evm.Log]) -> list[Any]:
    parties = ["address", "address"]
    return [
        (decode(parties, bytes.fromhex(log.topics[1][2:] + log.topics[2][2:])), decode(types, log.data))
        for log in logs
    ]


def _seconds_a_log(decoder: Callable[[list[evm.Log]], object], logs: list[evm.Log], blocks: int) -> float:
    started = time.process_time()
    for _ in range(blocks):
        decoder(logs)
    return (time.process_time() - started) / blocks / len(logs)


def events(bench: Bench) -> None:
    blocks = bench.sized(2000, least=20)
    for built_in, name, types, most in _EVENTS:
        event = evm.Event(f"{name}({_PARTIES}, {', '.join(types)})")
        logs = _block(event, types)
        found = [(one.ordinal, one.address, *one.args.values()) for one in event.decode(logs)]
        check(len(found) == len(logs) and found == built_in(logs), "the decoders disagree")
        bench.heading(f"Decoding {event.signature}")
        seconds = bench.in_turns(
            {
                "the built-in decoder": partial(_seconds_a_log, built_in, logs, blocks),
                "Event.decode": partial(_seconds_a_log, event.decode, logs, blocks),
                "eth-abi": partial(_seconds_a_log, partial(_with_eth_abi, types), logs, blocks // 20),
            }
        )
        for contender, own in seconds.items():
            bench.report(contender, own * 1e6, "µs a log")
        ratio = seconds["Event.decode"] / seconds["the built-in decoder"]
        bench.report("Event.decode over the built-in decoder", ratio, "times", most=most)
