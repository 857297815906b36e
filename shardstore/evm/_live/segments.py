"""Fetches one run of blocks, all of one branch, from the cache and a node."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from shardstore import Clock
from shardstore._model.clock import trusted_clock
from shardstore.evm._live.archive import Archive, Record, packed
from shardstore.evm._live.children import Candidates, Frontier
from shardstore.evm._live.headers import Branch, Header, View
from shardstore.evm._live.node import LogsRefused, Node, TooManyLogs
from shardstore.evm._live.query import Query
from shardstore.evm._live.refusals import Denied, Unsettled
from shardstore.evm._live.replies import Finds, merged, narrowed
from shardstore.evm._live.tasks import together
from shardstore.evm._live.trail import REMEMBERED_BLOCKS
from shardstore.evm._live.transactions import Transaction, Transactions, Wanted
from shardstore.evm._log import Log

# This close to the head every block is given, so that a reorg always replaces a block that is known.
RECENT_BLOCKS = 64
EVERY_BLOCK_WIDTH_MAX = 400
# With more children, their events are asked for from any contract, which costs the same however many.
LISTED_CHILDREN_MAX = 1_000
_SECONDS_WITH_LISTS = 600


@dataclass(frozen=True, slots=True)
class Order:
    """What to fetch of each block. `queries` include the factories' own logs."""

    queries: Sequence[Query]
    of_children: Sequence[Query] = ()
    needs_times: bool = True
    every_block: bool = False
    transactions: bool = False


class Segment(NamedTuple):
    """The blocks through `end` that have logs, and always the last. `first` is the first that exists.

    Its children's logs are those of the first `candidates_asked`, and it creates the first `candidates_made`.
    """

    first: Clock | None
    end: int
    blocks: list[tuple[Clock, list[Log]]]
    candidates_asked: int
    candidates_made: int
    transactions: dict[Wanted, Transaction]
    record: Record


@dataclass(slots=True)
class _Draft:
    """A segment under way. `end` falls where the provider refuses so many blocks."""

    start: int
    end: int
    view: View
    cached_clocks: dict[int, Clock | None] = field(default_factory=dict)
    fetched: dict[Query, Finds] = field(default_factory=dict)

    def within(self, finds: Finds) -> Finds:
        return {number: found for number, found in finds.items() if self.start <= number <= self.end}


