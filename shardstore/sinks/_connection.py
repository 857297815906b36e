"""What a sink needs of a SQL database."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, ClassVar, NamedTuple

LOCK_WAIT_SECONDS = 30

Row = tuple[Any, ...]


class Shape(NamedTuple):
    """A table. Each column has a kind: one of the stores' value types, or `key` for text in byte order."""

    name: str
    columns: Mapping[str, str]
    primary_key: tuple[str, ...]


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Connection(ABC):
    """Statements run inside `transaction`, name their arguments `$1`, `$2`..., and raise our errors."""

    types: ClassVar[Mapping[str, str]]
    place: str  # names the target in messages, without secrets

    @abstractmethod
    def transaction(self) -> AbstractAsyncContextManager[None]:
        """Connects if need be, and keeps out other sinks. Whole or absent, also when cancelled."""

    @abstractmethod
    async def run(self, statement: str, *arguments: object) -> list[Row]: ...

    @abstractmethod
    def reference(self, table: str) -> str:
        """The table's name as a statement must spell it."""

    @abstractmethod
    async def columns_of(self, name: str) -> list[str] | None:
        """`None` if the name is free; no columns if something other than a table has it."""

    @abstractmethod
    async def create(self, shape: Shape) -> None: ...

    @abstractmethod
    async def upsert(self, shape: Shape, rows: Sequence[Row], updated: Sequence[str]) -> None:
        """Inserts rows of distinct primary keys. One that is present gets only its `updated` columns."""

    @abstractmethod
    async def delete_keys(self, table: str, keys: Sequence[str], condition: str) -> None:
        """Deletes the rows that have one of `keys` and meet `condition`."""

    @abstractmethod
    async def close(self) -> None: ...

    def _column_definitions(self, shape: Shape) -> str:
        return ", ".join(f"{name} {self.types[kind]}" for name, kind in shape.columns.items())

    @staticmethod
    def _on_conflict(shape: Shape, updated: Sequence[str]) -> str:
        assignments = ", ".join(f"{name} = excluded.{name}" for name in updated)
        return f"ON CONFLICT ({', '.join(shape.primary_key)}) DO UPDATE SET {assignments}"
