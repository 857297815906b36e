"""One URL's headers and logs, asked for in sizes that its provider accepts."""

import logging

from shardstore.errors import UnavailableError
from shardstore.evm._live.block_audit import FEW_BLOCKS, BlockAudit, Doubts
from shardstore.evm._live.headers import Headers, View
from shardstore.evm._live.limit import Limit
from shardstore.evm._live.pruning import PruningProbe
from shardstore.evm._live.query import Query
from shardstore.evm._live.range_audit import RangeAudit
from shardstore.evm._live.refusals import Cause, Refused, Unsettled
from shardstore.evm._live.replies import Finds, merged
from shardstore.evm._live.rpc import Rpc
from shardstore.evm._live.tasks import together
from shardstore.evm._logging import report

RANGE_BLOCKS_FIRST = 16
RANGE_BLOCKS_MAX = 100_000
RANGE_LOGS_AIM = 5_000
LIST_VALUES_MAX = 1_000


class LogsRefused(Unsettled):
    """The least that could be asked was refused."""


class TooManyLogs(UnavailableError):
    """One block has more logs than the provider gives."""


class Node:
    def __init__(self, rpc: Rpc, doubts: Doubts) -> None:
        self.rpc = rpc
        self.endpoint = rpc.endpoint
        self.headers = Headers(rpc)
        self.width = Limit(RANGE_BLOCKS_FIRST, RANGE_BLOCKS_MAX)
        self.needs_addresses_until = 0.0
        self._values = Limit(LIST_VALUES_MAX, LIST_VALUES_MAX)
        self._blocks = BlockAudit(rpc, self.headers, doubts)
        self._probe = PruningProbe(self.headers, self._blocks)
        self._ranges = RangeAudit(rpc, self.headers, self._blocks, self._probe)

    @property
    def is_suspect(self) -> bool:
        """Whether it was caught leaving logs out, and so is checked harder."""
        return self._blocks.is_suspect

    async def logs(self, query: Query, start: int, end: int, view: View) -> tuple[int, Finds]:
        """The logs from `start` to `end`, or to an earlier block if so many are refused; and that block."""
        answers: list[Finds] = []
        waiting = [query]
        while waiting:
            if any(part.longest > self._values.size for part in waiting):
                waiting = [small for part in waiting for small in part.split(self._values.size)]
            count = self.rpc.manners.concurrency if answers else 1
            wave, waiting = waiting[:count], waiting[count:]
            for part, answer in zip(
                wave, await together(self._part(part, start, end, view) for part in wave), strict=True
            ):
                if answer is None:
                    waiting.append(part)
                else:
                    end = min(end, answer[0])
                    answers.append(answer[1])
        return end, {number: found for number, found in merged(answers).items() if number <= end}

    async def _part(self, query: Query, start: int, end: int, view: View) -> tuple[int, Finds] | None:
        """`None` if the query's lists must be split."""
        if not view.is_recent:
            await self._probe.start_at(query, start, view.head.number)
        is_by_hash = view.is_recent and (end - start < FEW_BLOCKS or not self.width.may_take(end - start + 1))
        while True:
            if not view.is_recent:
                end = min(end, start + self.width.size - 1)
            width = end - start + 1
            try:
                finds = await self._ask(query, start, end, view, is_by_hash or width == 1)
                break
            except Refused as refusal:
                report(logging.DEBUG, "asking for less", blocks=width, refusal=str(refusal))
                is_list = refusal.cause is Cause.LONG_LIST
                if query.longest > 1 and (is_list or is_by_hash or width == 1):
                    self._values.refused(query.longest, is_list)
                    return None
                if is_by_hash or width == 1:
                    raise self._failure(start, width, refusal) from None
                is_by_hash = view.is_recent
                if not view.is_recent or refusal.cause is Cause.TOO_LARGE:
                    self.width.refused(width, refusal.cause is Cause.TOO_LARGE)
        self._values.served(query.longest)
        finds = await self._blocks.uncapped(query, finds)
        if not view.is_recent:
            count = sum(len(found.logs) for found in finds.values())
            self.width.served(width, may_grow=count <= RANGE_LOGS_AIM // 2)
            if count > 2 * RANGE_LOGS_AIM:
                self.width.prefer(width * RANGE_LOGS_AIM // count)
        return end, finds

    async def _ask(self, query: Query, start: int, end: int, view: View, is_by_hash: bool) -> Finds:
        if view.is_recent and not is_by_hash:
            return await self._ranges.recent(query, start, end, view)
        if not is_by_hash:
            last = await view.branch.last(start, end)
            if last and last.number > start:
                return await self._ranges.old(query, start, last.number, view)
        headers = await view.branch.get(range(start, end + 1))
        finds = await self._blocks.ask(query, headers)
        self._blocks.learn(finds, view.branch)
        return finds | await self._blocks.insist(
            query, [one for one in headers if one.clock.number not in finds]
        )

    def _failure(self, start: int, width: int, refusal: Refused) -> Exception:
        block = f"block {start}" if width == 1 else f"a block from {start} to {start + width - 1}"
        if refusal.cause is Cause.TOO_LARGE:
            return TooManyLogs(
                f"{self.endpoint} refuses even the logs of {block} alone: {refusal}. "
                "Narrow the address and topic filters, or use a provider with a higher limit."
            )
        return LogsRefused(f"the logs of {block} were refused: {refusal}")
