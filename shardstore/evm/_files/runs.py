"""An external merge sort of batches by block number, which leaves sorted files where they are."""

import heapq
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain

from shardstore.evm._files.batch import Form, Loader, RawBatch, by_form
from shardstore.evm._files.lines import Reread
from shardstore.evm._files.spool import Spool

# Sizes are in units: one for a usual record, and more for a large one.
UNIT_BYTES = 2048
PIECE_UNITS = 4096
SORT_UNITS = 65_536
SPOOLED_BATCH_UNITS = 1024
LANES_MAX = 48
BLOCK_RECORDS_MAX = 1_000_000
BLOCK_BYTES_MAX = 128 * 2**20


def _record_units(batch: RawBatch) -> float:
    return max(1.0, batch.record_bytes / UNIT_BYTES)


@dataclass(slots=True)
class Run:
    """Records of one form in block order."""

    form: Form
    first: int
    last: int
    count: int = 0
    loaders: list[Loader] = field(default_factory=list)

    def extend(self, other: "Run") -> None:
        self.last = other.last
        self.count += other.count
        self.loaders += other.loaders


class _Cursor:
    def __init__(self, run: Run) -> None:
        self._batches = chain.from_iterable(load() for load in run.loaders)
        self._batch = next(self._batches)
        self._at = 0
        self.is_done = False

    def block_after(self, units: float) -> int:
        batch = self._batch
        return batch.numbers[min(self._at + int(units / _record_units(batch)), len(batch) - 1)]

    def take_through(self, number: int) -> Iterator[RawBatch]:
        while (stop := bisect_right(self._batch.numbers, number, self._at)) > self._at:
            yield self._batch[self._at : stop]
            self._at = stop
            if stop == len(self._batch):
                following = next(self._batches, None)
                if following is None:
                    self.is_done = True
                    return
                self._batch, self._at = following, 0


def merge(runs: list[Run]) -> Iterator[list[RawBatch]]:
    """The runs' records as groups of whole blocks, each with one sorted batch for a form."""
    cursors = [_Cursor(run) for run in runs]
    parts: list[RawBatch] = []
    units = 0.0
    while cursors:
        share = (PIECE_UNITS - units) / len(cursors)
        number = min(cursor.block_after(share) for cursor in cursors)
        count, extra_units = 0, 0.0
        for part in chain.from_iterable(cursor.take_through(number) for cursor in cursors):
            parts.append(part)
            units += len(part) * _record_units(part)
            count += len(part)
            extra_units += len(part) * (_record_units(part) - 1)
            if count > BLOCK_RECORDS_MAX + PIECE_UNITS:
                raise _too_large(part, number, f"{BLOCK_RECORDS_MAX:,} rows")
            if extra_units > BLOCK_BYTES_MAX / UNIT_BYTES + PIECE_UNITS:
                raise _too_large(part, number, f"{BLOCK_BYTES_MAX // 2**20} MiB of data")
        cursors = [cursor for cursor in cursors if not cursor.is_done]
        if units >= 0.75 * PIECE_UNITS or not cursors:
            yield by_form(parts)
            parts, units = [], 0


def _too_large(part: RawBatch, number: int, limit: str) -> Exception:
    problem = f"block {number} has more than {limit}, the limit. Check that block_number holds block numbers."
    return part.error(-1, problem)


def _lanes(runs: list[Run]) -> list[Run]:
    """Joins runs that do not overlap end to end, so that few are open at a time."""
    lanes: list[tuple[int, int, Run]] = []
    for tie, run in enumerate(sorted(runs, key=lambda run: run.first)):
        if lanes and lanes[0][0] <= run.first:
            lane = heapq.heappop(lanes)[2]
            lane.extend(run)
            run = lane
        heapq.heappush(lanes, (run.last, tie, run))
    return [lane for _, _, lane in lanes]


class Sorter:
    """Takes batches in any order. What it must copy goes to an unnamed temporary file."""

    def __init__(self) -> None:
        self._spool = Spool()
        self._runs: dict[Form, list[Run]] = {}
        self._unsorted: list[RawBatch] = []
        self._unsorted_units = 0.0

    def close(self) -> None:
        self._spool.close()

    @property
    def is_empty(self) -> bool:
        return not self._runs and not self._unsorted

    def add(self, batch: RawBatch, reread: Reread | None = None) -> None:
        if reread is not None and batch.is_sorted():
            self.add_run(self._spooled(batch, reread))
            return
        self._unsorted.append(batch)
        # Sorting copies records several times, so large ones fill its buffer sooner.
        self._unsorted_units += len(batch) * (4 * _record_units(batch) - 3)
        if self._unsorted_units >= SORT_UNITS:
            self._flush()

    def add_run(self, run: Run) -> None:
        runs = self._runs.setdefault(run.form, [])
        if runs and runs[-1].last <= run.first:
            runs[-1].extend(run)
        else:
            runs.append(run)

    def finish(self) -> list[Run]:
        """Runs that hold every record, and are few enough to merge at once."""
        self._flush(to_spool=False)
        return [lane for runs in self._runs.values() for lane in self._narrowed(_lanes(runs))]

    def _flush(self, to_spool: bool = True) -> None:
        batches, self._unsorted, self._unsorted_units = by_form(self._unsorted), [], 0
        for batch in batches:
            self.add_run(self._spooled_in_parts(batch) if to_spool else _held(batch))

    def _narrowed(self, lanes: list[Run]) -> list[Run]:
        while len(lanes) > LANES_MAX:
            lanes.sort(key=lambda lane: lane.count)
            take = min(LANES_MAX, len(lanes) - LANES_MAX + 1)
            parts = (self._spooled_in_parts(batch) for (batch,) in merge(lanes[:take]))
            merged = next(parts)
            for part in parts:
                merged.extend(part)
            lanes = [*lanes[take:], merged]
        return lanes

    def _spooled_in_parts(self, batch: RawBatch) -> Run:
        run = Run(batch.form, batch.numbers[0], batch.numbers[0])
        step = max(1, int(SPOOLED_BATCH_UNITS / _record_units(batch)))
        for start in range(0, len(batch), step):
            run.extend(self._spooled(batch[start : start + step], None))
        return run

    def _spooled(self, batch: RawBatch, reread: Reread | None) -> Run:
        """Records that can be read again stay out of the spool."""
        spool = self._spool
        extent = spool.put(replace(batch, records=None) if reread else batch)

        def load() -> Iterator[RawBatch]:
            loaded: RawBatch = spool.get(extent)
            yield replace(loaded, records=reread()) if reread else loaded

        return Run(batch.form, batch.numbers[0], batch.numbers[-1], len(batch), [load])


def _held(batch: RawBatch) -> Run:
    return Run(batch.form, batch.numbers[0], batch.numbers[-1], len(batch), [lambda: iter([batch])])
