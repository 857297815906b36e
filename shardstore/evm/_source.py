"""What a pipeline needs of a chain, without where it comes from."""

import inspect
import os
from collections.abc import AsyncIterable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from shardstore import Clock
from shardstore.errors import InputError
from shardstore.evm._filter import Filter, checked_filters
from shardstore.evm._follow import checked_count, checked_first_block, checked_flag, follow
from shardstore.evm._log import Log
from shardstore.evm._values import INTEGER_MAX

_OWN_ARGUMENTS = {"url", "filters", "history", "address", "topics", "transactions", "every_block"}
_FOR_FILES = {"first_block", "last_block"}


@dataclass(frozen=True, init=False)
class Source:
    """A pipeline's `source`: its filters, and the other arguments of `follow` that its handlers depend on.

    `source(locations, history, **options)` gives `follow` for URLs, and `read_logs` for files. The options
    are those of `follow`, and `first_block` among them overrides this one. Files take only that and
    `last_block`. Raises `InputError` for a wrong argument, or an option that does not apply.
    """

    filters: tuple[Filter, ...]
    first_block: int | Literal["latest"]
    transactions: bool
    every_block: bool

    def __init__(
        self,
        filters: Iterable[Filter],
        *,
        first_block: int | Literal["latest"] = 0,
        transactions: bool = False,
        every_block: bool = False,
    ) -> None:
        first = checked_first_block(first_block)
        vars(self).update(
            filters=checked_filters(filters),
            first_block="latest" if first is None else first,
            transactions=checked_flag("transactions", transactions),
            every_block=checked_flag("every_block", every_block),
        )

    def __call__(
        self, locations: Sequence[str], history: Iterable[Clock] = (), **options: Any
    ) -> AsyncIterable[tuple[Clock, list[Log]]] | Iterable[tuple[Clock, list[Log]]]:
        """The blocks at `locations`, for a state with this `history`."""
        if "address" in options or "topics" in options:
            raise InputError(
                "address and topics cannot be given beside the pipeline's own source. Change its filters."
            )
        places = [locations] if isinstance(locations, str | os.PathLike) else list(locations)
        kinds = {isinstance(place, str) and "://" in place for place in places}
        if len(kinds) != 1 or not all(places):
            raise InputError(
                "Name files, or URLs of one chain, but not both, and none that is empty. "
                "To use both, run the files first, then the URLs."
            )
        is_live = kinds.pop()
        known = inspect.signature(follow).parameters.keys() - _OWN_ARGUMENTS if is_live else _FOR_FILES
        if unknown := sorted(options.keys() - known):
            raise InputError(
                f"The source does not take {', '.join(unknown)}. "
                f"For {'a URL' if is_live else 'files'}, it takes {', '.join(sorted(known))}."
            )
        arguments: dict[str, Any] = vars(self) | options
        return follow(places, history=history, **arguments) if is_live else self._files(places, arguments)

    def _files(self, paths: Sequence[str], arguments: dict[str, Any]) -> Iterable[tuple[Clock, list[Log]]]:
        from shardstore.evm._bounded_files import BoundedFiles
        from shardstore.evm._files.paths import find_files

        if (first := checked_first_block(arguments["first_block"])) is None:
            raise InputError('Files have no "latest" block to start at. Give first_block as a number.')
        last = arguments.get("last_block")
        return BoundedFiles(
            find_files(paths),
            None,
            self.filters,
            first_block=first,
            last_block=INTEGER_MAX if last is None else checked_count("last_block", last, first),
            every_block=self.every_block,
        )
