"""Turns the cells of a batch into logs, a column at a time.

A column in the usual spelling is checked and converted by a few calls that each cover all of it. Any
other column goes cell by cell through `_values`, which decides what is valid and words the error.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, repeat
from typing import Any, NamedTuple, TypeVar

from shardstore.evm import _values
from shardstore.evm._files.batch import Columns, RawBatch
from shardstore.evm._files.fields import TOPIC_FIELDS
from shardstore.evm._log import Log

T = TypeVar("T")

_HEX_DIGITS = b"0123456789abcdef"
_PLAIN_TOPICS_CHARACTERS_MAX = 400


class Checked(list[Any]):
    """A column that its form has already brought to the normal form."""


class Rows(NamedTuple):
    """Parallel lists, with an item for each log."""

    numbers: list[int]
    places: Sequence[int]
    logs: list[Log]
    hashes: list[str | None]
    times: list[int | None]
    removed: list[bool | None]


def _are_hex(cells: Sequence[str], size: int) -> bool:
    """Whether every cell is 0x and `size` bytes in lower-case hex."""
    width, count = 2 + 2 * size, len(cells)
    text = "".join(cells).encode()
    return (
        set(map(len, cells)) <= {width}
        and text.translate(None, _HEX_DIGITS) == text[1::width] == b"x" * count
        and text[::width] == b"0" * count
    )


def _plain_hex(cells: Sequence[Any], size: int) -> list[Any] | None:
    if _are_hex(cells, size):
        return list(cells)
    lowered = list(map(str.lower, cells))
    return lowered if _are_hex(lowered, size) else None


def _plain_addresses(cells: Sequence[Any]) -> list[str] | None:
    return _plain_hex(cells, 20)


def _plain_words(cells: Sequence[Any]) -> list[str | None] | None:
    if all(cells):
        return _plain_hex(cells, 32)
    present = [cell for cell in cells if cell is not None and cell != ""]
    return [cell or None for cell in cells] if _are_hex(present, 32) else None


def plain_integers(cells: Sequence[Any]) -> list[int] | None:
    if set(map(type, cells)) == {int}:
        numbers = list(cells)
    elif (text := "".join(cells)).isascii() and text.isdigit():
        numbers = list(map(int, cells))
    elif text.isascii() and text.isalnum() and all(map(str.startswith, cells, repeat("0x"))):
        numbers = list(map(int, cells, repeat(16)))
    else:
        return None
    return numbers if min(numbers) >= 0 and max(numbers) <= _values.INTEGER_MAX else None


def _plain_data(cells: Sequence[Any]) -> list[bytes] | None:
    if not all(map(str.startswith, cells, repeat("0x"))):
        return None
    data = [bytes.fromhex(cell[2:]) for cell in cells]
    # `fromhex` passes over white space.
    return data if 2 * (sum(map(len, data)) + len(data)) == sum(map(len, cells)) else None


def _plain_topics(cells: Sequence[Any]) -> list[tuple[str, ...]] | None:
    if set(map(type, cells)) == {list}:
        topics = list(map(tuple, cells))
    elif max(map(len, cells)) > _PLAIN_TOPICS_CHARACTERS_MAX:
        return None
    else:
        lines = "\n".join(cells).encode().translate(None, b"[]'\" ").decode().split("\n")
        topics = [tuple(line.split(",")) if line else () for line in lines]
    fits = len(topics) == len(cells) and max(map(len, topics)) <= _values.TOPICS_MAX
    return topics if fits and _are_hex(list(chain.from_iterable(topics)), 32) else None


class Reader:
    """The columns of one batch. A column that is absent reads as blank cells."""

    def __init__(self, batch: RawBatch, columns: Columns | None = None) -> None:
        self._batch = batch
        self._columns = batch.form.columns(batch) if columns is None else columns

    def required(
        self, field: str, one: Callable[[Any], T], whole: Callable[[Any], list[T] | None], advice: str = ""
    ) -> list[T]:
        values = self.optional(field, one, whole)
        # Looking for None compares it with every value, which takes far longer than this.
        if type(None) in set(map(type, values)):
            raise self._batch.error(values.index(None), f"{field} is missing. {advice or 'Fill it in.'}")
        return values

    def optional(
        self, field: str, one: Callable[[Any], Any], whole: Callable[[Any], list[Any] | None] | None = None
    ) -> list[Any]:
        return self._convert(field, lambda cell: None if _values.is_blank(cell) else one(cell), whole)

    def _convert(
        self, field: str, one: Callable[[Any], T], whole: Callable[[Any], list[T] | None] | None
    ) -> list[T]:
        cells = self._columns.get(field)
        if cells is None:
            return [one(None)] * len(self._batch)
        if type(cells) is Checked:
            return cells
        with suppress(TypeError, ValueError):
            if whole and (values := whole(cells)) is not None:
                return values
            # Times and hashes repeat from row to row. Types are compared because True equals 1.
            if len(set(map(type, cells)) - {type(None)}) <= 1:
                known = {cell: one(cell) for cell in set(cells)}
                return list(map(known.__getitem__, cells))
        values = []
        for at, cell in enumerate(cells):
            try:
                values.append(one(cell))
            except _values.BadValue as error:
                raise self._batch.error(at, f"{field} {_values.shown(cell)} {error}") from None
        return values

    def block_numbers(self) -> list[int]:
        advice = "Fill it in, or remove the row if it is a note, a total or a pending log."
        return self.required("block_number", _values.integer, plain_integers, advice)

    def words(self, field: str) -> list[str | None]:
        return self.optional(field, _values.word, _plain_words)

    def times(self) -> list[int | None]:
        return self.optional("block_timestamp", _values.timestamp)

    def _addresses(self, address: str | None) -> list[str]:
        if "address" in self._columns:
            return self.required("address", _values.address, _plain_addresses)
        if address is None:
            problem = "the logs have no address. Say which contract emitted them, with address= or --address."
            raise self._batch.error(0, problem)
        return [address] * len(self._batch)

    def topics(self) -> list[tuple[str, ...]]:
        if "topics" in self._columns:
            return self._convert("topics", _values.topics, _plain_topics)
        columns = [self.optional(field, _topic, _plain_words) for field in TOPIC_FIELDS]
        topics: list[Any] = [
            (a, b, c, d) if d else (a, b, c) if c else (a, b) if b else (a,) if a else ()
            for a, b, c, d in zip(*columns, strict=True)
        ]
        if sum(map(len, topics)) != sum(sum(map(bool, column)) for column in columns):
            at = next(at for at, row in enumerate(topics) if None in row)
            missing = TOPIC_FIELDS[topics[at].index(None)]
            raise self._batch.error(at, f"{missing} is missing, though a later topic is there. Fill it in.")
        return topics

    def rows(self, address: str | None) -> Rows:
        batch = self._batch
        numbers = self.block_numbers()
        if numbers != batch.numbers:
            at = next(at for at, number in enumerate(numbers) if number != batch.numbers[at])
            raise batch.error(
                at, "this row has two readings of its block number. Write one log on each line."
            )
        indexes = self.required("log_index", _values.integer, plain_integers)
        fields = zip(
            [index + 1 for index in indexes],
            self._addresses(address),
            self.topics(),
            self._convert("data", _values.data, _plain_data),
            indexes,
            self.optional("transaction_index", _values.integer, plain_integers),
            self.words("transaction_hash"),
            strict=True,
        )
        logs = list(map(tuple.__new__, repeat(Log), fields))
        hashes = self.optional("block_hash", _values.word)
        return Rows(numbers, batch.places, logs, hashes, self.times(), self.optional("removed", _values.flag))


def _topic(cell: object) -> str | None:
    """Some exporters fill unused topic columns with a bare 0x."""
    return None if cell == "0x" else _values.word(cell)


def numbered(batch: RawBatch) -> RawBatch:
    """Fills in the block numbers of a batch of `Cells`."""
    at = batch.form.fields.index("block_number")
    batch.numbers = Reader(batch, {"block_number": [row[at] for row in batch.records]}).block_numbers()
    return batch
