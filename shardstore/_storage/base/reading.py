"""Reads a base. Every call may block, and raises `StateError` rather than give less than is there."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardstore._core.blocks.chain import Link, link_from_wire
from shardstore._core.kept.archive import Shortened
from shardstore._core.shards.ranges import KeyRange, Page
from shardstore._core.structures import ELSEWHERE
from shardstore._model.values.codec import unpack
from shardstore._storage.base import rows
from shardstore._storage.base.rocks import explaining, opened_to_read
from shardstore._storage.base.rows import NUMBER_BYTES, Mark, end_of, history_stem, space_of
from shardstore._storage.layout import damaged

if TYPE_CHECKING:
    from rocksdict import Rdict, RdictIter

_KEYS_OF_A_GET = 512  # larger calls cost more for each key
_KEYS_WORTH_A_JOINT_GET = 6
_PAGE_BYTES_MAX = 1 << 20


class Base:
    """`ids` numbers the stores by name. Until it is opened it is empty, as a new folder's is."""

    def __init__(self, path: Path, ids: Mapping[str, int]) -> None:
        self.path = path
        self.ids = ids
        self.rocks: Rdict | None = None
        self.lists: dict[str, bytes] = {}

    @explaining
    def open_to_read(self) -> None:
        rocks, self.lists = opened_to_read(self.path)
        self.close()
        self.rocks = rocks

    def close(self) -> None:
        self.rocks = None  # which closes it. Its own `close` would try to write

    def shelf(self, store: str) -> Space:
        return Space(self, space_of(rows.KEYS, self.ids[store]))

    def closed(self, store: str) -> Space:
        return Space(self, space_of(rows.CLOSED, self.ids[store]))

    def history(self, store: str) -> HistorySpace:
        return HistorySpace(self, space_of(rows.HISTORY, self.ids[store]))

    def mark(self) -> Mark:
        (packed,) = self.get_rows([rows.MARK])
        if packed is None:
            raise damaged(self.path.parent, "it lacks its mark", self.path.name)
        return Mark.from_wire(unpack(packed))

    def last_link(self, number: int) -> Link | None:
        """Of the last block at or below `number` that a history has kept."""
        found, _ = self.rows_between(rows.BLOCKS, rows.block_key(number) + b"\0", True, 1)
        return link_from_wire(unpack(found[0][1])) if found else None

    def links(self, numbers: list[int]) -> list[Link]:
        found = self.get_rows(list(map(rows.block_key, numbers)))
        if None in found:
            raise damaged(self.path.parent, "a block of its history is missing", self.path.name)
        return list(map(link_from_wire, rows.unpacked_all(found)))

    @explaining
    def table_files(self) -> dict[str, int]:
        """The level of each, by name."""
        found = [] if self.rocks is None else self.rocks.live_files()
        return {one["name"].lstrip("/"): one["level"] for one in found}

    @explaining
    def get_rows(self, keys: list[Any]) -> list[Any]:
        if self.rocks is None:
            return [None] * len(keys)
        if len(keys) < _KEYS_WORTH_A_JOINT_GET:
            return list(map(self.rocks.get, keys))
        found: list[Any] = []
        for first in range(0, len(keys), _KEYS_OF_A_GET):
            found += self.rocks.get(keys[first : first + _KEYS_OF_A_GET]) or ()
        return found

    @explaining
    def rows_between(
        self, low: bytes, high: bytes, reverse: bool, count: int
    ) -> tuple[list[tuple[bytes, bytes]], bool]:
        """Up to `count` rows with `low <= key < high`, and whether there may be more."""
        found: list[Any] = []
        if self.rocks is None or low >= high:
            return found, False
        items: Any = self.rocks.items(reverse, high if reverse else low)
        size, last = 0, None
        for row in items:
            last, value = row
            if low <= last < high:
                found.append(row)
                size += len(last) + len(value)
                if len(found) >= count or size > _PAGE_BYTES_MAX:
                    return found, True
            elif last != high or not reverse:
                return found, False
        self._check_end(last, low, high, reverse)
        return found, False

    def all_rows(self, low: bytes, high: bytes) -> Iterator[list[tuple[bytes, bytes]]]:
        has_more = True
        while has_more:
            found, has_more = self.rows_between(low, high, False, 4096)
            if found:
                low = found[-1][0] + b"\0"
                yield found

    def _check_end(self, last: bytes | None, low: bytes, high: bytes, reverse: bool) -> None:
        """`items` ends in silence at a damaged block. An iterator that goes the same way tells."""
        assert self.rocks is not None
        cursor = self.rocks.iter()
        (cursor.seek_for_prev if reverse else cursor.seek)(last or (high if reverse else low))
        if last is not None and cursor.valid() and cursor.key() == last:
            (cursor.prev if reverse else cursor.next)()
        cursor.status()
        if cursor.valid() and low <= cursor.key() < high:
            raise Exception("a scan of it ended early")  # a read that failed once, and not again


