"""Rows in the text format of PostgreSQL's `COPY`."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from shardstore.sinks._connection import Cells, Shape

_NULL = r"\N"
_ESCAPES = {"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"}
_TRANSLATION = str.maketrans(_ESCAPES)
# The cells of any other kind are text already.
_SPELLINGS: dict[str, Callable[[Any], str]] = {
    "int64": str,
    "float64": repr,
    "bool": str,
    "bytes": lambda value: r"\\x" + value.hex(),
}


def copy_text(shape: Shape, cells: Cells) -> bytes:
    columns = [_spelt(shape.columns[name], own) for name, own in cells.items()]
    return "\n".join([*map("\t".join, zip(*columns, strict=True)), ""]).encode()


def _spelt(kind: str, cells: Sequence[Any]) -> Iterable[str]:
    if (spell := _SPELLINGS.get(kind)) is not None:
        return [_NULL if cell is None else spell(cell) for cell in cells]
    with suppress(TypeError):  # for a `None`
        if not any(map("".join(cells).__contains__, _ESCAPES)):
            return cells
    return [_NULL if cell is None else _escaped(cell) for cell in cells]


def _escaped(text: str) -> str:
    return text.translate(_TRANSLATION) if "\\" in text or not text.isprintable() else text
