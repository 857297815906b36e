"""Gathers the logs and headers found in nested values into batches, and accounts for near misses."""

import logging
from collections.abc import Callable
from contextlib import suppress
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


class _NearMiss(NamedTuple):
    cells: dict[str, Any]
    problem: str | None
    place: int


def _marks(cells: dict[str, Any]) -> list[tuple[object, ...]]:
    """What tells that two entries are one log. The first mark says the most."""
    marks: list[tuple[object, ...]] = []
    with suppress(_values.BadValue):
        index = _values.integer(cells.get("log_index"))
        marks.append((index,))
        marks.insert(0, (_values.integer(cells.get("block_number")), index))
    without_index = len(marks)
    with suppress(_values.BadValue):
        content = _values.address(cells.get("address")), _values.data(cells.get("data"))
        marks.append(content)
        # A transfer and its approval often differ in their topics alone.
        if cells.get("topics"):
            marks.insert(without_index, (*content, _values.topics(cells["topics"])))
    return marks


class Gatherer:
    def __init__(self, file: File, add: Callable[[RawBatch], None]) -> None:
        self._file = file
        self._add_batch = add
        self._rows: dict[Fields, tuple[list[Any], list[int]]] = {}
        self._bytes = 0
        self._has_address: set[bool] = set()
        self._line = self._log = 0
        self._recent: list[tuple[Fields, tuple[Any, ...]]] = []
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
        self._recent.append((fields, cells))
        self._count_recent(size)
        self._add(fields, cells, self._log if is_nested or self._log > 1 else 0, size)

    def add_near_miss(self, cells: dict[str, Any], problem: str | None) -> None:
        """Part of a log, which is fine beside the whole one. Alone it is this error, or else a warning."""
        place = self._file.place(self._line, self._log and self._log + 1)
        self._near_misses.append(_NearMiss(cells, problem, place))
        self._count_recent(_RECORD_BYTES + len(str(cells.get("data"))))

    def _count_recent(self, size: int) -> None:
        self._recent_bytes += size
        if self._recent_bytes > _COMPARED_BYTES_MAX:
            self.end_value()

    def end_value(self) -> None:
        if self._near_misses:
            logs = (dict(zip(map(str, fields), cells, strict=True)) for fields, cells in self._recent)
            known = {mark for log in logs for mark in _marks(log)}
            for cells, problem, place in self._near_misses:
                if known.isdisjoint(_marks(cells)[:1]):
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
                "passed over entries that look like logs, but have no field named topics",
                count=self._passed_over,
                first=describe(self._file.labels, self._first_passed_over),
                remedy="If you need them, export them as raw logs, with topics and data.",
            )
