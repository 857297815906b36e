"""Decides, from block headers, which blocks are on the branch that ends at the last block.

Headers wait in a temporary SQLite database, because there may be more of them than memory holds.
"""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, NamedTuple

from shardstore.errors import InputError
from shardstore.evm._files.batch import FILE_SHIFT, Columns, Form, RawBatch, describe
from shardstore.evm._files.columns import Reader
from shardstore.evm._files.spool import no_room

_BATCH_BLOCKS = 4096
_VERDICT_BYTES = 300


class Header(NamedTuple):
    number: int
    hash: str
    parent: str | None
    time: int | None
    place: int


class Verdict(NamedTuple):
    """What the headers say about one block number."""

    header: Header | None
    """The block on the branch, or `None` if the branch ends before this number."""

    orphans: frozenset[str]
    has_child: bool
    """Whether the next block names this one as its parent, which rules out any rival."""


@dataclass(frozen=True)
class Verdicts(Form):
    """Verdicts travel with the logs of their blocks, as records of this form."""

    fields: tuple[str | None, ...] = ("block_number", "block_hash")

    def columns(self, batch: RawBatch) -> Columns:
        return {"block_number": batch.numbers, "verdict": batch.records}


def _header(row: tuple[Any, ...]) -> Header:
    return Header(row[0], row[1], row[2], row[3], int(row[4], 16))


class Branches:
    def __init__(self) -> None:
        # Iteration may go on in another thread than it began in.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("CREATE TABLE headers (number, hash, parent, time, place)")
        self._labels: dict[int, str] = {}
        self._last_of_file: dict[int, Header] = {}

    def close(self) -> None:
        self._db.close()

    def add(self, batch: RawBatch) -> None:
        reader = Reader(batch)
        columns = (
            reader.block_numbers(),
            reader.words("block_hash"),
            reader.words("parent_hash"),
            reader.times(),
        )
        rows: list[tuple[Any, ...]] = []
        for at, row in enumerate(zip(*columns, strict=True)):
            if row[1] is None:
                raise batch.error(
                    at, "the block has no hash. Fill it in, or remove the block if it is pending."
                )
            if not rows or rows[-1][:4] != row:
                # Places are too large for SQLite's integers. As text of one width they sort alike.
                rows.append((*row, f"{batch.places[at]:028x}"))
        try:
            self._db.executemany("INSERT INTO headers VALUES (?, ?, ?, ?, ?)", rows)
        except sqlite3.OperationalError as error:
            raise no_room(error) from None
        self._labels |= batch.labels
        last = _header(rows[-1])
        file = last.place >> FILE_SHIFT
        self._last_of_file[file] = max(last, self._last_of_file.get(file, last), key=lambda one: one.place)

    def verdicts(self) -> Iterator[RawBatch]:
        if not self._last_of_file:
            return
        try:
            self._db.execute("CREATE INDEX by_number ON headers (number)")
            verdicts = self._judged(self._tip())
            while some := list(islice(verdicts, _BATCH_BLOCKS)):
                numbers, places, records = map(list, zip(*some, strict=True))
                labels = {file: self._labels[file] for file in {place >> FILE_SHIFT for place in places}}
                yield RawBatch(Verdicts(), records, numbers, places, labels, _VERDICT_BYTES)
        except sqlite3.OperationalError as error:
            raise no_room(error) from None

    def _where(self, header: Header) -> str:
        return describe(self._labels, header.place)

    def _downwards(self) -> Iterator[list[Header]]:
        """The distinct blocks of each number, highest number first, each as it was first met."""
        headers = map(_header, self._db.execute("SELECT * FROM headers ORDER BY number DESC"))
        for _, group in groupby(headers, key=lambda header: header.number):
            rivals: dict[str, Header] = {}
            for header in sorted(group, key=lambda header: header.place):
                rivals[header.hash] = self._combined(rivals.get(header.hash, header), header)
            yield list(rivals.values())

    def _combined(self, first: Header, again: Header) -> Header:
        if len({first.parent, again.parent} - {None}) > 1 or len({first.time, again.time} - {None}) > 1:
            raise InputError(
                f"{self._where(again)}: block {again.number} has another parent or time than the block with "
                f"the same hash at {self._where(first)}. One of them is damaged: export it again."
            )
        return first._replace(
            parent=first.parent or again.parent, time=again.time if first.time is None else first.time
        )

    def _tip(self) -> Header:
        """The highest block; or the last one recorded, if the chain left the highest block for it."""
        highest = next(self._downwards())[-1]
        query = "SELECT max(place) FROM headers WHERE number = ? AND hash = ?"
        last_file = int(self._db.execute(query, highest[:2]).fetchone()[0], 16) >> FILE_SHIFT
        for file in (max(self._last_of_file), last_file):
            last = self._last_of_file[file]
            first_met = int(self._db.execute(query.replace("max", "min"), last[:2]).fetchone()[0], 16)
            # A file that only repeats blocks of an earlier file says nothing about what came later.
            is_later = file == last_file or first_met > highest.place
            if is_later and self._are_rivals(highest, last) and self._is_recording():
                return last
        return highest

    def _are_rivals(self, high: Header, low: Header) -> bool:
        wanted: str | None = high.hash
        for number, rivals in zip(range(high.number, low.number, -1), self._downwards(), strict=False):
            wanted = next((one.parent for one in rivals if (one.number, one.hash) == (number, wanted)), None)
        return wanted is not None and wanted != low.hash

    def _is_recording(self) -> bool:
        """Whether the headers come as a follower meets them: parents first. Otherwise order means nothing."""
        numbers = (row[0] for row in self._db.execute("SELECT number FROM headers ORDER BY place"))
        first = previous = top = next(numbers)
        for number in numbers:
            if number < first or previous + 1 < number <= top:
                return False
            previous, top = number, max(top, number)
        return True

    def _judged(self, tip: Header) -> Iterator[tuple[int, int, Verdict]]:
        child: Header | None = None
        for rivals in self._downwards():
            number = rivals[0].number
            has_child = child is not None and child.number == number + 1 and child.parent is not None
            if number >= tip.number:
                chosen = next((one for one in rivals if one[:2] == tip[:2]), None)
                if chosen and len(rivals) > 1 and not all(one.parent for one in rivals):
                    raise self._undecided(rivals)
            elif child and has_child:
                chosen = next((one for one in rivals if one.hash == child.parent), None)
                if chosen is None:
                    raise InputError(
                        f"{self._where(child)}: block {child.number} lacks its parent {child.parent}: "
                        f"the block {number} at {self._where(rivals[0])} is on another branch. "
                        f"Export the blocks around {number} again."
                    )
            elif len(rivals) > 1:
                raise self._undecided(rivals)
            else:
                chosen = rivals[0]
            orphans = frozenset(one.hash for one in rivals if one is not chosen)
            yield number, (chosen or rivals[0]).place, Verdict(chosen, orphans, has_child)
            child = chosen

    def _undecided(self, rivals: list[Header]) -> InputError:
        return rival_blocks(rivals[0].number, self._where(rivals[0]), self._where(rivals[1]))


def rival_blocks(number: int, first: str, second: str) -> InputError:
    return InputError(
        f"{second}: block {number} has another hash here than at {first}, and no parent hash tells which of "
        "these rival blocks is canonical. Export that block again, or add a file with the block headers."
    )
