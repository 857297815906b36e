"""The source that `read_logs` returns."""

import logging
from bisect import bisect_left
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing

from shardstore import Clock
from shardstore.evm._files.batch import Batch, by_form
from shardstore.evm._files.piece import Piece
from shardstore.evm._files.runs import merge
from shardstore.evm._files.scan import Scan
from shardstore.evm._log import Log
from shardstore.evm._logging import report

_FIRST_PASS_SHARE = 0.1


def _last_block(batches: list[Batch]) -> list[Batch]:
    """The records that can tell the id of the last block, which is the parent of the next piece's first."""
    if not any("block_hash" in batch.form.fields for batch in batches):
        return []
    last = max(batch.numbers[-1] for batch in batches)
    return [batch[bisect_left(batch.numbers, last) :] for batch in batches if batch.numbers[-1] == last]


class LogFiles:
    """An iterable of `(Clock, list[Log])`. Each iteration reads the files again."""

    def __init__(self, paths: list[str], address: str | None) -> None:
        self._paths = paths
        self._address = address
        self._scan: Scan | None = None
        self._done: float | None = None

    def __repr__(self) -> str:
        more = f" and {len(self._paths) - 1} more" if len(self._paths) > 1 else ""
        return f"<logs of {self._paths[0]!r}{more}>"

    def __iter__(self) -> Iterator[tuple[Clock, list[Log]]]:
        dropped: Counter[str] = Counter()
        with closing(self.pieces()) as pieces:
            for piece in pieces:
                yield from piece.blocks(dropped)
        if dropped.total():
            report(logging.INFO, "left out logs", **+dropped)

    def pieces(self) -> Generator[Piece, None, None]:
        """Picklable iterables of whole blocks, which together give what iterating the source gives.

        The first one takes a pass over all the files.
        """
        self._done = None
        with closing(Scan(self._paths)) as scan:
            self._scan = scan
            runs = scan.runs()
            total, done, before = sum(run.count for run in runs), 0, list[Batch]()
            for batches in merge(runs):
                first = min(batch.numbers[0] for batch in batches)
                is_adjacent = before and before[0].numbers[0] == first - 1
                piece = Piece(
                    by_form(before + batches) if is_adjacent else batches, first, self._address, not done
                )
                self._done = done / total
                done += sum(map(len, batches))
                before = _last_block(batches)
                yield piece
            self._done = 1.0

    def share_read(self) -> float | None:
        """How far the latest iteration is, from 0 to 1. Any thread may ask."""
        if (done := self._done) is not None:
            return _FIRST_PASS_SHARE + (1 - _FIRST_PASS_SHARE) * done
        return _FIRST_PASS_SHARE * self._scan.progress() if self._scan else 0.0
