"""The indexes of an entity's table."""

import hashlib
from collections.abc import Sequence

from shardstore.sinks._connection import Cells, Connection, Shape, listed, quoted, unique_columns
from shardstore.sinks._entities.cells import is_any_longer, share_of_entry, sized_columns
from shardstore.sinks._log import log

Index = tuple[str, ...]

_JSONB_BYTES_PER_CHARACTER_MAX = 8  # "1," takes a header, padding and a numeric


class Indexes:
    """`serial` differs for each table that was ever made, since a renamed one keeps its indexes' names.

    Anyone can give a token a name of 10 kB, and PostgreSQL refuses a row that its B-tree cannot take. So
    such an index gives way to one of a kind that has no limit.
    """

    def __init__(self, connection: Connection, shape: Shape, declared: Sequence[Index], serial: str) -> None:
        self._connection = connection
        self._shape = shape
        self._declared = declared
        self._serial = serial

    async def prepare(self, former: Sequence[Index]) -> None:
        connection = self._connection
        if not self._shape.primary_key and not await self._exists(self._name(())):
            await self._create(self._name(()), f"({unique_columns(self._shape)})", "UNIQUE")
        for index in set(former).difference(self._declared):
            for name in (self._name(index), self._name(index, "long")):
                await connection.run(f"DROP INDEX IF EXISTS {connection.reference(name)}")
        for index in self._declared:
            if await self._exists(self._name(index)) or await self._exists(self._name(index, "long")):
                continue
            if await self._holds_long_cells(index):
                await self._create_for_long_cells(index)
            else:
                await self._create(self._name(index), f"({listed(index)})")

    async def make_room(self, cells: Cells) -> None:
        for index in self._declared:
            is_outgrown = any(
                name in cells and is_any_longer(cells[name], most) for name, most in self._limits(index)
            )
            if is_outgrown and await self._exists(self._name(index)):
                await self._connection.run(f"DROP INDEX {self._connection.reference(self._name(index))}")
                await self._create_for_long_cells(index)

    def _limits(self, index: Index) -> list[tuple[str, int]]:
        """The columns that may outgrow the index, each with the most bytes of its text."""
        most = share_of_entry(self._connection, self._shape, index)
        if most is None:
            return []
        return [
            (name, most // _JSONB_BYTES_PER_CHARACTER_MAX if self._shape.columns[name] == "record" else most)
            for name in sized_columns(self._shape, index)
        ]

    async def _holds_long_cells(self, index: Index) -> bool:
        tests = [
            f"octet_length({quoted(name)}{'' if self._shape.columns[name] == 'bytes' else '::text'}) > {most}"
            for name, most in self._limits(index)
        ]
        statement = f"SELECT 1 FROM {self._table} WHERE {' OR '.join(tests)} LIMIT 1"
        return bool(tests and await self._connection.run(statement))

    async def _create_for_long_cells(self, index: Index) -> None:
        first = index[0]
        method = "btree"
        if sized_columns(self._shape, [first]):
            method = "spgist" if self._shape.columns[first] == "key" else "hash"
        await self._create(self._name(index, "long"), f"USING {method} ({quoted(first)})")
        log.warning(
            "a value is too long for an index, which now serves only look-ups by its first column",
            sink=self._connection.place,
            table=self._shape.name,
            index=list(index),
        )

    async def _create(self, name: str, definition: str, kind: str = "") -> None:
        await self._connection.run(f"CREATE {kind} INDEX {name} ON {self._table} {definition}")

    async def _exists(self, name: str) -> bool:
        return await self._connection.columns_of(name) is not None

    def _name(self, index: Index, variant: str = "") -> str:
        return "shardstore_" + hashlib.sha256(repr((self._serial, index, variant)).encode()).hexdigest()[:16]

    @property
    def _table(self) -> str:
        return self._connection.reference(self._shape.name)
