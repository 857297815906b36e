"""Chains segments into one sequence of blocks, and starts again from the common block after a reorg.

The follower remembers the blocks that it gave, starting with the database's history. Each block names
the one given before it as its parent, so the consumer can find where to undo to.
"""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

import anyio
import httpx

from shardstore import Clock
from shardstore.errors import HistoryError, InputError, UnavailableError
from shardstore.evm._live.endpoint import Endpoint
from shardstore.evm._live.node import Node, Segment, Unsettled
from shardstore.evm._live.rpc import Patience, Rpc
from shardstore.evm._log import Log
from shardstore.evm._logging import report

# This close to the head every block is given, so that a reorg always replaces a block that is known.
RECENT_BLOCKS = 64
REMEMBERED_BLOCKS = 4096


@dataclass(frozen=True, slots=True)
class Plan:
    endpoint: Endpoint
    log_filter: dict[str, Any]
    first_block: int
    last_block: int | None
    confirmations: int
    history: tuple[Clock, ...]
    concurrency: int
    patience: Patience


async def blocks_of(plan: Plan) -> AsyncGenerator[tuple[Clock, list[Log]], None]:
    client = httpx.AsyncClient(timeout=None)
    try:
        rpc = Rpc(plan.endpoint, client, plan.patience, plan.concurrency)
        async with aclosing(_Follower(plan, Node(rpc, plan.log_filter, plan.patience)).blocks()) as blocks:
            async for block in blocks:
                yield block
    finally:
        # An anyio scope that is cancelled would also cancel every await of the cleanup.
        with anyio.CancelScope(shield=True):
            await client.aclose()


class _Prefetcher:
    """Fetches the segments up to `target` ahead of their turn, a bounded number at a time."""

    def __init__(self, node: Node, concurrency: int, target: int, first_recent: int) -> None:
        self._node = node
        self._concurrency = concurrency
        self._target = target
        self._first_recent = first_recent
        self._pending: dict[int, tuple[int, asyncio.Task[Segment]]] = {}

    async def segment(self, start: int) -> Segment:
        # A segment may come back shorter than asked. What it leaves out is a gap, which is filled first.
        position = start
        for _ in range(self._concurrency):
            if position > self._target:
                break
            if position not in self._pending:
                if position > start and len(self._pending) >= 2 * self._concurrency:
                    break
                self._begin(position)
            position = self._pending[position][0] + 1
        segment = await self._pending[start][1]
        del self._pending[start]
        return segment

    def _begin(self, start: int) -> None:
        if start >= self._first_recent:
            self._pending[start] = start, asyncio.create_task(self._node.block(start))
            return
        stops = [start + self._node.width.blocks, self._target + 1, self._first_recent]
        end = min(stops + [later for later in self._pending if later > start]) - 1
        self._pending[start] = end, asyncio.create_task(self._node.range(start, end))

    async def aclose(self) -> None:
        tasks = [task for _, task in self._pending.values()]
        with anyio.CancelScope(shield=True):
            # A cancellation that meets one of httpx's own, as it connects, can be lost. So it is repeated.
            while running := [task for task in tasks if task.cancel()]:
                await asyncio.wait(running, timeout=0.1)
        for task in tasks:
            if not task.cancelled():
                task.exception()


