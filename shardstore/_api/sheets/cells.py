"""Values as the cells of a sheet."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from shardstore._api.json_form import json_field
from shardstore._model.entities.layout import Column

Batch = list[Sequence[Any]]  # the cells of each column

_TO_DIGITS: dict[str, Callable[[Any], str]] = {"bigint": str, "bigdecimal": "{:f}".format}


def plain_cells(column: Column, values: Sequence[Any]) -> Sequence[Any]:
    def to_json(cell: Any) -> str:
        return json.dumps(json_field(column.type, cell), ensure_ascii=False, separators=(",", ":"))

    cells = column.cells(values)
    convert = to_json if column.kind == "record" else _TO_DIGITS.get(column.kind)
    return cells if convert is None else [None if cell is None else convert(cell) for cell in cells]