@dataclass(frozen=True, slots=True)
class Fetcher:
    """Serves one round: from one look at the head until the blocks up to it are given."""

    order: Order
    node: Node
    head: Header
    archive: Archive
    candidates: Candidates
    frontier: Frontier
    transactions: Transactions

    def end_for(self, start: int, end: int) -> int:
        """Where a segment that begins at `start` should end, at `end` or before."""
        first_recent = self.head.clock.number - RECENT_BLOCKS + 1
        if start <= self.archive.final:
            end = min(end, self.archive.final)
        is_cached = True
        for query in (*self.order.queries, *self.order.of_children):
            _, missing, end = self.archive.coverage(query, start, end)
            is_cached &= not missing
        if start >= first_recent:
            return end
        end = min(end, first_recent - 1)
        if self.order.every_block:
            end = min(end, start + EVERY_BLOCK_WIDTH_MAX - 1)
        return end if is_cached else min(end, start + self.node.width.size - 1)

    async def segment(self, start: int, end: int) -> Segment:
        head = self.head.clock
        view = View(Branch(self.node.headers), head, start > head.number - RECENT_BLOCKS)
        if end == head.number:
            view.branch.note(end, self.head)
        draft = _Draft(start, end, view)
        # Recent blocks are linked one by one, and no reorg that can be undone reaches very old ones.
        is_settled = view.is_recent or end <= max(self.archive.final, head.number - REMEMBERED_BLOCKS)
        if not view.is_recent:
            await self._clocks(draft, [end, start])
            anchors = [one.number for one in await self._bounds(draft)]
        finds = merged(await together(self._logs(draft, query) for query in self.order.queries))
        made = self.candidates.add(draft.within(finds))
        if self.order.of_children:
            await self.frontier.reach(start, draft.end)
        asked = self.candidates.count
        of_children = await together(self._logs(draft, query) for query in self.order.of_children)
        finds = draft.within(merged([finds, *of_children]))
        is_whole = view.is_recent or self.order.every_block
        untimed = [
            number for number, found in finds.items() if not found.timestamp and self.order.needs_times
        ]
        clocks = await self._clocks(draft, range(start, draft.end + 1) if is_whole else [draft.end, *untimed])
        bounds = await self._bounds(draft)
        if not is_settled:
            # A block's hash stands for all before it: if it is unchanged, every answer was of its branch.
            await view.branch.look_again(anchors)
        view.branch.check(finds)
        given = {clock.number: clock for clock in [*clocks, *bounds[-1:]]}
        for number, found in finds.items():
            if number not in given:
                given[number] = trusted_clock(number, found.timestamp, found.id, None)
            elif given[number].id != found.id:
                raise Unsettled(f"the logs given for block {number} do not fit its header or the range")
        if bounds and bounds[0].number in given:
            given[bounds[0].number] = bounds[0]
        blocks = [(given[number], finds[number].logs if number in finds else []) for number in sorted(given)]
        return Segment(
            bounds[0] if bounds else None,
            draft.end,
            blocks,
            asked,
            made,
            await self._transactions(blocks) if self.order.transactions else {},
            self._record(draft, [*clocks, *bounds]),
        )

    async def _clocks(self, draft: _Draft, numbers: Iterable[int]) -> list[Clock]:
        """Those of the blocks that exist."""
        numbers, cached = list(dict.fromkeys(numbers)), draft.cached_clocks
        cached |= await self.archive.clocks([number for number in numbers if number not in cached])
        headers = await draft.view.branch.get([number for number in numbers if number not in cached])
        return [*filter(None, map(cached.get, numbers)), *[header.clock for header in headers]]

    async def _bounds(self, draft: _Draft) -> list[Clock]:
        """The first and the last block that exist, if any does."""
        bounds = []
        for numbers in (range(draft.start, draft.end + 1), range(draft.end, draft.start - 1, -1)):
            for number in numbers:
                if found := await self._clocks(draft, [number]):
                    bounds += found
                    break
        return bounds

    async def _logs(self, draft: _Draft, query: Query) -> Finds:
        parts: list[Finds | None] = [None]
        while None in parts:
            spans, missing, draft.end = self.archive.coverage(query, draft.start, draft.end)
            parts = [await self.archive.read(span) for span in spans]
        answers = [
            draft.within(part or {})
            if span.query == query
            else narrowed(draft.within(part or {}), query.select)
            for span, part in zip(spans, parts, strict=True)
        ]
        ask = self._ask_for_children if query.factory else self._ask
        finds = merged([*answers, *await together(ask(draft, part) for part in missing)])
        if missing:
            draft.fetched[query] = finds
        return finds

    async def _ask(self, draft: _Draft, query: Query) -> Finds:
        end, finds = await self.node.logs(query, draft.start, draft.end, draft.view)
        draft.end = min(draft.end, end)
        return finds

    async def _ask_for_children(self, draft: _Draft, query: Query) -> Finds:
        is_many = self.candidates.size(query) > LISTED_CHILDREN_MAX and query.born_before is None
        tries_any = is_many and time.monotonic() > self.node.needs_addresses_until
        if tries_any:
            try:
                finds = await self._ask(draft, self.candidates.unlisted(query))
                return narrowed(finds, partial(self.candidates.select, query))
            except (LogsRefused, TooManyLogs, Denied):
                pass
        listed = self.candidates.listed(query)
        finds = await self._ask(draft, listed) if listed else {}
        if tries_any:
            self.node.needs_addresses_until = time.monotonic() + _SECONDS_WITH_LISTS
        return finds

    async def _transactions(self, blocks: list[tuple[Clock, list[Log]]]) -> dict[Wanted, Transaction]:
        """One that the node lacks is left out. That is an error only if a handler asks for it."""
        wanted = [
            (clock, name)
            for clock, logs in blocks
            for name in dict.fromkeys(log.transaction_hash for log in logs)
            if name
        ]
        answers = await self.transactions.fetch(self.node, wanted)
        return {one: answer for one, answer in answers.items() if isinstance(answer, Transaction)}

    def _record(self, draft: _Draft, used: list[Clock]) -> Record:
        if not self.archive.is_keeping:
            return Record(draft.start, draft.end, {}, {})
        clocks: dict[int, Clock | None] = {
            number: None for number, one in draft.view.branch.seen.items() if not one
        }
        clocks |= {clock.number: clock for clock in used}
        return Record(
            draft.start,
            draft.end,
            {query: packed(draft.within(finds)) for query, finds in draft.fetched.items()},
            {n: clock for n, clock in clocks.items() if n <= draft.end and n not in draft.cached_clocks},
        )
