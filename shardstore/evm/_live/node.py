"""Fetches segments of the chain, each from one branch, in sizes that the provider accepts."""

import asyncio
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardstore import Clock
from shardstore.errors import InputError, UnavailableError
from shardstore.evm import _values
from shardstore.evm._files.batch import Batch, Cells, File, in_block_order
from shardstore.evm._files.columns import numbered
from shardstore.evm._files.piece import Piece
from shardstore.evm._live.rpc import Patience, Refused, Rpc
from shardstore.evm._log import Log
from shardstore.evm._logging import report

RANGE_BLOCKS_FIRST = 16
RANGE_BLOCKS_MAX = 100_000
RANGE_LOGS_AIM = 5_000
BATCH_HEADERS_MAX = 50
_NULL_RETRIES = 3
_SUCCESSES_BEFORE_PROBE = 32

_KEYS = {
    "block_number": "blockNumber",
    "block_hash": "blockHash",
    "block_timestamp": "blockTimestamp",
    "log_index": "logIndex",
    "transaction_index": "transactionIndex",
    "transaction_hash": "transactionHash",
    "address": "address",
    "topics": "topics",
    "data": "data",
    "removed": "removed",
}
_REPLY = File(0, "the reply to eth_getLogs", "log")
_TOO_LARGE = re.compile(r"more than|too (many|large|big)|max(imum)? results|size exceeded", re.I)

Blocks = list[tuple[Clock, list[Log]]]


class Unsettled(Exception):
    """The node's answers do not fit together: it lags, or its chain changed between two calls."""


class Segment(NamedTuple):
    """The blocks of a range that have logs, and always its last block. `first` is its first header."""

    first: Clock
    blocks: Blocks


