"""Logs and headers in the cache.

Logs are kept as *spans*: the whole answer to one query for one range of blocks. A new query uses every
span that answers a part of it, and the node is asked for the rest.
"""

import struct
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from itertools import repeat
from typing import NamedTuple

import msgpack

from shardstore import Clock
from shardstore.evm._live.block_audit import Doubts
from shardstore.evm._live.cache import Cache
from shardstore.evm._live.query import Query
from shardstore.evm._live.replies import Finds, Found
from shardstore.evm._log import Log

HELD_BYTES_MAX = 256 * 2**20
SPAN_BYTES_AIM = 2 * 2**20
_PARTS_MAX = 8
_RANGE = struct.Struct(">QQ")


class Span(NamedTuple):
    query: Query
    name: bytes
    first: int
    last: int

    @property
    def key(self) -> bytes:
        return b"l" + self.name + _RANGE.pack(self.first, self.last)


class Coverage(NamedTuple):
    """From some block through `last`: the spans that help, and what they leave to ask."""

    spans: list[Span]
    missing: list[Query]
    last: int


class Record(NamedTuple):
    """What one segment fetched, packed before a handler can change it."""

    first: int
    last: int
    logs: dict[Query, bytes]
    clocks: dict[int, Clock | None]

    @property
    def size(self) -> int:
        return sum(map(len, self.logs.values())) + 300 * len(self.clocks)

    def before(self, number: int) -> "Record":
        logs = {
            query: packed({at: found for at, found in _unpacked(value).items() if at < number})
            for query, value in self.logs.items()
        }
        return Record(
            self.first, number - 1, logs, {at: self.clocks[at] for at in self.clocks if at < number}
        )


def packed(finds: Finds) -> bytes:
    """One value for each block, so that spans can be joined end to end."""
    packer = msgpack.Packer()
    return b"".join(packer.pack((number, *found)) for number, found in finds.items())


def _unpacked(value: bytes) -> Finds:
    blocks = msgpack.Unpacker(use_list=False, max_buffer_size=0)
    blocks.feed(value)
    return {
        number: Found(block_id, time, list(map(tuple.__new__, repeat(Log), logs)))
        for number, block_id, time, logs in blocks
    }


def _header_key(number: int) -> bytes:
    return b"h" + number.to_bytes(8)