class _Follower:
    def __init__(self, plan: Plan, node: Node) -> None:
        self._plan = plan
        self._node = node
        self._given = deque(plan.history, maxlen=max(len(plan.history), REMEMBERED_BLOCKS))
        resumes = bool(plan.history) and plan.first_block <= plan.history[-1].number + 1
        # No block below this is fetched. A resumed run must replace whatever it undoes.
        self._floor = 0 if resumes else plan.first_block
        self._replaced_first: Clock | None = None
        self._owes_undo = False
        self._failures = 0
        self._reported_head: int | None = None
        self._reported_start = False

    @property
    def _next(self) -> int:
        if self._given:
            return max(self._given[-1].number + 1, self._floor)
        return self._replaced_first.number if self._replaced_first else self._floor

    async def blocks(self) -> AsyncGenerator[tuple[Clock, list[Log]], None]:
        plan = self._plan
        while True:
            try:
                latest = await self._node.header()
                await self._drop_orphans(latest)
                target = latest.number - plan.confirmations
                if plan.last_block is not None:
                    if self._next > plan.last_block:
                        self._check_end(latest)
                        return
                    target = min(target, plan.last_block)
                if self._next > target:
                    if not self._given and not self._reported_start:
                        self._reported_start = True
                        report(
                            logging.WARNING,
                            "waiting for the first block",
                            first=self._next,
                            head=latest.number,
                        )
                    self._failures = 0
                    await asyncio.sleep(plan.patience.poll_seconds)
                    continue
                fetcher = _Prefetcher(self._node, plan.concurrency, target, latest.number - RECENT_BLOCKS + 1)
                async with aclosing(fetcher):
                    while self._next <= target:
                        for clock, logs in self._linked(await fetcher.segment(self._next)):
                            yield self._give(clock), logs
                continue
            except Unsettled as unsettled:
                problem = plan.endpoint.scrubbed(unsettled)
            await self._back_off(problem)

    async def _back_off(self, problem: str) -> None:
        self._failures += 1
        if self._failures > self._plan.patience.retries:
            raise UnavailableError(
                f"{self._node.endpoint} gave no usable answer in {self._failures} tries: {problem}. "
                "Check that the node is in sync and keeps these blocks, then run again."
            )
        report(logging.INFO, "asking the node again", problem=problem)
        await asyncio.sleep(self._plan.patience.back_off_seconds(self._failures - 1))

    def _linked(self, segment: Segment) -> list[tuple[Clock, list[Log]]]:
        first, blocks = segment
        if not self._given:
            # The very first block is always given. A database takes none below its first, and a reorg
            # could move the first log to an earlier block.
            return blocks if blocks[0][0].number == first.number else [(first, []), *blocks]
        tip = self._given[-1]
        if tip.number + 1 == first.number and not _is_named(tip, first.parent_id):
            raise Unsettled(f"block {first.number} does not follow block {tip.number}")
        return blocks

    def _give(self, clock: Clock) -> Clock:
        if self._given:
            clock = replace(clock, parent_id=self._given[-1].id)
        elif self._replaced_first:
            # Sharing the orphan's parent tells the database to undo that block too, and so all of them.
            clock = replace(clock, parent_id=self._replaced_first.parent_id)
        self._given.append(clock)
        self._owes_undo, self._failures = False, 0
        return clock

    async def _is_canonical(self, clock: Clock, latest: Clock) -> bool:
        if clock.id is None or clock.number == latest.number:
            return _is_named(clock, latest.id)
        if clock.number + 1 == latest.number:
            return _is_named(clock, latest.parent_id)
        return _is_named(clock, (await self._node.header(clock.number)).id)

    async def _drop_orphans(self, latest: Clock) -> None:
        """Forgets the given blocks that the node has replaced. One that it merely lacks may yet come."""
        given = self._given
        high = len(given) - 1
        while high >= 0 and given[high].number > latest.number:
            high -= 1
        if high < 0 or await self._is_canonical(given[high], latest):
            if high < len(given) - 1 and self._reported_head != latest.number:
                self._reported_head = latest.number
                report(logging.WARNING, "the node is behind", node_head=latest.number, head=given[-1].number)
            return
        low = -1
        while high - low > 1:
            middle = (low + high) // 2
            if await self._is_canonical(given[middle], latest):
                low = middle
            else:
                high = middle
        if low < 0:
            await self._check_replaceable(given[0], given[-1])
            self._replaced_first = given[0]
        report(logging.INFO, "reorg", first_orphan=given[high].number, head=given[-1].number)
        while len(given) > high:
            given.pop()
        self._owes_undo = True

    async def _check_replaceable(self, oldest: Clock, tip: Clock) -> None:
        """With no block in common, the run can go on only if it can start over from its oldest block."""
        if oldest.number > 0 and oldest.parent_id is not None:
            if oldest.number == self._plan.first_block:
                return
            if (await self._node.header(oldest.number)).parent_id == oldest.parent_id.lower():
                return
        raise HistoryError(
            f"None of the known blocks, {oldest.number} to {tip.number}, is on the chain at "
            f"{self._node.endpoint}: a reorg went deeper than the history, or this is another chain. "
            "Check the URL; or index again into a new state, with more undo_blocks or confirmations."
        )

    def _check_end(self, latest: Clock) -> None:
        if self._owes_undo:
            raise InputError(
                f"The blocks from {self._next} on were orphaned, but last_block is {self._plan.last_block}, "
                f"so nothing can replace them. Raise last_block, or undo the database to {self._next - 1}."
            )
        if self._given and self._given[-1].number > latest.number:
            raise Unsettled(
                f"its head is block {latest.number}, below block {self._given[-1].number}, which is already "
                f"indexed; if the chain was rolled back, undo the database to {latest.number}"
            )


def _is_named(clock: Clock, block_hash: str | None) -> bool:
    """A block without an id, from a file without hashes, has to be taken on trust."""
    return clock.id is None or clock.id.lower() == block_hash