@dataclass(slots=True)
class RangeWidth:
    """How many blocks to ask for at once. A range that the provider suggests is not trusted."""

    blocks: int = RANGE_BLOCKS_FIRST
    _ceiling: int = RANGE_BLOCKS_MAX
    _successes: int = 0

    def refused(self, width: int) -> None:
        self.blocks = self._ceiling = max(1, min(self.blocks, width // 2))
        self._successes = 0

    def served(self, width: int, logs: int) -> None:
        self._successes += 1
        # A limit on results binds only where logs are dense, so wider ranges are tried again in time.
        if self._successes % _SUCCESSES_BEFORE_PROBE == 0:
            self._ceiling = min(2 * self._ceiling, RANGE_BLOCKS_MAX)
        if logs > 2 * RANGE_LOGS_AIM:
            self.blocks = max(1, min(self.blocks, width * RANGE_LOGS_AIM // logs))
        elif logs <= RANGE_LOGS_AIM // 2:
            self.blocks = min(max(self.blocks, 2 * width), self._ceiling)


def _clock(header: Any, number: int | None) -> Clock:
    with suppress(_values.BadValue, KeyError, TypeError):
        clock = Clock(
            _values.integer(header["number"]),
            _values.timestamp(header["timestamp"]),
            _values.word(header["hash"]),
            _values.word(header["parentHash"]),
        )
        if number in (None, clock.number):
            return clock
    raise Unsettled(
        f"the header of {'the latest block' if number is None else f'block {number}'} is malformed"
    )


def _blocks(logs: Any) -> Blocks:
    """Parses a reply as a file's logs are parsed, with the same checks and the same ordinals."""
    if not isinstance(logs, list) or not all(isinstance(log, dict) and "topics" in log for log in logs):
        raise Unsettled("the reply to eth_getLogs is not a list of logs")
    if not logs:
        return []
    rows = [tuple(map(log.get, _KEYS.values())) for log in logs]
    try:
        batch = numbered(Batch(Cells(tuple(_KEYS)), rows, [], _REPLY.places(1, len(rows)), _REPLY.labels, 0))
        return list(Piece([in_block_order([batch])], 0, None, False))
    except InputError as error:
        raise Unsettled(str(error).partition(". ")[0]) from None


class Node:
    def __init__(self, rpc: Rpc, log_filter: dict[str, Any], patience: Patience) -> None:
        self.endpoint = rpc.endpoint
        self.width = RangeWidth()
        self._rpc = rpc
        self._filter = log_filter
        self._patience = patience
        self._batch_size = BATCH_HEADERS_MAX

    async def header(self, number: int | None = None) -> Clock:
        """The canonical block of that number, or the latest."""
        tag = "latest" if number is None else hex(number)
        for failures in range(_NULL_RETRIES + 1):
            # Behind a load balancer, the next call may reach a node that does not lag.
            if failures:
                await asyncio.sleep(self._patience.back_off_seconds(failures - 1))
            try:
                if (header := await self._rpc.call("eth_getBlockByNumber", tag, False)) is not None:
                    return _clock(header, number)
            except Refused as refusal:
                raise Unsettled(f"eth_getBlockByNumber was refused: {refusal}") from None
        raise Unsettled(f"the node does not have block {tag if number is None else number}")

    async def block(self, number: int) -> Segment:
        """One block, with logs fetched by its hash, so that they cannot be a rival's."""
        clock = await self.header(number)
        try:
            blocks = _blocks(await self._rpc.call("eth_getLogs", self._filter | {"blockHash": clock.id}))
        except Refused as refusal:
            raise self._refusal_of_one_block(number, refusal) from None
        if any((found.number, found.id) != (number, clock.id) for found, _ in blocks):
            raise Unsettled(f"the logs given for block {number} are another block's")
        return Segment(clock, [(clock, blocks[0][1] if blocks else [])])

    def _refusal_of_one_block(self, number: int, refusal: Refused) -> Exception:
        if _TOO_LARGE.search(str(refusal)):
            return UnavailableError(
                f"{self.endpoint} refuses even the logs of block {number} alone: {refusal}. "
                "Narrow the address and topic filters, or use a provider with a higher limit."
            )
        return Unsettled(f"the logs of block {number} were refused: {refusal}")

    async def range(self, start: int, end: int) -> Segment:
        """The blocks from `start` to `end`, or to an earlier block if the provider refuses so many."""
        while True:
            # A node that lacks the last block would answer for a part of the range, and not say so.
            last = await self.header(end)
            width, span = end - start + 1, {"fromBlock": hex(start), "toBlock": hex(end)}
            try:
                logs = await self._rpc.call("eth_getLogs", self._filter | span, can_shrink=width > 1)
                break
            except Refused as refusal:
                if width == 1:
                    return await self.block(start)
                self.width.refused(width)
                end = start + self.width.blocks - 1
                report(logging.DEBUG, "narrowing the range", blocks=self.width.blocks, refusal=str(refusal))
        blocks = _blocks(logs)
        self.width.served(width, len(logs))
        first = await self.header(start)
        headers = {start: first, end: last}
        # Newer nodes put the time on each log. Some of them give zero.
        untimed = [clock.number for clock, _ in blocks if not clock.timestamp and clock.number not in headers]
        headers |= zip(untimed, await self._headers(untimed), strict=True)
        for at, (found, block_logs) in enumerate(blocks):
            clock = headers.get(found.number, found)
            if found.id is None or clock.id != found.id or not start <= found.number <= end:
                raise Unsettled(f"the logs given for block {found.number} do not fit its header or the range")
            blocks[at] = clock, block_logs
        # The last block's hash stands for all before it: if it is unchanged, every answer was of its branch.
        if await self.header(end) != last:
            raise Unsettled(f"block {end} was replaced while its range was fetched")
        if not blocks or blocks[-1][0].number != end:
            blocks.append((last, []))
        return Segment(first, blocks)

    async def _headers(self, numbers: Sequence[int]) -> list[Clock]:
        clocks: list[Clock] = []
        while some := numbers[len(clocks) : len(clocks) + self._batch_size]:
            headers: list[Any] = [None]
            if len(some) > 1:
                with suppress(Refused):
                    headers = await self._rpc.call_many(
                        "eth_getBlockByNumber", [(hex(n), False) for n in some]
                    )
                if headers.count(None) * 2 > len(headers):
                    self._batch_size = min(self._batch_size, len(some) // 2)
                    continue
            for number, header in zip(some, headers, strict=True):
                clocks.append(await self.header(number) if header is None else _clock(header, number))
        return clocks
