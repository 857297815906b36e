"""A run of whole blocks that holds its own raw records, and parses them when it is iterated."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from shardstore import Clock
from shardstore.evm._files.batch import RawBatch
from shardstore.evm._files.branches import Verdict, Verdicts
from shardstore.evm._files.columns import Reader, Rows
from shardstore.evm._files.order import sort_by_index
from shardstore.evm._files.reconcile import Block, Reconciler
from shardstore.evm._log import Log


@dataclass(slots=True)
class Piece:
    """The blocks from `first` on. Records of the block before may be there too, to give its id."""

    batches: list[RawBatch]
    first: int
    address: str | None
    starts_source: bool

    def __iter__(self) -> Iterator[tuple[Clock, list[Log]]]:
        return self.blocks(Counter())

    def blocks(self, dropped: Counter[str]) -> Iterator[tuple[Clock, list[Log]]]:
        """Counts the logs that it leaves out in `dropped`, by reason."""
        verdicts: dict[int, Verdict] = {}
        for batch in self.batches:
            if isinstance(batch.form, Verdicts):
                verdicts.update(zip(batch.numbers, batch.records, strict=True))
        # Only a block's true parent is given. The id of any earlier block would claim that nothing lies
        # between, and make a run over other files than the last run's undo good blocks.
        parents: dict[int, str | None] = {}
        opening = verdicts.get(self.first) if self.starts_source else None
        if opening and opening.header and opening.has_child:
            parents[self.first] = opening.header.parent
        for number, (block_hash, time, logs) in self._contents(verdicts, dropped):
            if number >= self.first:
                yield Clock(number, time, block_hash, parents.get(number)), logs
            parents[number + 1] = block_hash

    def _rows(self) -> Rows:
        parts = [Reader(b).rows(self.address) for b in self.batches if not isinstance(b.form, Verdicts)]
        if len(parts) == 1:
            return parts[0]
        columns: list[Any] = [list(chain.from_iterable(part[at] for part in parts)) for at in range(6)]
        order = sorted(range(len(columns[0])), key=columns[0].__getitem__)
        return Rows._make([column[at] for at in order] for column in columns)

    def _contents(self, verdicts: dict[int, Verdict], dropped: Counter[str]) -> Iterator[tuple[int, Block]]:
        rows = self._rows()
        numbers, _, all_logs, hashes, times, removed = rows
        labels = {file: label for batch in self.batches for file, label in batch.labels.items()}
        stop = 0
        for number in sorted({*numbers, *verdicts}):
            start, stop = stop, bisect_right(numbers, number, stop)
            count, logs = stop - start, all_logs[start:stop]
            if (
                number not in verdicts
                and not any(removed[start:stop])
                and (
                    count == 1
                    or (
                        hashes[start:stop].count(hashes[start]) == count
                        and times[start:stop].count(times[start]) == count
                        and sort_by_index(logs)
                    )
                )
            ):
                yield number, (hashes[start], times[start], logs)
                continue
            reconciler = Reconciler(number, labels, dropped if number >= self.first else Counter())
            if block := reconciler.block(
                Rows._make(column[start:stop] for column in rows), verdicts.get(number)
            ):
                yield number, block
