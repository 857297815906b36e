"""What a sink needs of a SQL database."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, ClassVar, NamedTuple

from shardstore import StateError

LOCK_WAIT_SECONDS = 30
BATCH_ROWS_MAX = 2048  # which the processor's cache holds while their columns are gone over
SIZED_KINDS = ("key", "string", "bytes", "record", "bigint", "bigdecimal")
_BATCH_CHARACTERS_MAX = 2**23

Row = tuple[Any, ...]
Cells = dict[str, Sequence[Any]]  # rows as columns of one length, by name. One that is left out is NULL


class Shape(NamedTuple):
    """A table. A column's kind is a store's value type, `bool`, or `key` for text in byte order.

    Without a primary key, it has one row at most.
    """

    name: str
    columns: Mapping[str, str]
    primary_key: tuple[str, ...]


def cells_of(shape: Shape, rows: Sequence[Row]) -> Cells:
    return dict(zip(shape.columns, zip(*rows, strict=True), strict=True))


def row_count(cells: Cells) -> int:
    return len(next(iter(cells.values())))


def bounded(shape: Shape, cells: Cells) -> Iterator[Cells]:
    """The rows in parts of bounded size: a value may have 10 MiB, and a PostgreSQL message only 1 GiB."""
    count = row_count(cells)
    sized = [own for name, own in cells.items() if shape.columns[name] in SIZED_KINDS]
    if count < 2 or sum(sum(map(len, filter(None, own))) for own in sized) <= _BATCH_CHARACTERS_MAX:
        yield cells
        return
    for half in (slice(count // 2), slice(count // 2, None)):
        yield from bounded(shape, {name: own[half] for name, own in cells.items()})


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(quoted, names))


def unique_columns(shape: Shape) -> str:
    """What tells the rows apart, as an index spells it."""
    return listed(shape.primary_key) or "(1 = 1)"


class Connection(ABC):
    """Statements run inside `transaction`, name their arguments `$1`, `$2`..., and raise our errors.

    One that returns nothing may be put off, so its error may come from a later call, or from the commit.
    """

    types: ClassVar[Mapping[str, str]]
    has_wide_numbers: ClassVar[bool]
    index_entry_bytes_max: ClassVar[int | None]
    reserved_columns: ClassVar[tuple[str, ...]]
    place: str  # names the target in messages, without secrets
    tables_with_foreign_rows: frozenset[str] = frozenset()

    @abstractmethod
    def transaction(self) -> AbstractAsyncContextManager[None]:
        """Connects if need be, and keeps out other sinks. Whole or absent, also when cancelled."""

    @abstractmethod
    async def run(self, statement: str, *arguments: object) -> list[Row]: ...

    async def run_again(self, statement: str, *arguments: object) -> list[Row]:
        """`run`, for a statement of every transaction, whose best plan does not change as tables grow."""
        return await self.run(statement, *arguments)

    async def change_again(self, statement: str, *arguments: object) -> None:
        """`run_again`, without a result."""
        await self.run_again(statement, *arguments)

    @abstractmethod
    def reference(self, table: str) -> str:
        """The table's name as a statement must spell it."""

    @abstractmethod
    async def columns_of(self, name: str) -> list[str] | None:
        """`None` if the name is free; no columns if something other than a table has it."""

    @abstractmethod
    async def create(self, shape: Shape) -> None: ...

    @abstractmethod
    async def upsert(self, shape: Shape, cells: Cells, updated: Sequence[str]) -> None:
        """Inserts rows of distinct primary keys. One that is present gets only its `updated` columns."""

    async def update(self, shape: Shape, cells: Cells, updated: Sequence[str]) -> None:
        """`upsert`, for rows that are present unless someone has deleted them."""
        await self.upsert(shape, cells, updated)

    @abstractmethod
    async def insert(self, shape: Shape, cells: Cells, clash: Callable[[], Exception]) -> None:
        """For rows that must be new. If a primary key is present, it raises what `clash` gives."""

    @abstractmethod
    async def select_rows(self, shape: Shape, keys: Sequence[Row], expressions: Sequence[str]) -> list[Row]:
        """The `expressions` of the rows that have these primary keys. They call the table `own`."""

    @abstractmethod
    async def delete_rows(self, shape: Shape, keys: Sequence[Row], condition: str) -> None:
        """Deletes the rows that have these primary keys and meet `condition`, which calls the table `own`."""

    @abstractmethod
    async def delete_keys(self, table: str, keys: Sequence[str], condition: str) -> None:
        """Deletes the rows that have one of `keys` and meet `condition`."""

    @abstractmethod
    async def close(self) -> None: ...

    def foreign_row(self, table: str) -> StateError:
        return StateError(
            f"sink {self.place}: table {table!r} has a row that the sink did not write. "
            "Drop the table, and the sink fills a new one."
        )

    def _column_definitions(self, shape: Shape) -> str:
        return ", ".join(f"{quoted(name)} {self.types[kind]}" for name, kind in shape.columns.items())

    @staticmethod
    def _on_conflict(shape: Shape, updated: Sequence[str]) -> str:
        """The statement must give its table an alias, since that may be named `excluded`."""
        assignments = ", ".join(f"{name} = excluded.{name}" for name in map(quoted, updated))
        action = f"UPDATE SET {assignments}" if updated else "NOTHING"
        return f"ON CONFLICT ({unique_columns(shape)}) DO {action}"

    @staticmethod
    def _same_key(shape: Shape) -> str:
        """Joins the table `own` to `given`, whose columns are `column1`, `column2`..."""
        pairs = enumerate(map(quoted, shape.primary_key), 1)
        return " AND ".join(f"own.{name} = given.column{number}" for number, name in pairs)
