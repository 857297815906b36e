"""Asks one node for the logs of a range, and checks that it left none out.

A backend that lags and a provider that caps results both lose the end of a reply, without an error. So a
log vouches for the blocks before its own, and the doubt is about the *tail*: from the last log to the end.

- The tail is asked for again, in one batch with the last header, which a lagging backend cannot give.
- A load balancer may split that batch. So the tail's blooms are read too, and a block that may match is
  asked for by hash: all such blocks within the *margin* of the head, and elsewhere as a budget allows.
"""

import asyncio
from typing import Any

from shardstore import Clock
from shardstore.evm._live.block_audit import BlockAudit
from shardstore.evm._live.headers import LAG_RETRIES, Branch, Headers, View, header_call, header_of
from shardstore.evm._live.json_bodies import Call
from shardstore.evm._live.pruning import PruningProbe
from shardstore.evm._live.query import Query
from shardstore.evm._live.refusals import Cause, Refused, Unsettled
from shardstore.evm._live.replies import Finds, finds_of
from shardstore.evm._live.rpc import Need, Rpc
from shardstore.evm._live.tasks import together

MARGIN_SECONDS = 300
MARGIN_BLOCKS_MIN = 128
MARGIN_BLOCKS_MAX = 4096
# The budget grows by one bloom for each range, and for every second block with logs.
BLOOM_BUDGET_FIRST = 256
BLOOM_BUDGET_MAX = 1024
# A whole block is large, and a busy chain's blooms often match falsely. This one grows by an eighth a range.
WHOLE_BLOCK_BUDGET = 32
_SECOND_OPINIONS_MAX = 6
_CAP_STEP = 50
_BLOCKS_WITHOUT_BATCHES_MAX = 8


def _call(query: Query, start: int, end: int) -> Call:
    return "eth_getLogs", [query.params | {"fromBlock": hex(start), "toBlock": hex(end)}]


def _count(finds: Finds, number: int) -> int:
    return len(finds[number].logs) if number in finds else 0


def _may_be_capped(finds: Finds) -> bool:
    """Caps are round numbers."""
    return bool(finds) and sum(len(found.logs) for found in finds.values()) % _CAP_STEP == 0


