"""Chains segments into one sequence of blocks, and starts again from the common block after a reorg.

It works in *rounds*. Each looks at the head of one node and gives the blocks up to there. Whatever goes
wrong ends the round, and the next one starts by checking which of the given blocks still stand.
"""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

import anyio

from shardstore import Clock
from shardstore._system.source_report import Reach, SourceReport, current_report
from shardstore.errors import InputError
from shardstore.evm._filter import Factory, Filter
from shardstore.evm._live.archive import Archive
from shardstore.evm._live.children import Candidates, Frontier, name_of
from shardstore.evm._live.connection import Connection, SharedConnection
from shardstore.evm._live.headers import Header
from shardstore.evm._live.node import Node
from shardstore.evm._live.pool import NODE_FAILURES
from shardstore.evm._live.prefetcher import Prefetcher
from shardstore.evm._live.query import Query, fewest
from shardstore.evm._live.refusals import Denied, Unsettled
from shardstore.evm._live.replies import numbered
from shardstore.evm._live.segments import Fetcher, Order, Segment
from shardstore.evm._live.tasks import end
from shardstore.evm._live.trail import Trail, is_named
from shardstore.evm._log import Log
from shardstore.evm._logging import report
from shardstore.evm._matcher import Matcher, creations

Blocks = AsyncGenerator[tuple[Clock, list[Log]], None]

_POLLS_BEHIND_BEFORE_WARNING = 3
_GLANCE_DELAY_SECONDS = 4


@dataclass(frozen=True, slots=True)
class Plan:
    """`first_block` is `None` for the latest. `confirmations` may be a tag."""

    filters: Sequence[Filter]
    first_block: int | None
    last_block: int | None
    confirmations: int | str
    history: Sequence[Clock]
    transactions: bool
    every_block: bool


class Follower:
    """Keeps its place between calls of `blocks`, for as long as someone holds `shared` open."""

    def __init__(self, plan: Plan, shared: SharedConnection) -> None:
        self.shared = shared
        self._plan = plan
        self._dropped: list[Clock] = []
        self._run: _Run | None = None

    @property
    def target(self) -> int | None:
        return self._run.report.target if self._run else None

    def resume_state_from(self, number: int) -> None:
        """The state began at this block, so its factories' children are those from there on."""
        if self._plan.history and (self._plan.first_block is None or self._plan.first_block > number):
            self._plan = replace(self._plan, first_block=number)

    def take_back(self, clock: Clock) -> None:
        """The consumer dropped this block and those after it, so they or their rivals are given again."""
        self._dropped.append(clock)

    @property
    def owes_blocks(self) -> bool:
        return bool(self._dropped)

    async def blocks(self) -> Blocks:
        async with self.shared.use() as connection:
            self._run = self._run or _Run(self._plan, connection, self._dropped)
            async with aclosing(self._run.blocks()) as blocks:
                async for block in blocks:
                    yield block


