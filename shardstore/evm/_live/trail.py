"""The blocks that were given, starting with the database's history, and where the next one must fit.

Each block names the one given before it as its parent, so the consumer can find where to undo to.
"""

import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from shardstore import Clock
from shardstore._model.clock import trusted_clock
from shardstore.errors import HistoryError
from shardstore.evm._live.node import Node
from shardstore.evm._logging import report

REMEMBERED_BLOCKS = 4096


def is_named(clock: Clock, block_hash: str | None) -> bool:
    """A block without an id, from a file without hashes, has to be taken on trust."""
    return clock.id is None or clock.id.lower() == block_hash


class Trail:
    def __init__(self, history: Sequence[Clock], first_block: int | None) -> None:
        self.given = deque(history, maxlen=max(len(history), REMEMBERED_BLOCKS))
        self.first_block = first_block
        self.owes_undo = False
        self._replaced_first: Clock | None = None

    @property
    def next(self) -> int:
        if self.given:
            return self.given[-1].number + 1
        return self._replaced_first.number if self._replaced_first else self.first_block or 0

    def add(self, clock: Clock) -> Clock:
        """The clock to give."""
        if self.given:
            if clock.parent_id != self.given[-1].id:
                clock = trusted_clock(clock.number, clock.timestamp, clock.id, self.given[-1].id)
        elif self._replaced_first:
            # Sharing the orphan's parent tells the database to undo that block too, and so all of them.
            clock = replace(clock, parent_id=self._replaced_first.parent_id)
        self.given.append(clock)
        self.owes_undo = False
        return clock

    def take_back(self, clock: Clock) -> bool:
        """Forgets a block that the consumer dropped, and all after it, unless a reorg did that already."""
        if clock not in self.given:
            return False
        while self.given.pop() != clock:
            pass
        return True

    async def drop_orphans(self, node: Node, head: Clock) -> bool:
        """Forgets the blocks that the node has replaced, if any. One that it merely lacks may yet come."""
        given = self.given
        high = len(given) - 1
        while high >= 0 and given[high].number > head.number:
            high -= 1
        if high < 0 or await _is_canonical(node, given[high], head):
            return False
        # Most reorgs are shallow, so the search starts near the tip.
        low, step = high - 1, 1
        while low >= 0 and not await _is_canonical(node, given[low], head):
            high, step = low, 2 * step
            low = max(low - step, -1)
        while high - low > 1:
            middle = (low + high) // 2
            if await _is_canonical(node, given[middle], head):
                low = middle
            else:
                high = middle
        if low < 0:
            await self._check_replaceable(node, given[0], given[-1])
            self._replaced_first = given[0]
        report(logging.INFO, "reorg", first_orphan=given[high].number, head=given[-1].number)
        while len(given) > high:
            given.pop()
        self.owes_undo = True
        return True

    async def _check_replaceable(self, node: Node, oldest: Clock, tip: Clock) -> None:
        """With no block in common, the run can go on only if it can start over from its oldest block."""
        if oldest.number > 0 and oldest.parent_id is not None:
            if oldest.number == self.first_block:
                return
            rival = await canonical(node, oldest.number)
            if rival and rival.parent_id == oldest.parent_id.lower():
                return
        raise HistoryError(
            f"None of the known blocks, {oldest.number} to {tip.number}, is on the chain at "
            f"{node.endpoint}: a reorg went deeper than the history, or this is another chain. "
            "Check the URL; or index again into a new state, with more undo_blocks or confirmations."
        )


async def canonical(node: Node, number: int) -> Clock | None:
    header = (await node.headers.numbered([number]))[number]
    return header.clock if header else None


async def _is_canonical(node: Node, clock: Clock, head: Clock) -> bool:
    if clock.id is None or clock.number == head.number:
        return is_named(clock, head.id)
    if clock.number + 1 == head.number:
        return is_named(clock, head.parent_id)
    found = await canonical(node, clock.number)
    return found is not None and is_named(clock, found.id)