class RangeAudit:
    """Its methods raise `Refused` where a narrower range, or asking by hash, may do better."""

    def __init__(self, rpc: Rpc, headers: Headers, blocks: BlockAudit, probe: PruningProbe) -> None:
        self._probe = probe
        self._rpc = rpc
        self._headers = headers
        self._blocks = blocks
        self._measuring = asyncio.Lock()
        self._margin_blocks = 0
        self._budget: float = BLOOM_BUDGET_FIRST
        self._whole_block_budget: float = WHOLE_BLOCK_BUDGET

    async def old(self, query: Query, start: int, end: int, view: View) -> Finds:
        finds = await self._agreed(query, start, end, view)
        await self._probe.look_before(finds)
        margin = await self._margin_start(view.head, start)
        empty = range(max(finds, default=start - 1) + 1, end + 1)
        near = range(max(empty.start, margin), end + 1)
        far = self._affordable(range(empty.start, min(margin, end + 1)), len(finds))
        # Near the head, the reply may be of another branch. The header of its last log would show that.
        witness = [max(finds, default=end)] if end >= margin else []
        headers = await view.branch.get(sorted({*witness, *(set(far) - self._probe.idle), *near, end}))
        self._blocks.learn(finds, view.branch)
        doubted = [one for one in headers if one.clock.number in empty and self._blocks.may_match(one, query)]
        await self._expect_none(await self._blocks.ask(query, doubted), end, view)
        insisted = [one for one in doubted if one.clock.number in near or self._can_afford_whole_block()]
        await self._expect_none(await self._blocks.insist(query, insisted), end, view)
        return finds

    async def recent(self, query: Query, start: int, end: int, view: View) -> Finds:
        """All headers are fetched anyway. The range saves asking by hash for the blocks before its tail."""
        steps: list[Any] = [self._ask(query, start, end), view.branch.get(range(start, end + 1))]
        answer, headers = await together(steps)
        finds: Finds = answer
        self._blocks.learn(finds, view.branch)
        tail = max(finds, default=start)
        front = min(finds) if _may_be_capped(finds) else None
        # Without batches, a fast chain would outrun two requests for each block.
        goes_by_blooms = self._rpc.batch.size == 1 and end - start >= _BLOCKS_WITHOUT_BATCHES_MAX
        doubted = [
            one
            for one in headers
            if one.clock.number in (front, tail)
            or (one.clock.number > tail and (not goes_by_blooms or one.bloom is None))
            or (one.clock.number not in finds and self._blocks.may_match(one, query))
        ]
        for number, found in (await self._blocks.ask(query, doubted)).items():
            if number not in finds or len(found.logs) > len(finds[number].logs):
                finds[number] = found
        self._blocks.learn(finds, view.branch)
        return finds | await self._blocks.insist(
            query, [one for one in doubted if one.clock.number not in finds]
        )

    async def _agreed(self, query: Query, start: int, end: int, view: View) -> Finds:
        """The reply, once another agrees with its tail. A suspect node must also agree with all of it."""
        finds = await self._ask(query, start, end)
        await self._check_front(query, finds, start, end, view)
        agreements = 0
        for _ in range(_SECOND_OPINIONS_MAX):
            first = start if self._blocks.is_suspect and not agreements else max(finds, default=start)
            again = await self._ask_with_end(query, first, end, view.branch)
            if any(finds[number].id != again[number].id for number in finds.keys() & again.keys()):
                raise Unsettled(f"a block up to {end} was replaced while its range was fetched")
            more = {
                number: found for number, found in again.items() if len(found.logs) > _count(finds, number)
            }
            fewer = [n for n, found in finds.items() if n >= first and len(found.logs) > _count(again, n)]
            if more or fewer:
                await self._caught(min([*more, *fewer]), end, view)
                finds, agreements = finds | more, 0 if more else agreements
            elif (agreements := agreements + 1) > self._blocks.is_suspect:
                return finds
        raise Refused(f"the replies for the blocks from {start} to {end} keep differing")

    async def _check_front(self, query: Query, finds: Finds, start: int, end: int, view: View) -> None:
        """A cap may keep the newest logs instead of the oldest."""
        if _may_be_capped(finds):
            front = await self._ask(query, start, min(finds))
            lacking = {n: found for n, found in front.items() if len(found.logs) > _count(finds, n)}
            await self._expect_none(lacking, end, view)

    def _affordable(self, numbers: range, blocks_with_logs: int) -> range:
        least = BLOOM_BUDGET_FIRST / 2 if self._blocks.is_suspect else 0
        self._budget = min(max(self._budget + 1 + blocks_with_logs / 2, least), BLOOM_BUDGET_MAX)
        self._whole_block_budget = min(self._whole_block_budget + 1 / 8, WHOLE_BLOCK_BUDGET)
        if len(numbers) > self._budget / 2:
            # The ranges that are under way beside this one need some too.
            numbers = numbers[: int(self._budget / 2)]
        self._budget -= len(numbers)
        return numbers

    def _can_afford_whole_block(self) -> bool:
        is_affordable = self._whole_block_budget >= 1
        self._whole_block_budget -= is_affordable
        return is_affordable

    async def _ask(self, query: Query, start: int, end: int) -> Finds:
        method, params = _call(query, start, end)
        if (reply := await self._rpc.call(method, *params, need=Need.SHRINKABLE)) is None:
            raise Refused("the reply to eth_getLogs is null")
        finds = finds_of(reply, start, end)
        self._blocks.longest_reply = max(self._blocks.longest_reply, len(reply))
        return finds

    async def _ask_with_end(self, query: Query, start: int, end: int, branch: Branch) -> Finds:
        calls = [header_call(end), _call(query, start, end)]
        for failures in range(2 * LAG_RETRIES):
            if failures:
                await self._rpc.pause(failures // 2)
            header, logs = await self._rpc.call_many(calls, Need.SHRINKABLE, as_one=True)
            if isinstance(logs, Refused) and logs.cause is not Cause.MISSING:
                raise logs
            if isinstance(header, dict) and not isinstance(logs, Refused | None):
                branch.note(end, header_of(header, end))
                return finds_of(logs, start, end)
        raise Refused(f"the backend that gives the logs does not have block {end}")

    async def _expect_none(self, finds: Finds, end: int, view: View) -> None:
        if finds:
            await self._caught(min(finds), end, view)
            raise Refused(f"the reply for a range lacks the logs of block {min(finds)}")

    async def _caught(self, number: int, end: int, view: View) -> None:
        """A reply lacked logs of this block, unless a reorg explains it."""
        await view.branch.look_again([end])
        if number < await self._margin_start(view.head, number):
            self._blocks.suspect(number)
            if (depth := view.head.number - number) < MARGIN_BLOCKS_MAX:
                self._margin_blocks = max(self._margin_blocks, depth + MARGIN_BLOCKS_MIN)

    async def _margin_start(self, head: Clock, start: int) -> int:
        """The first block that a healthy backend may yet lack, or `start` if that is one for sure."""
        if start > head.number - MARGIN_BLOCKS_MIN:
            # A node that began from a snapshot may not have the header to measure by.
            return start
        async with self._measuring:
            if not self._margin_blocks:
                number = head.number - MARGIN_BLOCKS_MIN
                blocks = MARGIN_BLOCKS_MIN
                for older in await Branch(self._headers).get(range(max(0, number - 1), max(0, number + 1))):
                    seconds = max(1, (head.timestamp or 0) - (older.clock.timestamp or 0))
                    blocks = max(MARGIN_BLOCKS_MIN * MARGIN_SECONDS // seconds, MARGIN_BLOCKS_MIN)
                self._margin_blocks = min(blocks, MARGIN_BLOCKS_MAX)
        return head.number - self._margin_blocks + 1
