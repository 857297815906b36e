"""Log files as a pipeline's `Source` wants them: from its first block on, and perhaps up to a last."""

import logging
from bisect import bisect_left, bisect_right
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace

from shardstore.evm._files.piece import Piece
from shardstore.evm._files.source import LogFiles
from shardstore.evm._logging import report


@dataclass(eq=False, repr=False, kw_only=True)
class BoundedFiles(LogFiles):
    first_block: int
    last_block: int
    every_block: bool

    def span(self) -> range:
        return range(max(self._span.start, self.first_block), min(self._span.stop, self.last_block + 1))

    def _share_up_to(self, head: int) -> float:
        """Where it leaves out some of the files' blocks, only their numbers tell how far it is."""
        span = self.span()
        if not span or span == self._span:
            return super()._share_up_to(head)
        return min(1.0, max(0, head + 1 - span.start) / (span.stop - span.start))

    def _unfiltered_pieces(self) -> Generator[Piece, None, None]:
        watches_gaps, expected = self.every_block, None
        with closing(super()._unfiltered_pieces()) as pieces:
            for piece in pieces:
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
