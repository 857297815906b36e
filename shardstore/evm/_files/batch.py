"""Raw records of one layout, each with its block number and its place in a file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, ClassVar, Self

from shardstore.errors import InputError

# A place is one integer, so that places sort as the files were read: the file, the line or row, and
# which log of the JSON value on that line (0 where a line is one record).
FILE_SHIFT = 72
ROW_SHIFT = 32

Columns = dict[str, Sequence[Any]]
"""The cells of a batch, by field."""

Labels = Mapping[int, str]
"""For a file's index, its name and its unit: `logs.csv, line`."""


@dataclass(frozen=True, slots=True)
class File:
    index: int
    name: str
    unit: str = "line"
    cells: tuple[tuple[str, str], ...] = ()
    """Fields that the path gives, for records that lack them."""

    @property
    def labels(self) -> Labels:
        return {self.index: f"{self.name}, {self.unit}"}

    def cells_beyond(self, fields: Sequence[str | None]) -> dict[str, str]:
        """A record with `topics` needs no `topic0`."""
        return {
            field: cell
            for field, cell in self.cells
            if field not in fields and not (field.startswith("topic") and "topics" in fields)
        }

    def place(self, row: int, log: int = 0) -> int:
        return self.index << FILE_SHIFT | row << ROW_SHIFT | log

    def places(self, row: int, count: int) -> range:
        return range(self.place(row), self.place(row + count), 1 << ROW_SHIFT)

    def error(self, message: str, row: int | None = None, log: int = 0) -> InputError:
        where = self.name if row is None else describe(self.labels, self.place(row, log))
        return InputError(f"{where}: {message}")


def describe(labels: Labels, place: int) -> str:
    file, within = divmod(place, 1 << FILE_SHIFT)
    row, log = divmod(within, 1 << ROW_SHIFT)
    return f"{labels[file]} {row}" + (f" (log {log} from there on)" if log else "")


class Form(ABC):
    """How records are laid out. Forms are hashable, and the records of equal forms can be mixed."""

    fields: tuple[str | None, ...]
    """The field that each column holds, or `None` for a column that is not used."""

    is_text: ClassVar[bool] = False
    """Whether each record is a line that is not parsed yet."""

    @abstractmethod
    def columns(self, batch: "RawBatch") -> Columns: ...

    def topic_columns(self, batch: "RawBatch") -> Columns:
        """At least the topics."""
        return self.columns(batch)

    def join(self, parts: list[Any]) -> Any:
        return list(chain.from_iterable(parts))

    def pick(self, records: Any, order: list[int]) -> Any:
        return [records[at] for at in order]


@dataclass(frozen=True)
class Cells(Form):
    """Records that are already split into one value for each column."""

    fields: tuple[str | None, ...]

    def columns(self, batch: "RawBatch") -> Columns:
        return by_field(self.fields, batch.records)


def by_field(fields: Sequence[str | None], rows: Sequence[Sequence[Any]]) -> Columns:
    return {field: cells for field, cells in zip(fields, zip(*rows, strict=True), strict=True) if field}


@dataclass(slots=True)
class RawBatch:
    """Never empty. `records` can be sliced, and only `form` knows what they are."""

    form: Form
    records: Any
    numbers: list[int]
    places: Sequence[int]
    labels: Labels
    record_bytes: float

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, cut: slice) -> Self:
        return replace(self, records=self.records[cut], numbers=self.numbers[cut], places=self.places[cut])

    def picked(self, order: list[int]) -> Self:
        numbers, places = (list(map(column.__getitem__, order)) for column in (self.numbers, self.places))
        return replace(self, records=self.form.pick(self.records, order), numbers=numbers, places=places)

    def error(self, at: int, message: str) -> InputError:
        return InputError(f"{describe(self.labels, self.places[at])}: {message}")

    def is_sorted(self) -> bool:
        return self.numbers == sorted(self.numbers)


Loader = Callable[[], Iterator[RawBatch]]
"""Gives batches in block order, reading them only when called."""


def in_block_order(batches: list[RawBatch]) -> RawBatch:
    """Batches of one form as one batch, sorted by block number."""
    batch = batches[0]
    if len(batches) > 1:
        numbers = list(chain.from_iterable(part.numbers for part in batches))
        batch = RawBatch(
            batch.form,
            batch.form.join([part.records for part in batches]),
            numbers,
            list(chain.from_iterable(part.places for part in batches)),
            {file: label for part in batches for file, label in part.labels.items()},
            sum(part.record_bytes * len(part) for part in batches) / len(numbers),
        )
    if batch.is_sorted():
        return batch
    return batch.picked(sorted(range(len(batch)), key=batch.numbers.__getitem__))


def by_form(batches: list[RawBatch]) -> list[RawBatch]:
    """One sorted batch for each form."""
    groups: dict[Form, list[RawBatch]] = {}
    for batch in batches:
        groups.setdefault(batch.form, []).append(batch)
    return [in_block_order(group) for group in groups.values()]
