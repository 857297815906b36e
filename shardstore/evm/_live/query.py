"""One question for `eth_getLogs`, and the arithmetic of splitting it and of taking another away from it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from shardstore.evm._filter import Topics
from shardstore.evm._log import Log
from shardstore.evm._matcher import has_topics

_POSITIONS = 5


@dataclass(frozen=True)
class Query:
    """`lists` has the addresses, then each of the four topics: sorted alternatives, or `None` for any.

    With `factory`, the addresses are the children that it named from `born_from` on. `born_before` leaves
    out the later ones. Such a query is given its addresses only when it is sent.
    """

    lists: Topics
    factory: str | None = None
    born_from: int = 0
    born_before: int | None = None

    @classmethod
    def of(cls, addresses: tuple[str, ...] | None, topics: Topics) -> Self:
        return cls((addresses, *topics, *[None] * (_POSITIONS - 1 - len(topics))))

    @cached_property
    def longest(self) -> int:
        return max(len(values or ()) for values in self.lists)

    @cached_property
    def params(self) -> dict[str, Any]:
        addresses, *topics = self.lists
        while topics and topics[-1] is None:
            topics.pop()
        return ({"address": addresses} if addresses else {}) | ({"topics": topics} if topics else {})

    @cached_property
    def _sets(self) -> list[frozenset[str] | None]:
        return [None if values is None else frozenset(values) for values in self.lists]

    def select(self, logs: Iterable[Log]) -> list[Log]:
        addresses, topics = self._sets[0], self._sets[1 : 1 + len(self.params.get("topics", ()))]
        return [
            log
            for log in logs
            if (addresses is None or log.address in addresses) and has_topics(log.topics, topics)
        ]

    def _with(self, at: int, values: tuple[str, ...] | None) -> Self:
        return replace(self, lists=(*self.lists[:at], values, *self.lists[at + 1 :]))

    def split(self, most: int) -> list[Self]:
        """Queries whose lists hold at most `most` values, and that together ask the same."""
        for at, values in enumerate(self.lists):
            if values and len(values) > most:
                parts = (
                    self._with(at, values[start : start + most]) for start in range(0, len(values), most)
                )
                return [small for part in parts for small in part.split(most)]
        return [self]

    def overlaps(self, other: "Query") -> bool:
        if other.factory != self.factory and (other.factory or other.lists[0]):
            return False
        pairs = zip(self._sets, other._sets, strict=True)
        return not any(mine and theirs and mine.isdisjoint(theirs) for mine, theirs in pairs)

    def without(self, other: "Query") -> list[Self] | None:
        """What is left to ask, given `other`'s answer. `None` if that answer is of no help."""
        pairs = list(zip(self._sets, other._sets, strict=True))
        # A node cannot be asked for "any but these".
        if not self.overlaps(other) or any(theirs and not mine for mine, theirs in pairs):
            return None
        left, shared = [], self
        if other.factory and other.born_from > self.born_from:
            if self.born_before is not None and self.born_before <= other.born_from:
                return None
            left.append(replace(self, born_before=other.born_from))
        for at, (mine, theirs) in enumerate(pairs):
            if mine and theirs and not mine <= theirs:
                left.append(shared._with(at, tuple(sorted(mine - theirs))))
                shared = shared._with(at, tuple(sorted(mine & theirs)))
        return left


def fewest(queries: Iterable[Query]) -> list[Query]:
    """The same logs in fewer queries: two that differ in one list become one, and one inside another goes."""
    kept: list[Query] = []
    for query in queries:
        if any(query.without(other) == [] for other in kept):
            continue
        for other in list(kept):
            differing = [at for at in range(_POSITIONS) if query.lists[at] != other.lists[at]]
            if other.without(query) == []:
                kept.remove(other)
            elif len(differing) == 1 and query.factory == other.factory:
                (at,) = differing
                kept.remove(other)
                query = query._with(at, tuple(sorted({*(query.lists[at] or ()), *(other.lists[at] or ())})))
        kept.append(query)
    return kept
