"""Columns that Hive, Spark and DuckDB keep in the names of folders, as in `block_number=7/part.csv`."""

import os
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import unquote

from shardstore.evm import _values
from shardstore.evm._files.fields import TOPIC_FIELDS, fields_of

# Times are left out, because a folder named by one holds a whole day or hour.
_READERS: dict[str | None, Callable[[object], object]] = {
    "block_number": _values.integer,
    "address": _values.address,
    **dict.fromkeys(("block_hash", "transaction_hash", *TOPIC_FIELDS), _values.word),
}


def cells_in_path(path: str) -> tuple[tuple[str, str], ...]:
    """A folder whose value does not fit the field, such as `address=usdc`, gives nothing."""
    cells = {}
    for folder in os.path.dirname(os.path.abspath(path)).split(os.sep):
        name, is_pair, value = unquote(folder).partition("=")
        if is_pair and (field := fields_of([name])[0]) in _READERS:
            with suppress(_values.BadValue):
                _READERS[field](value)
                cells[str(field)] = value
    return tuple(cells.items())
