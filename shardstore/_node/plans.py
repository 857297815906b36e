"""A pipeline's source, for `shardstore run` and for a node that indexes by itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardstore import evm
from shardstore._api.database import Database
from shardstore._pipeline.sources import Source
from shardstore.errors import InputError


@dataclass(frozen=True, repr=False)  # its URL may hold a key
class SourcePlan:
    """Files, or one JSON-RPC URL."""

    places: Sequence[str]
    addresses: Sequence[str] = ()
    topics: Sequence[Any] | None = None
    first_block: int | None = None
    last_block: int | None = None
    confirmations: int = 0

    def is_live(self) -> bool:
        return any("://" in place for place in self.places)

    def open(self, db: Database | None) -> Source:
        """Nothing is read until it is iterated, so without a database this only checks the plan."""
        if not all(self.places):
            raise InputError("a source is empty, as from a variable that is not set. Name files or a URL.")
        if self.is_live():
            if len(self.places) > 1:
                raise InputError(
                    "a URL cannot be combined with other sources. Run the files first, then the URL."
                )
            return evm.follow(
                self.places[0],
                address=self.addresses or None,
                topics=self.topics,
                first_block=self.first_block,
                last_block=self.last_block,
                confirmations=self.confirmations,
                history=() if db is None else db.history,
            )
        if self.topics or self.confirmations or self.first_block is not None or self.last_block is not None:
            raise InputError(
                "topics, confirmations and a first or last block are for a URL. Files are read whole."
            )
        if len(self.addresses) > 1:
            raise InputError("for files, the address fills in for a missing column. Give one at most.")
        return evm.read_logs(*self.places, address=self.addresses[0] if self.addresses else None)