class Space:
    """A store's live keys, or its closed ones."""

    def __init__(self, base: Base, space: bytes) -> None:
        self._base = base
        self._space = space

    def get_many(self, keys: list[str]) -> list[Any]:
        space = self._space
        order = (
            sorted(range(len(keys)), key=keys.__getitem__) if len(keys) > _KEYS_OF_A_GET else range(len(keys))
        )
        found = self._base.get_rows([space + keys[at].encode() for at in order])
        values: list[Any] = [None] * len(keys)
        places = [at for at, packed in zip(order, found, strict=True) if packed is not None]
        for at, value in zip(places, rows.unpacked_all(list(filter(None, found))), strict=True):
            values[at] = value
        return values

    def page(self, wanted: KeyRange, count: int) -> Page:
        space, skipped = self._space, len(self._space)
        high = end_of(space) if wanted.stop is None else space + wanted.stop.encode()
        found, has_more = self._base.rows_between(space + wanted.start.encode(), high, wanted.reverse, count)
        keys = [key[skipped:].decode() for key, _ in found]
        values = rows.unpacked_all([value for _, value in found])
        return Page(keys, values, wanted.past(keys[-1]) if has_more else None)


class HistorySpace:
    """A store's old values. Only rows of blocks up to `last` count: later ones may be of another branch."""

    def __init__(self, base: Base, space: bytes) -> None:
        self.path = base.path
        self._base = base
        self._space = space

    @explaining
    def at(self, keys: list[str], number: int, last: int) -> list[object]:
        """Each key's value after block `number`, or `ELSEWHERE` if no later row has it."""
        if self._base.rocks is None or number >= last:
            return [ELSEWHERE] * len(keys)
        cursor = self._base.rocks.iter()
        return [self._at(cursor, key, number, last) for key in keys]

    @explaining
    def page_at(self, number: int, last: int, wanted: KeyRange, count: int) -> Page:
        """Looks at up to `count` keys, and gives those that a later row has a value for."""
        if self._base.rocks is None or number >= last:
            return Page([], [], None)
        keys: list[str] = []
        values: list[object] = []
        cursor, size = self._base.rocks.iter(), 0
        for _ in range(count):
            key = self._next_key(cursor, wanted)
            if key is None:
                return Page(keys, values, None)
            wanted = wanted.past(key)
            if (value := self._at(cursor, key, number, last)) is not ELSEWHERE:
                keys.append(key)
                values.append(value)
                size += len(key) + (len(cursor.value()) if cursor.valid() else 0)
                if size > _PAGE_BYTES_MAX:
                    break
        return Page(keys, values, wanted)

    def olds(self, key: str, start: int, stop: int, count: int) -> tuple[list[tuple[int, object]], bool]:
        """The blocks with `start <= number < stop` that changed the key, each with the value before it."""
        stem = history_stem(self._space, key)
        low, high = (stem + max(number, 0).to_bytes(NUMBER_BYTES) for number in (start, stop))
        found, has_more = self._base.rows_between(low, high, False, count)
        return [(int.from_bytes(row[-NUMBER_BYTES:]), rows.old_value(old)) for row, old in found], has_more

    def _next_key(self, cursor: RdictIter, wanted: KeyRange) -> str | None:
        space = self._space
        if wanted.reverse:
            cursor.seek_for_prev(end_of(space) if wanted.stop is None else history_stem(space, wanted.stop))
        else:
            cursor.seek(history_stem(space, wanted.start))
        if not cursor.valid():
            cursor.status()
            return None
        row = cursor.key()
        key = rows.key_of_history_row(space, row) if row.startswith(space) else None
        return key if key is not None and wanted.holds(key) else None

    def _at(self, cursor: RdictIter, key: str, number: int, last: int) -> object:
        """A `Shortened` is left as it is if the list that it is the start of is in no row."""
        stem = history_stem(self._space, key)
        low, high = (stem + own.to_bytes(NUMBER_BYTES) for own in (number + 1, last))
        cursor.seek(low)
        first: object = ELSEWHERE
        while cursor.valid() and cursor.key() <= high:
            old = rows.old_value(cursor.value())
            if not isinstance(old, Shortened):
                return first.of(old) if isinstance(first, Shortened) else old
            first = old if first is ELSEWHERE else first
            cursor.next()
        cursor.status()
        return first
