"""Several URLs of one chain, in order of preference. One that fails or lags is *benched* for a while."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import httpx

from shardstore import Clock
from shardstore._system.source_report import SourceReport, current_report
from shardstore.errors import InputError, UnavailableError
from shardstore.evm import _values
from shardstore.evm._live.block_audit import Doubts
from shardstore.evm._live.endpoint import Endpoint
from shardstore.evm._live.headers import Headers, header_call, header_of
from shardstore.evm._live.node import Node
from shardstore.evm._live.refusals import Denied, Refused, Unsettled
from shardstore.evm._live.rpc import Manners, Need, Rpc
from shardstore.evm._live.tasks import end, together
from shardstore.evm._logging import report

POLLS_BETWEEN_SURVEYS = 5
BENCH_POLLS_MAX = 60
LAG_SECONDS_MAX = 30
_SURVEY_SECONDS_MAX = 5
_FAILURES_BEFORE_WARNING = 7

NODE_FAILURES = (Unsettled, UnavailableError, Denied)


class Identity(NamedTuple):
    """`None` for what the node does not tell: a pruned one may lack its genesis block."""

    chain_id: int | None
    genesis: str | None

    def __str__(self) -> str:
        return f"chain {self.chain_id} with genesis {self.genesis}"

    def contradicts(self, other: "Identity") -> bool:
        return any(None not in pair and pair[0] != pair[1] for pair in zip(self, other, strict=True))


@dataclass(slots=True)
class _Standing:
    identity: Identity | None = None
    benched_until: float | None = None
    strikes: int = 0
    is_denied: bool = False


class Pool:
    def __init__(
        self,
        endpoints: Sequence[Endpoint],
        client: httpx.AsyncClient,
        manners: Manners,
        doubts: Doubts,
    ) -> None:
        self.manners = manners
        self.nodes = [
            Node(Rpc(endpoint, client, manners, partial(self._has_spare, at)), doubts)
            for at, endpoint in enumerate(endpoints)
        ]
        self._standings = {node: _Standing() for node in self.nodes}
        self._survey: asyncio.Task[None] | None = None
        self._surveyed_at: float | None = None
        self._best_head = 0
        self._report = current_report() or SourceReport()
        self._report.open_pool(tuple(node.rpc.report for node in self.nodes))

    async def aclose(self) -> None:
        self._report.close_pool(tuple(node.rpc.report for node in self.nodes))
        await end([self._survey] if self._survey else [])

    def _has_spare(self, at: int) -> bool:
        return any(
            one.benched_until is None for place, one in enumerate(self._standings.values()) if place != at
        )

    def preferred(self) -> Node:
        """The first node that is not benched. It also keeps the surveys going."""
        if len(self.nodes) > 1:
            if self._survey and self._survey.done():
                self._survey.result()
            seconds = POLLS_BETWEEN_SURVEYS * self.manners.poll_seconds
            if not self._survey or (
                self._survey.done() and time.monotonic() > (self._surveyed_at or 0) + seconds
            ):
                self._survey = asyncio.create_task(self._look_at_all())
        return min(self.nodes, key=lambda node: self._standings[node].benched_until or 0)

    async def ready(self) -> Node:
        """The preferred node, once the first survey has refused any URL of another chain."""
        node = self.preferred()
        if self._survey and self._surveyed_at is None:
            await asyncio.wait([self._survey])
            return self.preferred()
        return node

    async def admit(self, node: Node) -> None:
        """A node that was down at the start is checked before its first use."""
        if len(self.nodes) > 1:
            await self.identity(node)

    async def identity(self, node: Node) -> Identity:
        standing = self._standings[node]
        if standing.identity is None:
            identity = await _identity(node.rpc)
            for other, theirs in self._standings.items():
                if theirs.identity and identity.contradicts(theirs.identity):
                    raise InputError(
                        f"{node.endpoint} serves {identity}, but {other.endpoint} serves {theirs.identity}. "
                        "Give URLs of one chain."
                    )
            standing.identity = identity
        return standing.identity

    async def _look_at_all(self) -> None:
        now = time.monotonic()
        due = [node for node, standing in self._standings.items() if (standing.benched_until or 0) <= now]
        heads = dict(zip(due, await together(map(self._head, due)), strict=True))
        best = max(filter(None, heads.values()), key=lambda head: head.number, default=None)
        for node, head in heads.items():
            standing = self._standings[node]
            if head and best and self._lags(head, best):
                head = await self._head(node)  # It may only have been asked first.
            if head and best:
                if self._lags(head, best):
                    self.bench(node, f"its head is block {head.number}, but another node has {best.number}")
                elif standing.benched_until is not None and standing.benched_until <= now:
                    standing.benched_until, standing.is_denied = None, False
                    node.rpc.report.set_aside_for = None
                    report(logging.INFO, "a node is back", node=str(node.endpoint))
        self._best_head = best.number if best else 0
        self._surveyed_at = time.monotonic()

    def _lags(self, head: Clock, best: Clock) -> bool:
        seconds = (best.timestamp or 0) - (head.timestamp or 0)
        return head.number < best.number and (head.number < self._best_head or seconds > LAG_SECONDS_MAX)

    async def _head(self, node: Node) -> Clock | None:
        try:
            async with asyncio.timeout(min(self.manners.timeout_seconds, _SURVEY_SECONDS_MAX)):
                await self.identity(node)
                return (await node.headers.latest()).clock
        except (*NODE_FAILURES, TimeoutError) as failure:
            # The node in use may only be busy. If it is down, its own requests will find that out.
            is_in_use = node is min(self.nodes, key=lambda one: self._standings[one].benched_until or 0)
            if not is_in_use or self._surveyed_at is None:
                self.bench(node, str(failure) or "it does not answer")
            return None

    def bench(self, node: Node, problem: str) -> None:
        standing = self._standings[node]
        polls = min(POLLS_BETWEEN_SURVEYS * 2 ** min(standing.strikes, 30), BENCH_POLLS_MAX)
        standing.benched_until = time.monotonic() + polls * self.manners.poll_seconds
        standing.strikes += 1
        node.rpc.report.set_aside_for = problem
        node.rpc.warn("setting a node aside", problem=problem, remedy="Check that provider.")

    def served(self, node: Node) -> None:
        standing = self._standings[node]
        standing.strikes, standing.is_denied = 0, False
        if not self._has_spare(self.nodes.index(node)):
            standing.benched_until = node.rpc.report.set_aside_for = None

    async def outlast(self, node: Node, failure: Exception, failures: int) -> None:
        """Readies another try after the latest of so many failures in a row, or raises the final error."""
        is_unsettled = isinstance(failure, Unsettled)
        problem = node.endpoint.scrubbed(failure) if is_unsettled else str(failure)
        self._standings[node].is_denied = isinstance(failure, Denied)
        is_alone = len(self.nodes) == 1
        if (is_alone and not is_unsettled) or all(one.is_denied for one in self._standings.values()):
            raise failure
        if failures > (self.manners.retries + 1) * len(self.nodes) - 1:
            raise UnavailableError(
                f"{node.endpoint} gave no usable answer in {failures} tries: {problem}. "
                "Check that the node is in sync and keeps these blocks, then run again."
                if is_unsettled
                else f"Every node failed. {problem}"
            )
        # Once is what any reorg does.
        if not is_alone and (failures > 1 or not is_unsettled):
            self.bench(node, problem)
            if self._has_spare(self.nodes.index(node)):
                return
        if failures >= _FAILURES_BEFORE_WARNING:
            node.rpc.warn("asking the node again", problem=problem)
        else:
            report(logging.INFO, "asking the node again", problem=problem)
        await node.rpc.pause(failures // len(self.nodes) - 1)


async def _identity(rpc: Rpc) -> Identity:
    calls = [("eth_chainId", ()), header_call(0)]
    replies = await rpc.call_many(calls, Need.OPTIONAL)
    if any(isinstance(reply, Refused) and reply.code is None for reply in replies):
        # Asked for something that is required, a node that is down or rejects the key says so.
        await Headers(rpc).latest()
        replies = await rpc.call_many(calls, Need.OPTIONAL)
    chain_id = genesis = None
    with suppress(_values.BadValue):
        chain_id = _values.integer(replies[0])
    with suppress(Unsettled):
        genesis = header_of(replies[1], 0).clock.id
    if chain_id is None and genesis is None:
        raise Unsettled(f"the node does not tell which chain it serves: {replies[0]}")
    return Identity(chain_id, genesis)
