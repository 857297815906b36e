"""Gathers the logs and headers found in nested values into batches, and accounts for near misses."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

from shardstore.errors import InputError
from shardstore.evm import _values
from shardstore.evm._files.batch import Cells, File, RawBatch, describe
from shardstore.evm._files.columns import numbered
from shardstore.evm._files.content import CHUNK_BYTES
from shardstore.evm._files.fields import Fields
from shardstore.evm._logging import report

_HEADER_FIELDS = ("block_number", "block_hash", "parent_hash", "block_timestamp")
_RECORD_BYTES = 600  # besides a log's data
_COMPARED_BYTES_MAX = 16 * CHUNK_BYTES
_ANY = "any"

Path = tuple[str, ...]
"""The keys above an entry. Entries with one path are items of the same kind of list, and so no copies."""


class _NearMiss(NamedTuple):
    cells: dict[str, Any]
    problem: str | None
    place: int
    path: Path


def _by_index(cells: dict[str, Any]) -> list[tuple[object, ...]]:
    """What tells for sure that two entries are one log. The first mark says the most."""
    marks: list[tuple[object, ...]] = []
    with suppress(_values.BadValue):
        index = _values.integer(cells.get("log_index"))
        marks.append((index,))
        marks.insert(0, (_values.integer(cells.get("block_number")), index))
    return marks


def _by_content(cells: dict[str, Any]) -> list[tuple[object, ...]]:
    """What tells that they may be. The first mark says the most."""
    marks: list[tuple[object, ...]] = []
    with suppress(_values.BadValue):
        content = _values.address(cells.get("address")), _values.data(cells.get("data"))
        marks.append(content)
        # A transfer and its approval often differ in their topics alone.
        if cells.get("topics"):
            marks.insert(0, (*content, _values.topics(cells["topics"])))
    return marks


def _whereabouts(cells: dict[str, Any]) -> list[object]:
    """The block and the transaction, each `None` if it is not told."""
    found: list[object] = [None, None]
    for at, (field, read) in enumerate(
        [("block_number", _values.integer), ("transaction_hash", _values.word)]
    ):
        with suppress(_values.BadValue):
            found[at] = read(cells.get(field))
    return found


class _WholeLogs:
    """Each of them accounts for one near miss on each path other than its own."""

    def __init__(self, logs: Iterable[tuple[dict[str, Any], Path]]) -> None:
        self._indexes: set[tuple[object, ...]] = set()
        self._counts: Counter[tuple[object, ...]] = Counter()
        self._taken: Counter[tuple[object, ...]] = Counter()
        for cells, path in logs:
            self._indexes.update(_by_index(cells))
            for mark in product(_by_content(cells), *((told, _ANY) for told in _whereabouts(cells))):
                self._counts[mark] += 1
                self._taken[path, mark] += 1

    def account_for(self, cells: dict[str, Any], path: Path) -> bool:
        if marks := _by_index(cells):
            return marks[0] in self._indexes
        options = ([_ANY] if told is None else [told, None] for told in _whereabouts(cells))
        for mark in product(_by_content(cells)[:1], *options):
            if self._taken[path, mark] < self._counts[mark]:
                self._taken[path, mark] += 1
                return True
        return False


class Gatherer:
    def __init__(self, file: File, add: Callable[[RawBatch], None]) -> None:
        self.path: Path = ()
        self.near_miss_count = 0
        self._file = file
        self._add_batch = add
        self._rows: dict[Fields, tuple[list[Any], list[int]]] = {}
        self._bytes = 0
        self._has_address: set[bool] = set()
        self._line = self._log = 0
        self._recent: list[tuple[Fields, tuple[Any, ...], Path]] = []
        self._recent_bytes = 0
        self._near_misses: list[_NearMiss] = []
        self._passed_over = self._first_passed_over = 0

    def start_line(self, line: int) -> None:
        if line != self._line:
            self._line, self._log = line, 0

    def error(self, problem: object) -> InputError:
        return self._file.error(str(problem), self._line, self._log and self._log + 1)

    def add_header(self, cells: dict[str, Any]) -> None:
        self._add(_HEADER_FIELDS, tuple(map(cells.get, _HEADER_FIELDS)), 0, _RECORD_BYTES)

    def add_log(self, fields: Fields, cells: tuple[Any, ...], is_nested: bool) -> None:
        if fields not in self._rows:
            self._has_address.add("address" in fields)
            if len(self._has_address) > 1:
                raise _values.BadValue("some logs of this file have an address, and some do not. Fill it in.")
        data = cells[fields.index("data")]
        size = _RECORD_BYTES + (len(data) if type(data) in (str, bytes) else 0)
        self._log += 1
        self._recent.append((fields, cells, self.path))
        self._count_recent(size)
        self._add(fields, cells, self._log if is_nested or self._log > 1 else 0, size)

    def add_near_miss(self, cells: dict[str, Any], problem: str | None) -> None:
        """Part of a log, which is fine beside the whole one. Alone it is this error, or else a warning."""
        place = self._file.place(self._line, self._log and self._log + 1)
        self.near_miss_count += 1
        self._near_misses.append(_NearMiss(cells, problem, place, self.path))
        self._count_recent(_RECORD_BYTES + len(str(cells.get("data"))))

    def _count_recent(self, size: int) -> None:
        self._recent_bytes += size
        if self._recent_bytes > _COMPARED_BYTES_MAX:
            self.end_value()

    def end_value(self) -> None:
        if self._near_misses:
            whole = _WholeLogs(
                (dict(zip(map(str, fields), cells, strict=True)), path)
                for fields, cells, path in self._recent
            )
            for cells, problem, place, path in self._near_misses:
                if not whole.account_for(cells, path):
                    if problem:
                        raise InputError(f"{describe(self._file.labels, place)}: {problem}")
                    self._passed_over += 1
                    self._first_passed_over = self._first_passed_over or place
            self._near_misses.clear()
        self._recent.clear()
        self._recent_bytes = 0

    def _add(self, fields: Fields, cells: tuple[Any, ...], log: int, size: int) -> None:
        gathered = self._rows.get(fields) or self._rows.setdefault(fields, ([], []))
        gathered[0].append(cells)
        gathered[1].append(self._file.place(self._line, log))
        self._bytes += size
        if self._bytes > CHUNK_BYTES:
            self._flush()

    def _flush(self) -> None:
        gathered, size, self._rows, self._bytes = self._rows, self._bytes, {}, 0
        count = sum(len(places) for _, places in gathered.values())
        for fields, (rows, places) in gathered.items():
            self._add_batch(
                numbered(RawBatch(Cells(fields), rows, [], places, self._file.labels, size / count))
            )

    def finish(self) -> None:
        self._flush()
        if self._passed_over:
            report(
                logging.WARNING,
                "passed over entries that look like logs, but have no field named topics, are encoded, "
                "or are text within a log",
                count=self._passed_over,
                first=describe(self._file.labels, self._first_passed_over),
                remedy="If you need them, export them as raw logs, with topics and data.",
            )
