"""The public face of the file reader, which is loaded only when it is used."""

import os
from collections.abc import Iterable

from shardstore import Clock
from shardstore.errors import InputError
from shardstore.evm import _values
from shardstore.evm._filter import Filter, checked_filters
from shardstore.evm._log import Log


def read_logs(
    *paths: str | os.PathLike[str], address: str | None = None, filters: Iterable[Filter] | None = None
) -> Iterable[tuple[Clock, list[Log]]]:
    """A source of `(Clock, list[Log])`, in chain order, from files, folders and glob patterns.

    Files may be CSV, Parquet, JSON or JSON Lines, plain or gzipped, in any order and of any size. JSON may
    hold logs and block headers in any wrapper. The files are merged; repeated and `removed` logs are
    dropped; and where block headers show a fork, only the branch that ends at the last block is given.
    `address` is the contract of logs that name none.

    With `filters`, each block keeps the logs that match any of them. A `Factory` finds its children in the
    files, so a run whose files start after its database's first block raises `InputError`.

    Paths are looked up at the call. Each iteration reads the files again, and makes one quick pass over
    all of them before its first block. Files for separate runs must end on whole blocks.

    Raises `InputError`, naming the file, the row, the cause and the remedy, for anything that is damaged
    or ambiguous. The blocks given before that are whole.
    """
    from shardstore.evm._files.paths import find_files
    from shardstore.evm._files.source import LogFiles

    try:
        contract = None if address is None else _values.address(address)
    except _values.BadValue as error:
        raise InputError(f"The address {_values.shown(address)} {error}") from None
    return LogFiles(find_files(paths), contract, None if filters is None else checked_filters(filters))
