"""The contracts to ask for on behalf of factories.

Segments are fetched ahead of their turn and may be of any branch, so these *candidates* are more than the
true children. The follower's `Matcher` makes the exact choice, block by block.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from shardstore.evm._filter import Factory
from shardstore.evm._live.query import Query
from shardstore.evm._live.replies import Finds
from shardstore.evm._log import Log
from shardstore.evm._matcher import children_in


def name_of(factory: Factory) -> str:
    """What tells its children in the cache."""
    return repr((factory.address, factory.field, factory._layout))


class Candidates:
    """Each has a *rank*, the count of all that were known before it. None is ever dropped."""

    def __init__(self, factories: Iterable[Factory]) -> None:
        self.count = 0
        self._factories = {name_of(factory): factory for factory in factories}
        self._known: dict[str, dict[str, tuple[int, int]]] = {name: {} for name in self._factories}

    def add(self, finds: Finds) -> int:
        """Takes the children that these logs create. Returns the `count` at which all of them were known."""
        needed = 0
        for name, factory in self._factories.items():
            known = self._known[name]
            for number, found in finds.items():
                for child in children_in(factory, found.logs):
                    rank, born = known.get(child, (self.count, number))
                    self.count += child not in known
                    known[child] = rank, min(born, number)
                    needed = max(needed, rank + 1)
        return needed

    def size(self, query: Query) -> int:
        return len(self._known[query.factory or ""])

    def listed(self, query: Query) -> Query | None:
        """The query with its children's addresses, or `None` if there are none."""
        before = query.born_before
        known = self._known[query.factory or ""].items()
        addresses = tuple(sorted(child for child, (_, born) in known if before is None or born < before))
        return Query((addresses, *query.lists[1:])) if addresses else None

    def unlisted(self, query: Query) -> Query:
        """The query for the same events of any contract."""
        return replace(query, factory=None, born_from=0, born_before=None)

    def select(self, query: Query, logs: list[Log]) -> list[Log]:
        known = self._known[query.factory or ""]
        return [log for log in logs if log.address in known]


class Frontier:
    """How far the factories' logs are known without a gap, as segments come in out of order."""

    def __init__(self, start: int) -> None:
        self._next = start
        self._ahead: list[tuple[int, int]] = []
        self._moved = asyncio.Event()

    async def reach(self, start: int, end: int) -> None:
        """Adds a range, and waits for all before it."""
        self._ahead.append((start, end))
        self._ahead.sort(reverse=True)
        while self._ahead and self._ahead[-1][0] <= self._next:
            self._next = max(self._next, self._ahead.pop()[1] + 1)
        self._moved.set()
        self._moved = asyncio.Event()
        while self._next <= end:
            await self._moved.wait()
