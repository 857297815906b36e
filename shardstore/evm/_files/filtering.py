"""Filters for pieces that other processes read. Such a piece must know the children created before it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import compress

from shardstore import Clock
from shardstore.evm._files.batch import RawBatch
from shardstore.evm._files.branches import Verdicts
from shardstore.evm._files.columns import Reader
from shardstore.evm._files.piece import Piece
from shardstore.evm._filter import Factory, Filter
from shardstore.evm._log import Log
from shardstore.evm._matcher import Matcher, children_in

_LOWER_CASE = bytes(range(256)).lower()


class _Addresses:
    """A set that is quick to copy and to pickle, as it must be for every piece: 20 bytes an address."""

    def __init__(self, buckets: dict[str, bytes]) -> None:
        self._buckets = buckets

    def __contains__(self, address: str) -> bool:
        raw, bucket = bytes.fromhex(address[2:]), self._buckets.get(address[-3:], b"")
        at = bucket.find(raw)
        while at > 0 and at % len(raw):  # a match across two entries
            at = bucket.find(raw, at + 1)
        return at >= 0

    def plus(self, addresses: Iterable[str]) -> "_Addresses":
        more = _Addresses(dict(self._buckets))
        for address in addresses:
            if address not in more:
                more._buckets[address[-3:]] = more._buckets.get(address[-3:], b"") + bytes.fromhex(
                    address[2:]
                )
        return more


@dataclass(frozen=True, slots=True)
class FilteredPiece:
    piece: Piece
    filters: tuple[Filter, ...]
    earlier_children: dict[Factory, _Addresses]

    def __iter__(self) -> Iterator[tuple[Clock, list[Log]]]:
        matcher = Matcher(self.filters)
        seen: set[str] = set()
        for clock, logs in self.piece:
            if self.earlier_children:
                seen |= (new := {log.address for log in logs} - seen)
                for factory, children in self.earlier_children.items():
                    matcher.children[factory].add(clock.number - 1, filter(children.__contains__, new))
            yield clock, matcher.select(clock.number, logs)


def _blocks_with(piece: Piece, topic: str) -> Piece:
    """The piece's blocks that may have a log with this first topic. Finding them is quicker than parsing."""
    logs = [batch for batch in piece.batches if not isinstance(batch.form, Verdicts)]
    numbers = {number for batch in logs for number in compress(batch.numbers, _may_have(batch, topic))}
    picks = [
        (batch, [at for at, one in enumerate(batch.numbers) if one in numbers]) for batch in piece.batches
    ]
    return replace(piece, batches=[batch.picked(order) for batch, order in picks if order])


def _may_have(batch: RawBatch, topic: str) -> Iterable[bool]:
    if batch.form.is_text:
        digits = topic[2:].encode()
        # An escape may spell the topic in another way.
        return (digits in line.translate(_LOWER_CASE, b"[]'\" ") or b"\\" in line for line in batch.records)
    return (topics[:1] == (topic,) for topics in Reader(batch, batch.form.topic_columns(batch)).topics())


def filtered(pieces: Iterable[Piece], filters: tuple[Filter, ...]) -> Iterator[FilteredPiece]:
    children = {factory: _Addresses({}) for factory in Matcher(filters).children}
    for piece in pieces:
        yield FilteredPiece(piece, filters, dict(children))
        for factory, known in children.items():
            if (creating := _blocks_with(piece, str(factory.event.topic))).batches:
                children[factory] = known.plus(
                    one for _, logs in creating for one in children_in(factory, logs)
                )
