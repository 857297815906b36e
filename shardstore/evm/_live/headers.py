"""Block headers, from backends that may lag or disagree."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from shardstore import Clock
from shardstore._model.clock import trusted_clock
from shardstore.evm import _values
from shardstore.evm._live.json_bodies import Call
from shardstore.evm._live.refusals import Cause, Refused, Unsettled
from shardstore.evm._live.replies import Finds
from shardstore.evm._live.rpc import BATCH_CALLS_MAX, Need, Rpc

# Behind a load balancer, the next call may reach a backend that does not lag.
LAG_RETRIES = 4
_NULL_ROUNDS_MAX = 32
# A number, a time in seconds and two hashes, as nearly every node spells them.
_are_plain = re.compile(r"0x[0-9a-f]{1,15} 0x[0-9a-f]{1,8} 0x[0-9a-f]{64} 0x[0-9a-f]{64}").fullmatch


class Header(NamedTuple):
    clock: Clock
    bloom_text: object
    has_transactions: bool | None
    first_transaction: str | None

    @property
    def bloom(self) -> int | None:
        text = self.bloom_text
        if isinstance(text, str) and len(text) == 514:
            with suppress(ValueError):
                return int(text, 16)
        return None


def header_call(number: int) -> Call:
    return "eth_getBlockByNumber", (hex(number), False)


def header_of(reply: Any, name: object) -> Header:
    try:
        number, time, own, parent = reply["number"], reply["timestamp"], reply["hash"], reply["parentHash"]
        if _are_plain(f"{number} {time} {own} {parent}"):
            clock = trusted_clock(int(number, 16), int(time, 16), own, parent)
        else:
            clock = Clock(
                _values.integer(number), _values.timestamp(time), _values.word(own), _values.word(parent)
            )
        transactions = reply.get("transactions")
        first = transactions[0] if transactions and isinstance(transactions[0], str) else None
        has_transactions = None if transactions is None else bool(transactions)
        return tuple.__new__(Header, (clock, reply.get("logsBloom"), has_transactions, first))
    except (ValueError, KeyError, TypeError):
        raise Unsettled(f"the header of block {name} is malformed") from None


class Headers:
    def __init__(self, rpc: Rpc) -> None:
        self._rpc = rpc
        self._hides_null_rounds = False

    async def latest(self) -> Header:
        problem = "the node does not have block latest"
        for failures in range(LAG_RETRIES):
            if failures:
                await self._rpc.pause(failures - 1)
            try:
                if (reply := await self._rpc.call("eth_getBlockByNumber", "latest", False)) is not None:
                    return header_of(reply, "latest")
            except Refused as refusal:
                problem = f"eth_getBlockByNumber was refused: {refusal}"
        raise Unsettled(problem)

    async def tagged(self, tag: str) -> Clock | None:
        """The `safe` or `finalized` block, or `None` if the node says that it has none."""
        try:
            reply = await self._rpc.call("eth_getBlockByNumber", tag, False, need=Need.OPTIONAL)
        except Refused as refusal:
            if refusal.code is None:
                raise Unsettled(f"the {tag} block was refused: {refusal}") from None
            return None
        return None if reply is None else header_of(reply, tag).clock

    async def numbered(self, numbers: Sequence[int]) -> dict[int, Header | None]:
        """The canonical headers, with `None` for a number that the chain skips."""
        headers: dict[int, Header | None] = {}
        failures = 0
        while True:
            problem = ""
            # Each wave is read at once, while the processor's cache holds it.
            wave = BATCH_CALLS_MAX * self._rpc.manners.concurrency
            for start in range(0, len(numbers), wave):
                some = numbers[start : start + wave]
                replies = await self._rpc.call_many(list(map(header_call, some)))
                for number, reply in zip(some, replies, strict=True):
                    if isinstance(reply, Refused):
                        problem = f": {reply}"
                        if reply.cause is Cause.NULL_ROUND:
                            headers[number] = None
                    elif reply is not None and (header := header_of(reply, number)).clock.number == number:
                        headers[number] = header
            lacking = [number for number in numbers if number not in headers]
            failures = failures + 1 if len(lacking) == len(numbers) else 1
            if failures > LAG_RETRIES or self._hides_null_rounds:
                while lacking and (skipped := await self._skipped_from(lacking[0])):
                    self._hides_null_rounds, failures = True, 1
                    headers |= dict.fromkeys(number for number in lacking if number in skipped)
                    lacking = [number for number in lacking if number not in skipped]
            if not (numbers := lacking):
                return headers
            if failures > LAG_RETRIES:
                raise Unsettled(f"the node does not have block {lacking[0]}{problem}")
            await self._rpc.pause(failures - 1)

    async def _skipped_from(self, number: int) -> range:
        """Some nodes give no reason for a skipped number. The next block's parent then proves it."""
        later = range(number + 1, number + 1 + _NULL_ROUNDS_MAX)
        for some in (later[:2], later[2:]):
            for at, reply in zip(some, await self._rpc.call_many(list(map(header_call, some))), strict=True):
                if isinstance(reply, dict) and (child := header_of(reply, at).clock).number == at:
                    with suppress(Refused):
                        parent = await self._rpc.call(
                            "eth_getBlockByHash", child.parent_id, False, need=Need.OPTIONAL
                        )
                        if parent and header_of(parent, child.parent_id).clock.number < number:
                            return range(number, at)
                    return range(0)
        return range(0)


class Branch:
    """The headers seen while one segment is fetched. Raises `Unsettled` unless they are of one branch."""

    def __init__(self, headers: Headers) -> None:
        self.seen: dict[int, Header | None] = {}
        self._headers = headers
        self._one_at_a_time = asyncio.Lock()

    async def get(self, numbers: Iterable[int]) -> list[Header]:
        """Those of the blocks that exist."""
        numbers = list(numbers)
        async with self._one_at_a_time:
            await self.look_again([number for number in numbers if number not in self.seen])
        return [header for number in numbers if (header := self.seen[number])]

    async def last(self, start: int, end: int) -> Clock | None:
        """The last block of the range that exists."""
        for number in range(end, start - 1, -1):
            for header in await self.get([number]):
                return header.clock
        return None

    async def look_again(self, numbers: Iterable[int]) -> None:
        if numbers := list(dict.fromkeys(numbers)):
            headers = await self._headers.numbered(numbers)
            for number in self.seen.keys() & headers.keys():
                self.note(number, headers.pop(number))
            self.seen |= headers

    def note(self, number: int, header: Header | None) -> None:
        known = self.seen.setdefault(number, header)
        if (known and known.clock) != (header and header.clock):
            raise Unsettled(f"block {number} was replaced while its range was fetched")

    def check(self, finds: Finds) -> None:
        parent = None
        for number, header in sorted(self.seen.items()):
            if number - 1 not in self.seen:
                parent = None
            if number in finds and finds[number].id != (header and header.clock.id):
                raise Unsettled(f"the logs given for block {number} do not fit its header or the range")
            if header:
                if parent and header.clock.parent_id != parent.id:
                    raise Unsettled(f"block {number} does not follow block {parent.number}")
                parent = header.clock


class View(NamedTuple):
    """What one segment knows of the chain. In a recent segment, every header is fetched."""

    branch: Branch
    head: Clock
    is_recent: bool
