"""Calls and transactions that handlers ask for. Those asked together are sent together, each once."""

import asyncio
from collections.abc import Sequence
from hashlib import blake2b
from itertools import islice
from typing import Any, NamedTuple

from shardstore import Clock
from shardstore.errors import HistoryError, ShardstoreError, UnavailableError
from shardstore.evm import _values
from shardstore.evm._live.connection import Connection
from shardstore.evm._live.headers import LAG_RETRIES
from shardstore.evm._live.node import Node
from shardstore.evm._live.refusals import Cause, Refused, Unsettled
from shardstore.evm._live.rpc import BATCH_CALLS_MAX
from shardstore.evm._live.tasks import end
from shardstore.evm._live.trail import is_named

ANSWERS_REMEMBERED = 10_000
# Handlers that were woken together ask within a few turns of the event loop.
_QUIET_TURNS = 3


class Orphaned(HistoryError):
    """The node's chain has another block in this one's place."""


class Reverted(NamedTuple):
    problem: str


class Lookup(NamedTuple):
    """A call of the contract `subject` with `data`; or without `data`, the transaction of that hash."""

    clock: Clock
    subject: str
    data: bytes | None = None

    @property
    def key(self) -> bytes:
        text = f"{self.clock.id}{self.subject}".encode() + (self.data or b"")
        return b"c" + self.clock.number.to_bytes(8) + blake2b(text, digest_size=20).digest()


