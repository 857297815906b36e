"""Fetches segments ahead of their turn, a bounded number at a time."""

import asyncio

from shardstore.evm._live.segments import Fetcher, Segment
from shardstore.evm._live.tasks import end


class Prefetcher:
    def __init__(self, fetcher: Fetcher, target: int) -> None:
        self._fetcher = fetcher
        self._concurrency = fetcher.node.rpc.manners.concurrency
        self._target = target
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
            last, task = self._pending[position]
            is_fetched = task.done() and not task.exception()
            position = (task.result().end if is_fetched else last) + 1
        segment = await self._pending[start][1]
        del self._pending[start]
        return segment

    def _begin(self, start: int) -> None:
        stop = min([self._target + 1, *(later for later in self._pending if later > start)])
        last = self._fetcher.end_for(start, stop - 1)
        self._pending[start] = last, asyncio.create_task(self._fetcher.segment(start, last))

    async def aclose(self) -> None:
        await end([task for _, task in self._pending.values()])
