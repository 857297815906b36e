"""Sends the lists of an `append` store: each once in a message, and to a peer that keeps them, only its end.

Without that, a list that grows in every block would cost the square of its length.
"""

import itertools
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from shardstore._model.values.appended import Appended
from shardstore._model.values.codec import pack

_KEPT_BYTES_MAX = 64 << 20
_BYTES_OF_AN_ITEM = 48
_ITEMS_WORTH_KEEPING = 16


class WholeLists:
    """Protocol 1's own form, which needs no memory of earlier messages."""

    def to_wire(self, longest: Appended) -> object:
        return longest.items[: longest.length]

    def forget(self, removed: list[Appended]) -> None:
        """These lists' keys are gone, so they will not grow."""


@dataclass
class _Sent:
    number: int
    items: list[object]  # held, so that its id stays its own
    length: int = 0
    size: int = 0


class ListSender(WholeLists):
    """One end of a connection. A `ListReceiver` must see all that this gives, in order."""

    def __init__(self) -> None:
        self._sent: OrderedDict[int, _Sent] = OrderedDict()
        self._numbers = itertools.count()
        self._bytes = 0
        self._forgotten: list[int] = []  # which the receiver hears of with the next list

    def to_wire(self, longest: Appended) -> object:
        if longest.length < _ITEMS_WORTH_KEEPING:
            return super().to_wire(longest)
        sent = self._sent.pop(id(longest.items), None) or _Sent(next(self._numbers), longest.items)
        start, size = sent.length, longest.size + _BYTES_OF_AN_ITEM * longest.length
        if longest.length > start:
            self._bytes += size - sent.size
            sent.length, sent.size = longest.length, size
        while self._sent and self._bytes > _KEPT_BYTES_MAX:
            self._let_go(next(iter(self._sent)))
        forget, self._forgotten = self._forgotten, []
        self._sent[id(longest.items)] = sent
        return {
            "list": sent.number,
            "start": start,
            "items": sent.items[start : sent.length],
            "forget": forget,
        }

    def forget(self, removed: list[Appended]) -> None:
        for identity in {id(value.items) for value in removed} & self._sent.keys():
            self._let_go(identity)

    def _let_go(self, identity: int) -> None:
        sent = self._sent.pop(identity)
        self._bytes -= sent.size
        self._forgotten.append(sent.number)


class ListReceiver:
    def __init__(self) -> None:
        self._lists: dict[int, list[object]] = {}

    def from_wire(self, wire: Any) -> list[object]:
        if isinstance(wire, list):
            return wire
        for number in wire["forget"]:
            del self._lists[number]
        start, tail = wire["start"], wire["items"]
        items = self._lists.setdefault(wire["list"], [])
        own = items[start : start + len(tail)]  # a writer that reads its own appends has put them here
        if own and pack(own) != pack(tail[: len(own)]):
            items = self._lists[wire["list"]] = items[:start]
            own = []
        items += tail[len(own) :]
        return items
