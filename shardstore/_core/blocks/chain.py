"""The kept blocks, and the rules for what may follow them."""

from __future__ import annotations

from collections import deque
from typing import Any

from shardstore._model.clock import Clock
from shardstore.errors import BlockError, DuplicateBlockError, ForkError, HistoryError


class Link:
    """One block of the chain. `latest` is the highest timestamp up to it, or -1: times may step back."""

    __slots__ = ("clock", "cursor", "is_inside_bundle", "latest", "number", "position", "seq")

    def __init__(self, seq: int, position: str, clock: Clock, cursor: str | None, latest: int) -> None:
        self.seq = seq
        self.position = position
        self.clock = clock
        self.number: int = clock.number
        self.cursor = cursor
        self.latest = latest
        self.is_inside_bundle = False  # so that the state after it is costly to work out

    def to_wire(self) -> list[object]:
        return [self.seq, self.position, clock_to_wire(self.clock), self.cursor, self.latest]


def clock_to_wire(clock: Clock) -> list[object]:
    return [clock.number, clock.timestamp, clock.id, clock.parent_id]


def link_from_wire(wire: Any) -> Link:
    return Link(wire[0], wire[1], Clock(*wire[2]), wire[3], wire[4])


class Chain:
    """`links` ends with the head. The oldest can be undone to, and itself undone only while `whole`."""

    def __init__(self) -> None:
        self.links: deque[Link] = deque()
        self.head: Link | None = None
        self.first_number = -1
        self.whole = True

    def copy(self) -> Chain:
        chain = Chain()
        chain.reset(list(self.links), self.first_number, self.whole)
        return chain

    def reset(self, links: list[Link], first_number: int, whole: bool) -> None:
        self.links = deque(links)
        self.head = links[-1] if links else None
        self.first_number = first_number
        self.whole = whole

    def depth(self) -> int:
        """How many blocks can be undone."""
        return len(self.links) if self.whole else len(self.links) - 1

    def next_link(self, seq: int, position: str, clock: Clock, cursor: str | None) -> Link:
        latest = -1 if self.head is None else self.head.latest
        timestamp = clock.timestamp
        return Link(seq, position, clock, cursor, latest if timestamp is None else max(latest, timestamp))

    def push(self, link: Link) -> None:
        if self.head is None:
            self.first_number = link.number
        self.links.append(link)
        self.head = link

    def trim(self, depth: int) -> list[Link]:
        """Returns the blocks that are no longer kept."""
        links = self.links
        gone: list[Link] = []
        if len(links) > depth:
            self.whole = False
            while len(links) > depth + 1:
                gone.append(links.popleft())
        return gone

    def above(self, number: int) -> list[Link]:
        """The blocks that undoing to `number` takes back, oldest first."""
        if not self.whole and number < self.links[0].number:
            raise HistoryError(
                f"cannot undo to block {number}: the oldest kept block is {self.links[0].number}. "
                "Index again from the start, with more undo_blocks."
            )
        found: list[Link] = []
        for link in reversed(self.links):
            if link.number <= number:
                break
            found.append(link)
        found.reverse()
        return found

    def pop(self, count: int) -> None:
        for _ in range(count):
            self.links.pop()
        self.head = self.links[-1] if self.links else None

    def find(self, number: int) -> Link | None:
        for link in reversed(self.links):
            if link.number <= number:
                return link if link.number == number else None
        return None

    def check(self, clock: Clock) -> None:
        head = self.head
        if head is None:
            return
        number: int = clock.number
        if number > head.number:
            if _differ(clock.parent_id, head.clock.id):
                raise self._fork(
                    clock, f"its parent is {clock.parent_id}, but head {head.number} is {head.clock.id}"
                )
            return
        if number < self.first_number:
            raise BlockError(
                f"block {number} is below this database's first block, {self.first_number}. "
                "Blocks must come in order: index into a new state, from the earliest block on."
            )
        if number >= self.links[0].number:
            kept = self.find(number)
            if kept is None:
                raise self._fork(clock, f"the chain up to head {head.number} has no such block")
            if _differ(clock.id, kept.clock.id):
                raise self._fork(clock, f"it is {clock.id}, but {kept.clock.id} was applied")
        raise DuplicateBlockError(
            f"block {number} was applied already; the head is {head.number}. Skip it, or undo first."
        )

    def _fork(self, clock: Clock, reason: str) -> ForkError:
        ancestor = self._ancestor(clock)
        if ancestor is None:
            remedy = "No kept block is known to be shared. Give the branch from where it parts, or undo."
        else:
            remedy = f"Undo to block {ancestor}, then give it again."
        return ForkError(f"block {clock.number} is on another branch: {reason}. {remedy}", ancestor)

    def _ancestor(self, clock: Clock) -> int | None:
        if clock.parent_id is None:
            return None
        for link in reversed(self.links):
            if link.clock.id == clock.parent_id:
                return link.number
        for link in self.links:
            if link.clock.parent_id == clock.parent_id:
                return link.number - 1
        return None


def _differ(one: str | None, other: str | None) -> bool:
    return one is not None and other is not None and one != other
