"""The ways in which keys may write one row's integers, such as `t:7` and `t:007`."""

from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

from shardstore._api.table import Table
from shardstore._model.entities.pattern import Pattern, Placeholder, RowKey


class Spellings:
    """It asks the tables which paddings they have, at a scan or two for each that they do."""

    def __init__(self, pattern: Pattern, tables: Sequence[Table[Any]], closed: bool) -> None:
        self._segments = pattern.segments
        self._tables = tables
        self._closed = closed
        self._known: dict[str, set[int]] = {}

    async def stems_of(self, row: RowKey) -> list[str]:
        """Every key of the row is one of these, and then a suffix."""
        cells, starts = iter(row), [""]
        for segment in self._segments:
            cell = next(cells) if isinstance(segment, Placeholder) else segment
            starts = [f"{start}{text}:" for start in starts for text in await self._texts(start, cell)]
        return [start[:-1] for start in starts]

    async def _texts(self, start: str, cell: str | int) -> list[str]:
        if isinstance(cell, str):
            return [cell]
        signs, digits = (["-" if cell < 0 else ""], str(abs(cell))) if cell else (["", "-"], "")
        padded = [sign + "0" * count + digits for sign in signs for count in await self._zeros(start + sign)]
        return [str(cell), *padded] if cell else padded

    async def _zeros(self, start: str) -> set[int]:
        """How many zeros follow `start`, in the keys where any do."""
        if start not in self._known:
            counts = self._known[start] = set()
            for table in self._tables:
                stop = start + "1"
                while (key := await self._last(table, start + "0", stop)) is not None:
                    rest = key.removeprefix(start)
                    counts.add(count := len(rest) - len(rest.lstrip("0")))
                    # Keys with more zeros sort between these two.
                    zeros = start + "0" * count
                    stop = zeros + "1" if key >= zeros + "1" else zeros
        return self._known[start]

    async def _last(self, table: Table[Any], start: str, stop: str) -> str | None:
        scan = table.scan(start=start, stop=stop, reverse=True, limit=1, closed=self._closed)
        async with aclosing(scan):
            return next(iter([key async for key, _ in scan]), None)
