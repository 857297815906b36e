"""The source that `read_logs` returns."""

import logging
from bisect import bisect_left
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace

from shardstore import Clock
from shardstore._model.sources import FileSource
from shardstore.errors import InputError
from shardstore.evm._files.batch import RawBatch, by_form
from shardstore.evm._files.filtering import filtered
from shardstore.evm._files.piece import Piece
from shardstore.evm._files.runs import merge
from shardstore.evm._files.scan import Scan
from shardstore.evm._filter import Factory, Filter
from shardstore.evm._log import Log
from shardstore.evm._logging import report
from shardstore.evm._matcher import Matcher

_FIRST_PASS_SHARE = 0.1


def _last_block(batches: list[RawBatch]) -> list[RawBatch]:
    """The records that can tell the id of the last block, which is the parent of the next piece's first."""
    if not any("block_hash" in batch.form.fields for batch in batches):
        return []
    last = max(batch.numbers[-1] for batch in batches)
    return [batch[bisect_left(batch.numbers, last) :] for batch in batches if batch.numbers[-1] == last]


@dataclass(eq=False, repr=False)
class LogFiles(FileSource):
    """An iterable of `(Clock, list[Log])`. Each iteration reads the files again."""

    _paths: list[str]
    _address: str | None
    _filters: tuple[Filter, ...] | None
    _applied: range = range(0)
    _scan: Scan | None = field(default=None, init=False)
    _done: float | None = field(default=None, init=False)
    _span: range = field(default=range(0), init=False)
    _marks: list[tuple[int, float]] = field(default_factory=list, init=False)  # the share up to a block

    def resuming(self, applied: range) -> "LogFiles":
        return replace(self, _applied=applied) if self._has_factory() else self

    def _has_factory(self) -> bool:
        return any(isinstance(one.address, Factory) for one in self._filters or ())

    def __repr__(self) -> str:
        more = f" and {len(self._paths) - 1} more" if len(self._paths) > 1 else ""
        return f"<logs of {self._paths[0]!r}{more}>"

    def __iter__(self) -> Iterator[tuple[Clock, list[Log]]]:
        dropped: Counter[str] = Counter()
        matcher = None if self._filters is None else Matcher(self._filters)
        with closing(self._unfiltered_pieces()) as pieces:
            for piece in pieces:
                for clock, logs in piece.blocks(dropped):
                    yield clock, logs if matcher is None else matcher.select(clock.number, logs)
        if dropped.total():
            report(logging.INFO, "left out logs", **+dropped)

    def pieces(self) -> Generator[Iterable[tuple[Clock, list[Log]]], None, None]:
        """The first one takes a pass over all the files."""
        with closing(self._unfiltered_pieces()) as pieces:
            yield from pieces if self._filters is None else filtered(pieces, self._filters)

    def _check_start(self, first: int) -> None:
        if self._applied and first > self._applied[0]:
            raise InputError(
                f"{self._paths[0]}: the files start at block {first}, but the state starts at block "
                f"{self._applied[0]}, so the children that a Factory created before would be missed. "
                "Give the earlier files too; blocks that were applied are skipped."
            )

    def _check_head(self, batches: list[RawBatch], after: int) -> None:
        """Files that leave out the state's head may leave out creations too. `after` was the last block."""
        head = self._applied[-1]
        is_passed = after < head <= max(batch.numbers[-1] for batch in batches)
        if is_passed and not any(head in batch.numbers for batch in batches):
            report(
                logging.WARNING,
                "the files lack the state's last block, and may lack some of a Factory's children",
                block=head,
                remedy="Give all the files that the state was made from, as well as the new ones.",
            )

    def _unfiltered_pieces(self) -> Generator[Piece, None, None]:
        self._done = None
        with closing(Scan(self._paths)) as scan:
            self._scan = scan
            runs = scan.runs()
            total, done, before, last = sum(run.count for run in runs), 0, list[RawBatch](), -1
            self._check_start(min((run.first for run in runs), default=0))
            if runs:
                self._span = range(min(run.first for run in runs), max(run.last for run in runs) + 1)
            self._marks = [(self._span.start - 1, 0.0)]
            for batches in merge(runs):
                first = min(batch.numbers[0] for batch in batches)
                if self._applied:
                    self._check_head(batches, last)
                    last = max(batch.numbers[-1] for batch in batches)
                is_adjacent = before and before[0].numbers[0] == first - 1
                piece = Piece(
                    by_form(before + batches) if is_adjacent else batches, first, self._address, not done
                )
                self._done = done / total
                done += sum(map(len, batches))
                self._marks.append((max(batch.numbers[-1] for batch in batches), done / total))
                before = _last_block(batches)
                yield piece
            self._done = 1.0

    def span(self) -> range:
        return self._span

    def share_done(self, head: int | None) -> float | None:
        if self._done is None:
            return self.share_read()
        return _FIRST_PASS_SHARE + (1 - _FIRST_PASS_SHARE) * (0 if head is None else self._share_up_to(head))

    def _share_up_to(self, head: int) -> float:
        """Of the records that were read. Those of one piece are taken to be spread evenly over its blocks."""
        marks = self._marks[:]
        at = bisect_left(marks, (head, 0.0))
        if at in (0, len(marks)):
            return marks[-1][1] if at else 0.0
        (start, before), (end, after) = marks[at - 1], marks[at]
        return after - (after - before) * (end - head) / (end - start)

    def share_read(self) -> float | None:
        """How far the latest iteration is, from 0 to 1."""
        if (done := self._done) is not None:
            return _FIRST_PASS_SHARE + (1 - _FIRST_PASS_SHARE) * done
        return _FIRST_PASS_SHARE * self._scan.progress() if self._scan else 0.0
