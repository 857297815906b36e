"""Makes one block of rows that repeat, were removed, belong to rival blocks or restart their indexes."""

from collections import Counter
from typing import NamedTuple

from shardstore.errors import InputError
from shardstore.evm._files.batch import FILE_SHIFT, Labels, describe
from shardstore.evm._files.branches import Verdict, rival_blocks
from shardstore.evm._files.columns import Rows
from shardstore.evm._files.order import renumbered, sort_by_index
from shardstore.evm._log import Log

Block = tuple[str | None, int | None, list[Log]]
"""A block's hash, time and logs."""


class _Row(NamedTuple):
    place: int
    log: Log
    hash: str | None
    time: int | None
    removed: bool | None


def _agree(first: object, second: object) -> bool:
    return first is None or second is None or first == second


class Reconciler:
    def __init__(self, number: int, labels: Labels, dropped: Counter[str]) -> None:
        self._number = number
        self._labels = labels
        self._dropped = dropped

    def block(self, columns: Rows, verdict: Verdict | None) -> Block | None:
        """`None` if nothing of the block is left."""
        rows = sorted(map(_Row, *columns[1:]), key=lambda row: row.place)
        if any(columns.removed):
            rows = self._without_removed(rows)
        if verdict:
            rows = self._on_branch(rows, verdict)
        header = verdict.header if verdict else None
        if not rows and not header:
            return None
        hashes = {header.hash: header.place} if header else {}
        times = {header.time: header.place} if header and header.time is not None else {}
        for row in rows:
            if row.hash is not None:
                hashes.setdefault(row.hash, row.place)
            if row.time is not None:
                times.setdefault(row.time, row.place)
        if len(hashes) > 1:
            raise rival_blocks(self._number, *map(self._where, list(hashes.values())[:2]))
        if len(times) > 1:
            (first_time, first), (time, second), *_ = times.items()
            raise self._conflict(first, second, f"has the time {time} here, but {first_time}")
        return next(iter(hashes), None), next(iter(times), None), self._logs(rows)

    def _where(self, place: int) -> str:
        return describe(self._labels, place)

    def _conflict(self, first: int, second: int, problem: str) -> InputError:
        return InputError(
            f"{self._where(second)}: block {self._number} {problem} at {self._where(first)}. The rows are "
            "damaged, or come from rival blocks or different chains. Export that block again."
        )

    def _kept(self, rows: list[_Row], kept: list[_Row], reason: str) -> list[_Row]:
        self._dropped[reason] += len(rows) - len(kept)
        return kept

    def _without_removed(self, rows: list[_Row]) -> list[_Row]:
        """A `removed` log also takes back its earlier copies, unless the same file then adds it again."""

        def identity(row: _Row) -> tuple[object, ...]:
            return row.hash, row.log.transaction_hash, row.log.log_index, row.log[1:4]

        last_word = {(row.place >> FILE_SHIFT, identity(row)): row for row in rows}
        taken_back = [row for row in last_word.values() if row.removed]
        gone = set(map(identity, taken_back))
        kept = [row for row in rows if not row.removed and identity(row) not in gone]
        # A node removes logs only when it drops their block, so a rival with no such log is the later one.
        left = {row.hash for row in taken_back} - {None}
        if {row.hash for row in kept} - left - {None}:
            kept = [row for row in kept if row.hash not in left]
        return self._kept(rows, kept, "removed")

    def _on_branch(self, rows: list[_Row], verdict: Verdict) -> list[_Row]:
        unnamed = next((row for row in rows if row.hash is None), None)
        if unnamed and verdict.orphans:
            raise InputError(
                f"{self._where(unnamed.place)}: the log has no block hash, and there are rival blocks "
                f"numbered {self._number}. Export the logs with their block hashes."
            )
        if verdict.header and verdict.has_child:
            kept = [row for row in rows if row.hash in (None, verdict.header.hash)]
        else:
            kept = [row for row in rows if row.hash not in verdict.orphans]
        return self._kept(rows, kept, "orphaned")

    def _logs(self, rows: list[_Row]) -> list[Log]:
        logs = [row.log for row in rows]
        if sort_by_index(logs):
            return logs
        rows = self._kept(rows, self._distinct(rows), "repeated")
        logs = [row.log for row in rows]
        if sort_by_index(logs):
            return logs
        self._check_transactions(rows)
        return renumbered(logs)

    def _distinct(self, rows: list[_Row]) -> list[_Row]:
        """One row for each log, with every field that any of its copies has."""
        by_transaction = all(row.log.transaction_index is not None for row in rows)
        distinct: dict[tuple[int | None, int], _Row] = {}
        for row in rows:
            log = row.log
            key = log.transaction_index if by_transaction else None, log.log_index
            first = distinct.setdefault(key, row)
            if first.log == log:
                continue
            if first.log[:5] != log[:5] or not all(map(_agree, first.log[5:], log[5:])):
                raise self._conflict(first.place, row.place, f"has another log with index {log.log_index}")
            fields = (theirs if mine is None else mine for mine, theirs in zip(first.log, log, strict=True))
            distinct[key] = first._replace(log=Log._make(fields))
        return list(distinct.values())

    def _check_transactions(self, rows: list[_Row]) -> None:
        """Rival blocks without hashes also repeat indexes. Their transactions give them away."""
        by_index: dict[int | None, _Row] = {}
        by_hash: dict[str, _Row] = {}
        for row in rows:
            index, name = row.log.transaction_index, row.log.transaction_hash
            if index is None:
                raise InputError(
                    f"{self._where(row.place)}: transaction_index is missing, and the log indexes of block "
                    f"{self._number} restart in each transaction. Export the logs with that field."
                )
            if name is not None:
                for first in (by_index.setdefault(index, row), by_hash.setdefault(name, row)):
                    if first.log[5:] != row.log[5:]:
                        raise self._conflict(
                            first.place, row.place, "has its transactions in another order than"
                        )