class _Run:
    def __init__(self, plan: Plan, connection: Connection, dropped: list[Clock]) -> None:
        self._connection = connection
        self._plan = plan
        self._dropped = dropped
        self._pool = connection.pool
        self._matcher = Matcher(plan.filters)
        self._candidates = Candidates(self._matcher.children)
        self._candidates_needed = 0
        self._is_begun = False
        self._failures = 0
        self._polls_behind = 0
        self._has_waited = False
        self._has_seen_tag = False
        self._is_watched = current_report() is not None
        self.report = current_report() or SourceReport()

    def _begin(self, target: int) -> None:
        plan, history = self._plan, self._plan.history
        first = plan.first_block
        if first is None and not history:
            first = max(0, target if plan.last_block is None else min(target, plan.last_block))
            report(logging.INFO, "starting at the head", first_block=first)
        elif history and (first is None or first > history[0].number):
            first = history[0].number
            if self._matcher.children:
                report(
                    logging.WARNING,
                    "a factory's children are found from the oldest block of the history on",
                    block=first,
                    cause="first_block does not say where this state began. Earlier children are missed.",
                    remedy="Pass the state's first block as first_block.",
                )
        assert first is not None
        self._trail = Trail(history, plan.first_block if history else first)
        self._born_from = first
        # The next block to fetch. The chain skips any numbers between the trail's tip and it.
        self._position = self._trail.next
        # The first block in which the factories' logs were not yet read.
        self._unread = first
        self._last_read: Clock | None = None
        own = [one for one in plan.filters if not isinstance(one.address, Factory)]
        made = list(map(creations, self._matcher.children))
        of_children = [
            replace(Query.of(None, one.topics), factory=name_of(one.address), born_from=first)
            for one in plan.filters
            if isinstance(one.address, Factory)
        ]
        self._order = Order(
            _queries([*own, *made]), fewest(of_children), True, plan.every_block, plan.transactions
        )
        self._order_of_creations = Order(_queries(made), needs_times=False)
        wanted = [*self._order.queries, *self._order.of_children]
        self._archive = Archive(self._connection.cache, wanted, self._connection.doubts)
        self._is_begun = True

    async def blocks(self) -> Blocks:
        is_checked = False
        glancing = [asyncio.create_task(self._keep_glancing())] if self._is_watched else []
        try:
            while True:
                node = await self._pool.ready()
                try:
                    head, target = await self._look(node, is_checked)
                    self._report_reach()
                    if self._is_at_end(head.clock):
                        return
                    if self._position > target:
                        await self._wait(node, head.clock)
                        continue
                    await self._find_children(node, head)
                    async with aclosing(self._round(node, head, target)) as blocks:
                        async for block in blocks:
                            yield block
                    is_checked = True
                    continue
                except NODE_FAILURES as caught:
                    failure = caught
                is_checked = False
                self._failures += 1
                await self._pool.outlast(node, failure, self._failures)
        finally:
            try:
                await end(glancing)
            finally:
                if self._is_begun:
                    with anyio.CancelScope(shield=True):
                        await self._archive.write(-1)

    async def _keep_glancing(self) -> None:
        """A round may take hours, and its consumer may be stuck. Whoever watches still needs the head."""
        seconds = self.report.look_seconds = self._pool.manners.poll_seconds + _GLANCE_DELAY_SECONDS
        glanced_at = time.monotonic()
        try:
            while True:
                seen = self.report.head
                if (left := max(glanced_at, seen.seen_at if seen else 0) + seconds - time.monotonic()) > 0:
                    await asyncio.sleep(left)
                    continue
                if self._is_begun:
                    await self._glance()
                glanced_at = time.monotonic()
        finally:
            self.report.look_seconds = None

    async def _glance(self) -> None:
        with suppress(*NODE_FAILURES, InputError):  # the rounds deal with those
            node = self._pool.preferred()
            await self._pool.admit(node)
            head = (await node.headers.latest()).clock
            self._report_head(head, await self._target(node, head))

    def _report_head(self, head: Clock, target: int) -> None:
        last = self.report.last_block = self._plan.last_block
        self.report.saw_head(
            head.number, head.id, head.timestamp, target if last is None else min(target, last)
        )

    def _report_reach(self) -> None:
        given = self._trail.given
        self.report.reach = Reach(self._born_from, self._position - 1, given[-1].number if given else None)

    async def _look(self, node: Node, is_checked: bool) -> tuple[Header, int]:
        """The head, and the last block to give for now. Orphans are dropped."""
        await self._pool.admit(node)
        head = await node.headers.latest()
        target = await self._target(node, head.clock)
        self._report_head(head.clock, target)
        if not self._is_begun:
            self._begin(target)
        if self._plan.last_block is not None:
            target = min(target, self._plan.last_block)
        await self._connection.advance_cache(node, head.clock)
        await self._archive.load()
        has_advanced = self._archive.note_final()
        if self._dropped:
            is_checked = False
            while self._dropped:
                self._trail.take_back(self._dropped.pop())
        # The next block's parent hash would show a reorg too, which spares a request.
        if not is_checked or has_advanced or self._position > target:
            is_reorg = await self._trail.drop_orphans(node, head.clock)
            if is_reorg or not is_checked:
                self._rewind()
            if is_reorg and self._position <= self._archive.final:
                self._connection.cache.look_soon()
                await self._connection.advance_cache(node, head.clock)
            given = self._trail.given
            if given and given[-1].number <= head.clock.number:
                await self._archive.write(self._position - 1)
        return head, target

    def _rewind(self) -> None:
        self._position = self._trail.next
        self._archive.drop_from(self._position)
        self._read_again_from(self._position)

    def _read_again_from(self, number: int) -> None:
        if number < self._unread:
            self._unread, self._last_read = max(self._born_from, number), None
            self._archive.drop_from(number)
            for children in self._matcher.children.values():
                children.drop_from(number)

    async def _target(self, node: Node, head: Clock) -> int:
        tag = self._plan.confirmations
        if isinstance(tag, int):
            return head.number - tag
        if clock := await node.headers.tagged(tag):
            self._has_seen_tag = True
            return min(clock.number, head.number)
        if self._has_seen_tag or not self._failures:
            raise Unsettled(f"the node does not tell its {tag} block")
        raise Denied(f"{node.endpoint} has no {tag} block. Give confirmations as a number of blocks.")

    def _is_at_end(self, head: Clock) -> bool:
        last, given = self._plan.last_block, self._trail.given
        if last is None or self._position <= last or self._dropped:
            return False
        if self._trail.owes_undo:
            start = self._trail.next
            raise InputError(
                f"The blocks from {start} on were orphaned, but last_block is {last}, "
                f"so nothing can replace them. Raise last_block, or undo the database to {start - 1}."
            )
        if given and given[-1].number > head.number:
            raise Unsettled(
                f"its head is block {head.number}, below block {given[-1].number}, which is already "
                f"indexed; if the chain was rolled back, undo the database to {head.number}"
            )
        return True

    async def _wait(self, node: Node, head: Clock) -> None:
        given = self._trail.given
        if not given and not self._has_waited:
            report(logging.WARNING, "waiting for the first block", first=self._position, head=head.number)
        self._has_waited = True
        # One look may reach a backend that lags a little.
        self._polls_behind = self._polls_behind + 1 if given and given[-1].number > head.number else 0
        if self._polls_behind == _POLLS_BEHIND_BEFORE_WARNING:
            node.rpc.warn("the node is behind", node_head=head.number, head=given[-1].number)
        self._failures = 0
        await asyncio.sleep(self._pool.manners.poll_seconds)

    def _prefetcher(self, order: Order, node: Node, head: Header, start: int, target: int) -> Prefetcher:
        transactions = self._connection.transactions
        fetcher = Fetcher(order, node, head, self._archive, self._candidates, Frontier(start), transactions)
        return Prefetcher(fetcher, target)

    async def _keep(self, segment: Segment) -> None:
        self._candidates_needed = max(self._candidates_needed, segment.candidates_made)
        self._archive.hold(segment.record)
        if segment.end <= self._archive.final:
            await self._archive.write(segment.end)

    async def _find_children(self, node: Node, head: Header) -> None:
        """Reads the factories' logs in the blocks that an earlier run gave."""
        given, target = self._trail.given, self._position - 1
        if not self._matcher.children or self._unread > target:
            return
        prefetcher = self._prefetcher(self._order_of_creations, node, head, self._unread, target)
        async with aclosing(prefetcher):
            while self._unread <= target:
                segment = await prefetcher.segment(self._unread)
                last = segment.blocks[-1][0] if segment.blocks else self._last_read
                is_astray = segment.end == target and given and last and not is_named(given[-1], last.id)
                if is_astray or not _follows(self._last_read, segment):
                    # What lies below the history cannot have been undone.
                    self._read_again_from(given[0].number if given else 0)
                    raise Unsettled("a block was replaced while the factories' children were found")
                await self._keep(segment)
                for clock, logs in segment.blocks:
                    self._matcher.select(clock.number, logs)
                self._unread, self._last_read, self._failures = segment.end + 1, last, 0
                self.report.advanced_at = time.monotonic()

    async def _round(self, node: Node, head: Header, target: int) -> Blocks:
        trail, matcher, was_suspect = self._trail, self._matcher, node.is_suspect
        async with aclosing(self._prefetcher(self._order, node, head, self._position, target)) as segments:
            while self._position <= target and not self._dropped:
                segment = await segments.segment(self._position)
                if node.is_suspect and not was_suspect:
                    return  # What was fetched ahead was not checked as hard as it now must be.
                if trail.given and not _follows(trail.given[-1], segment):
                    raise Unsettled(f"block {self._position} does not follow block {trail.given[-1].number}")
                if self._order.of_children and segment.candidates_asked < self._candidates_needed:
                    raise Unsettled(
                        f"a child was found after the logs up to block {segment.end} were fetched"
                    )
                await self._keep(segment)
                self._connection.transactions.hold(segment.transactions)
                self._failures = 0
                self._pool.served(node)
                blocks = segment.blocks
                if not trail.given and segment.first and blocks[0][0].number != segment.first.number:
                    # The very first block is always given. A database takes none below its first, and a
                    # reorg could move the first log to an earlier block.
                    blocks = [(segment.first, []), *blocks]
                self._unread = segment.end + 1
                for clock, logs in blocks:
                    if self._dropped:
                        return
                    if matcher.children:
                        logs = matcher.select(clock.number, logs)
                    yield trail.add(clock), numbered(logs)
                self._position = segment.end + 1
                self._report_reach()
                if self._pool.preferred() is not node:
                    return


def _queries(filters: Sequence[Filter]) -> list[Query]:
    return fewest(
        Query.of(one.address, one.topics) for one in filters if not isinstance(one.address, Factory)
    )


def _follows(tip: Clock | None, segment: Segment) -> bool:
    return not tip or not segment.first or is_named(tip, segment.first.parent_id)
