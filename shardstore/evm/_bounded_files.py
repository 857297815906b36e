"""Log files as a pipeline's `Source` wants them: from its first block on, and perhaps up to a last."""

import logging
from bisect import bisect_left, bisect_right
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field, replace

from shardstore.evm._files.piece import Piece
from shardstore.evm._files.source import LogFiles
from shardstore.evm._logging import report


@dataclass(eq=False, repr=False, kw_only=True)
class BoundedFiles(LogFiles):
    first_block: int
    last_block: int
    every_block: bool
    _reached: int = field(default=0, init=False)

    def span(self) -> range:
        return range(max(self._span.start, self.first_block), min(self._span.stop, self.last_block + 1))

    def _share_of_pieces(self) -> float | None:
        """Where it ends before the files do, only the blocks' numbers tell how far that is."""
        start, stop = self._span.start, self.last_block + 1
        if self._done is None or not start < stop < self._span.stop:
            return self._done
        return min(1.0, max(0, self._reached - start) / (stop - start))

    def _unfiltered_pieces(self) -> Generator[Piece, None, None]:
        watches_gaps, expected = self.every_block, None
        with closing(super()._unfiltered_pieces()) as pieces:
            for piece in pieces:
                self._reached = piece.first
                if piece.first > self.last_block:
                    return
                batches = []
                for batch in piece.batches:
                    start = bisect_left(batch.numbers, self.first_block)
                    if start < (stop := bisect_right(batch.numbers, self.last_block)):
                        batches.append(batch[start:stop])
                if watches_gaps and batches:
                    numbers = {
                        number for batch in batches for number in batch.numbers if number >= piece.first
                    }
                    expected = min(numbers) if expected is None else expected
                    while expected in numbers:
                        expected += 1
                    if expected < max(numbers, default=0):
                        watches_gaps = False
                        remedy = "Export the blocks' headers too, or follow a node."
                        event = "the source wants every block, but the files lack some"
                        report(logging.WARNING, event, block=expected, remedy=remedy)
                if batches:
                    yield replace(piece, batches=batches, first=max(piece.first, self.first_block))