class Archive:
    def __init__(self, cache: Cache, wanted: Sequence[Query], doubts: Doubts) -> None:
        self._doubts = doubts
        self._cache = cache
        self._wanted = wanted
        self._spans: dict[Query, list[Span]] | None = None
        self._last_read: dict[bytes, tuple[Span, Finds]] = {}
        self._held: deque[Record] = deque()
        self._held_bytes = 0
        self._names: dict[tuple[bytes | None, Query], bytes] = {}
        self._written: list[bytes] = []
        self._noted_final = -1

    @property
    def final(self) -> int:
        return self._cache.final

    @property
    def is_keeping(self) -> bool:
        return self._cache.is_on and not self._doubts.is_raised

    def note_final(self) -> bool:
        """Lets `write` reach today's final block, and says whether that has moved.

        Handlers' calls move it too, at any moment. What was fetched before it moved may be of a branch that
        has lost since, so the caller must check its blocks after this, and before it writes.
        """
        noted, self._noted_final = self._noted_final, self.final
        return noted != self.final

    async def load(self) -> None:
        """Lists the spans that may help, once."""
        if self._spans is not None or self.final < 0:
            return
        spans: dict[Query, list[Span]] = {}
        keys = await self._cache.keys(b"q")
        for key, value in zip(keys, await self._cache.get(keys), strict=True):
            query = value and Query(*msgpack.unpackb(value, use_list=False))
            if query and any(one.overlaps(query) for one in self._wanted):
                prefix = b"l" + key[1:]
                ranges = [one[len(prefix) :] for one in await self._cache.keys(prefix)]
                bounds = [_RANGE.unpack(one) for one in ranges if len(one) == _RANGE.size]
                kept = spans[query] = []
                # Runs side by side leave spans inside others. Without those, both bounds are in order.
                for first, last in sorted(bounds, key=lambda pair: (pair[0], -pair[1])):
                    if first <= last <= self.final and (not kept or last > kept[-1].last):
                        kept.append(Span(query, key[1:], first, last))
        self._spans = spans

    def coverage(self, query: Query, start: int, end: int) -> Coverage:
        helpful, next_first = [], end + 1
        for cached, spans in (self._spans or {}).items() if start <= self.final else ():
            at = bisect_right(spans, start, key=lambda span: span.first)
            if at and spans[at - 1].last >= start:
                span = spans[at - 1]
                if cached == query or query.without(cached) == []:
                    return Coverage([span], [], min(end, span.last))
                helpful.append(span)
            elif at < len(spans) and (cached == query or query.without(cached) is not None):
                next_first = min(next_first, spans[at].first)
        used, missing = [], [query]
        for span in helpful:
            rests = [part.without(span.query) for part in missing]
            left = [
                one
                for part, rest in zip(missing, rests, strict=True)
                for one in ([part] if rest is None else rest)
            ]
            if left != missing and len(left) <= _PARTS_MAX:
                used.append(span)
                missing = left
        return Coverage(
            used, missing, min([next_first - 1 if missing else end, *(span.last for span in used)])
        )

    async def read(self, span: Span) -> Finds | None:
        """`None` if the span is damaged or gone. It is then forgotten."""
        known, finds = self._last_read.get(span.name, (None, {}))
        if known == span:
            return finds
        (value,) = await self._cache.get([span.key])
        if value is not None:
            self._last_read[span.name] = span, (finds := _unpacked(value))
            return finds
        if self._spans and span in self._spans[span.query]:
            self._spans[span.query].remove(span)
            await self._cache.delete([span.key])
        return None

    async def clocks(self, numbers: Iterable[int]) -> dict[int, Clock | None]:
        """Those that are kept, with `None` for a number that the chain skips."""
        final = [number for number in numbers if number <= self.final]
        values = await self._cache.get(list(map(_header_key, final)))
        return {
            number: Clock(number, *fields) if (fields := msgpack.unpackb(value)) else None
            for number, value in zip(final, values, strict=True)
            if value is not None
        }

    def hold(self, record: Record) -> None:
        """Keeps a record in memory until its blocks are final."""
        if self.is_keeping and (record.logs or record.clocks):
            self._held.append(record)
            self._held_bytes += record.size
            while self._held_bytes > HELD_BYTES_MAX:
                self._held_bytes -= self._held.popleft().size

    def drop_from(self, number: int) -> None:
        while self._held and self._held[-1].last >= number:
            record = self._held.pop()
            self._held_bytes -= record.size
            if record.first < number:
                self.hold(record.before(number))

    async def write(self, canonical: int) -> None:
        """Writes the held records that are final. Those up to block `canonical` are no orphans."""
        if self._doubts.is_raised:
            # A later run would use these logs without a warning.
            self._held.clear()
            written, self._written = self._written, []
            return await self._cache.delete(written)
        items: list[tuple[int, bytes, bytes]] = []
        runs: dict[Query, list[tuple[int, int, bytearray]]] = {}
        while self._held and self._held[0].last <= min(canonical, self._noted_final, self.final):
            record = self._held.popleft()
            self._held_bytes -= record.size
            for number, clock in record.clocks.items():
                fields = clock and (clock.timestamp, clock.id, clock.parent_id)
                items.append((number, _header_key(number), msgpack.packb(fields)))
            for query, value in record.logs.items():
                own = runs.setdefault(query, [])
                if own and own[-1][1] + 1 == record.first and len(own[-1][2]) < SPAN_BYTES_AIM:
                    first, _, joined = own.pop()
                else:
                    first, joined = record.first, bytearray()
                joined += value
                own.append((first, record.last, joined))
        for query, own in runs.items():
            if not (name := self._names.get((self._cache.edition, query))):
                text = msgpack.packb((query.lists, query.factory, query.born_from))
                name = self._names[self._cache.edition, query] = blake2b(text, digest_size=16).digest()
                items.append((0, b"q" + name, text))
            for first, last, joined in own:
                self._written.append(Span(query, name, first, last).key)
                items.append((last, self._written[-1], bytes(joined)))
        await self._cache.put(items)
