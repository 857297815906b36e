"""Finds out whether a node has pruned the receipts of old blocks, which it then gives as empty."""

import asyncio
import math
from collections.abc import Iterable
from contextlib import suppress

from shardstore.evm._live.block_audit import BlockAudit, promises_logs
from shardstore.evm._live.headers import Branch, Header, Headers
from shardstore.evm._live.query import Query
from shardstore.evm._live.refusals import Refused
from shardstore.evm._live.replies import Finds

# How many blocks in a row are searched for a bloom, in steps. After them, only samples are.
_BLOCKS = (4, 24, 100, 256)
_SAMPLES = 24


class PruningProbe:
    def __init__(self, headers: Headers, blocks: BlockAudit) -> None:
        # Blocks that were seen to hold nothing, whose headers need not be fetched again.
        self.idle: set[int] = set()
        self._headers = headers
        self._blocks = blocks
        self._probing = asyncio.Lock()
        self._probed_from: int | None = None
        self._is_blind = False
        self._tells_of_receipts = True
        self._unchecked: list[Header] = []  # they hold something, but the node cannot be held to that
        self._sampled_before = math.inf

    async def start_at(self, query: Query, start: int, head: int) -> None:
        """Nodes prune the oldest first, so the logs of one early block vouch for all later ones."""
        async with self._probing:
            # A node that was left for its pruning comes back in time, perhaps still below where that ends.
            lacked = self._blocks.lacked
            is_probed = self._probed_from is not None and self._probed_from <= start and not lacked
            if is_probed or not self._blocks.may_be_pruned(start):
                return
            branch, numbers = Branch(self._headers), range(start, self._blocks.has_logs_from or head + 1)
            if await self._gives_first_match(query, numbers, branch):
                return
            self._is_blind = True
            for count in _BLOCKS:
                if await self._sample(numbers[:count], branch) or len(numbers) <= count:
                    self._is_blind = False
                    break
            if self._is_blind and lacked:
                await self._blocks.give_up(lacked, "")
            elif self._is_blind:
                # Uneven steps, since quiet chains often have logs at even ones.
                rest = numbers[_BLOCKS[-1] :]
                steps = (int(len(rest) ** (step / _SAMPLES)) - 1 for step in range(_SAMPLES))
                await self._sample(sorted({rest[step] for step in steps}), branch)
            await self._expect_any_log(query, head, branch)
            self._probed_from = start

    async def _expect_any_log(self, query: Query, head: int, branch: Branch) -> None:
        """With nothing else to go by, only a log of the query itself shows that early blocks are kept."""
        unchecked, self._unchecked = self._unchecked, []
        if unchecked:
            first = unchecked[0].clock.number
            early = await branch.get(range(first, min(first + _BLOCKS[1], head + 1)))
            with suppress(Refused):
                if await self._blocks.ask(query, early):
                    return
            self._blocks.doubt(first, "The first blocks give no logs, as if they were pruned")

    async def _gives_first_match(self, query: Query, numbers: range, branch: Branch) -> bool:
        """If the first block that may have the query's logs gives them, none was lost before it."""
        for count in _BLOCKS[:2]:
            if matching := [
                one for one in await branch.get(numbers[:count]) if self._blocks.may_match(one, query)
            ]:
                with suppress(Refused):
                    self._blocks.learn(finds := await self._blocks.ask(query, matching[:1]), branch)
                    return bool(finds)
                break
        return False

    async def look_before(self, finds: Finds) -> None:
        """On a chain so quiet that the probe met no bloom, the first logs may be where the pruning ends."""
        if self._is_blind and len(finds) > 1 and min(finds) < self._sampled_before:
            self._sampled_before = first = min(finds)
            reach = min(2 * (max(finds) - first) // (len(finds) - 1), _BLOCKS[-1])
            await self._sample(
                range(max(first - reach, self._probed_from or 0), first), Branch(self._headers)
            )

    async def _sample(self, numbers: Iterable[int], branch: Branch) -> bool:
        """Whether one of these blocks promises logs or receipts. The node is held to the first promise."""
        headers = await branch.get(numbers)
        self.idle.update(one.clock.number for one in headers if one.bloom == 0 and not one.has_transactions)
        promising = list(filter(promises_logs, headers))
        if promising:
            if not await self._blocks.demand_logs(promising[0], branch):
                self._unchecked.append(promising[0])
        elif self._tells_of_receipts and (busy := [one for one in headers if one.has_transactions]):
            # Some chains never fill their blooms in, but every transaction has a receipt.
            self._tells_of_receipts = await self._blocks.demand_receipts(busy[0])
            self._unchecked += [] if self._tells_of_receipts else busy[:1]
            return self._tells_of_receipts
        return bool(promising)