class Lookups:
    """`is_followed` if the blocks come from a node, whose chain may have become shorter since."""

    def __init__(self, connection: Connection, is_followed: bool) -> None:
        self._is_followed = is_followed
        self._connection = connection
        self._answers: dict[Lookup, Any] = {}
        self._waiters: dict[Lookup, list[asyncio.Future[Any]]] = {}
        self._unsent: dict[Lookup, None] = {}
        self._senders: set[asyncio.Task[None]] = set()
        self._is_gathering = False

    async def aclose(self) -> None:
        self._unsent.clear()
        await end(list(self._senders))
        for waiters in self._waiters.values():
            for waiter in waiters:
                waiter.cancel()

    async def answer(self, lookup: Lookup) -> Any:
        """Bytes, `Reverted` or a `Transaction`. Cancelling it leaves the request to others who await it."""
        if lookup.data is None and (
            held := self._connection.transactions.held((lookup.clock, lookup.subject))
        ):
            return held
        if lookup in self._answers:
            return self._answers[lookup]
        if lookup not in self._waiters:
            self._waiters[lookup] = []
            self._unsent[lookup] = None
            self._start_sender()
        waiter = asyncio.get_running_loop().create_future()
        self._waiters[lookup].append(waiter)
        answer = await waiter
        if isinstance(answer, Exception):
            # Each handler gets its own, as notes and tracebacks are added to it.
            raise type(answer)(*answer.args) if isinstance(answer, ShardstoreError) else answer
        return answer

    def _start_sender(self) -> None:
        """While all senders are busy, lookups pile up into fuller batches."""
        is_free = len(self._senders) < self._connection.pool.manners.concurrency
        if self._unsent and is_free and not self._is_gathering:
            self._is_gathering = True
            self._senders.add(task := asyncio.create_task(self._send()))
            task.add_done_callback(self._on_sent)

    def _on_sent(self, task: asyncio.Task[None]) -> None:
        self._senders.discard(task)
        self._start_sender()

    async def _send(self) -> None:
        quiet_turns = 0
        while quiet_turns < _QUIET_TURNS and (count := len(self._unsent)) < BATCH_CALLS_MAX:
            await asyncio.sleep(0)
            quiet_turns = quiet_turns + 1 if len(self._unsent) == count else 0
        lookups = list(islice(self._unsent, BATCH_CALLS_MAX))
        for lookup in lookups:
            del self._unsent[lookup]
        self._is_gathering = False
        self._start_sender()
        unanswered = dict.fromkeys(lookups)
        try:
            await self._connection.with_any_node(lambda node: self._ask(node, unanswered))
        except Exception as error:
            for lookup in list(unanswered):
                self._settle(lookup, error, unanswered)

    def _settle(self, lookup: Lookup, answer: object, unanswered: dict[Lookup, None]) -> None:
        del unanswered[lookup]
        if not isinstance(answer, Exception):
            self._answers[lookup] = answer
            if len(self._answers) > 2 * ANSWERS_REMEMBERED:
                self._answers = dict(list(self._answers.items())[-ANSWERS_REMEMBERED:])
        for waiter in self._waiters.pop(lookup):
            if not waiter.done():
                waiter.set_result(answer)

    async def _ask(self, node: Node, unanswered: dict[Lookup, None]) -> None:
        await self._connection.advance_cache(node)
        failures = 0
        while True:
            count = len(unanswered)
            calls = [one for one in unanswered if one.data is not None]
            answers = await self._calls(node, calls)
            wanted = [(one.clock, one.subject) for one in unanswered if one.data is None]
            for (clock, name), found in (await self._connection.transactions.fetch(node, wanted)).items():
                answers[Lookup(clock, name)] = found
            for lookup, answer in answers.items():
                if not isinstance(answer, Refused):
                    self._settle(lookup, answer, unanswered)
            failures = failures + 1 if len(unanswered) == count else 1
            await self._settle_orphans(node, unanswered, failures > LAG_RETRIES)
            if not unanswered:
                return
            if failures > LAG_RETRIES:
                lookup = next(iter(unanswered))
                raise _failure(node, lookup, answers[lookup])
            await node.rpc.pause(failures - 1)

    async def _calls(self, node: Node, lookups: Sequence[Lookup]) -> dict[Lookup, Any]:
        cache = self._connection.cache
        kept = [one for one in lookups if one.clock.id and one.clock.number <= cache.final]
        answers: dict[Lookup, Any] = {
            one: value[1:] if value[:1] == b"=" else Reverted(value[1:].decode())
            for one, value in zip(kept, await cache.get([one.key for one in kept]), strict=True)
            if value
        }
        asked = [one for one in lookups if one not in answers]
        replies = await node.rpc.call_many([("eth_call", _params(one)) for one in asked])
        answers |= zip(asked, map(_outcome, replies), strict=True)
        await cache.put(
            (one.clock.number, one.key, _packed(answers[one]))
            for one in asked
            if one.clock.id and not isinstance(answers[one], Refused)
        )
        return answers

    async def _settle_orphans(self, node: Node, unanswered: dict[Lookup, None], is_last_try: bool) -> None:
        """A block above the head may yet come. If it does not, the chain has become shorter."""
        if not unanswered:
            return
        head = (await node.headers.latest()).clock
        numbers = sorted({one.clock.number for one in unanswered if one.clock.number <= head.number})
        headers = await node.headers.numbered(numbers)
        for lookup in list(unanswered):
            clock = lookup.clock
            if clock.number in headers:
                rival = headers[clock.number]
                is_orphan = not rival or not is_named(clock, rival.clock.id)
            else:
                is_orphan = is_last_try and self._is_followed and not node.rpc.has_spare()
            if is_orphan:
                problem = f"Block {clock.number}, {clock.id}, is not on the chain at {node.endpoint}."
                self._settle(lookup, Orphaned(problem), unanswered)


def _params(lookup: Lookup) -> list[Any]:
    block = {"blockHash": lookup.clock.id} if lookup.clock.id else hex(lookup.clock.number)
    return [{"to": lookup.subject, "data": "0x" + (lookup.data or b"").hex()}, block]


def _outcome(reply: Any) -> bytes | Reverted | Refused:
    if isinstance(reply, Refused):
        return Reverted(str(reply)) if reply.cause is Cause.EXECUTION else reply
    if isinstance(reply, str) and reply.startswith("0x"):
        try:
            return bytes.fromhex(reply[2:])
        except ValueError:
            pass
    return Refused(f"the result {_values.shown(reply)} is not hex data")


def _packed(answer: bytes | Reverted) -> bytes:
    return b"!" + answer.problem.encode(errors="replace") if isinstance(answer, Reverted) else b"=" + answer


def _failure(node: Node, lookup: Lookup, refusal: Refused) -> Exception:
    what = f"transaction {lookup.subject}" if lookup.data is None else f"a call of {lookup.subject}"
    problem = f"{what} at block {lookup.clock.number} failed: {refusal}"
    if refusal.cause is not Cause.MISSING and lookup.data is not None:
        return Unsettled(problem)
    return UnavailableError(
        f"At {node.endpoint}, {problem}. Use a node that is in sync and keeps old blocks and their state: "
        "an archive node."
    )
