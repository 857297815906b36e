"""Replaces some of a folder's stores by those of another folder, in one step.

A new base is made beside the old one, from links to the files of the larger folder. One transaction then
names it, and replaces the settings and the log. Until that commits, the folder is as it was.
"""

import heapq
import shutil
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing
from itertools import groupby
from pathlib import Path
from typing import Any

from shardstore._core.blocks.chain import Link
from shardstore._core.kept.spans import Keeping, Span
from shardstore._core.schema import schemas_of
from shardstore._core.shards.ranges import KeyRange
from shardstore._core.structures import Counts
from shardstore._model.catalog import Catalog
from shardstore._model.clock import is_same_block
from shardstore._model.position import new_epoch, position_text
from shardstore._storage.base import rows
from shardstore._storage.base.copying import link_base
from shardstore._storage.base.counting import counted
from shardstore._storage.base.kept_rows import KeptRows
from shardstore._storage.base.rows import Mark, Rows, end_of, key_rows, space_of
from shardstore._storage.base.writing import BaseWriter
from shardstore._storage.events import LoggedCommit, packed_commit
from shardstore._storage.layout import FORMAT_VERSION, explained
from shardstore._storage.migration import migrate
from shardstore._storage.reader import StateReader
from shardstore._storage.records import Manifest, PeriodLength, Settings
from shardstore._storage.replay import PIN, Replay, surveyed, surviving_commits
from shardstore._storage.writer import StateWriter
from shardstore.errors import StateError

_PAGE_KEYS = 4096


def graft(
    live: Path, side: Path | None, catalog: Catalog, built: Collection[str], notes: Mapping[str, Any]
) -> None:
    """Makes `live` hold the stores of `catalog`: those in `built` from `side`, and the others as they are.

    Both must be closed and at one head, and the caller holds the lock of `live`. Old positions end, and
    the note "graft" gives the head's old and new one, between which the kept stores are unchanged.
    """
    with ExitStack() as stack:
        ours = _Donor(_opened(live, stack), [one.name for one in catalog.stores if one.name not in built])
        donors = [ours] if ours.names or side is None else []
        if side is not None:
            donors.append(_Donor(_opened(side, stack), list(built)))
        for donor in donors:
            catalog = donor.checked(catalog, donors[0])
        plan = _Plan(ours, donors)
        settings = plan.settings(catalog, {**notes, "graft": [ours.survey.published.position, plan.position]})
        manifest = Manifest(plan.start, position_text(plan.epoch, plan.start))
        if plan.block is not None:
            manifest = manifest._replace(base=ours.reader.manifest.base + 1)
            with closing(BaseWriter(manifest.base_path(live), settings.ids)) as base:
                try:
                    plan.fill(base, settings)
                    manifest = manifest._replace(
                        checksums=base.checksums(plan.origin.reader.manifest.checksums)
                    )
                except BaseException:
                    base.remove()
                    raise
        with closing(StateWriter(live, 0)) as writer:
            writer.replace_all(settings, manifest, plan.events(settings.undo_blocks))
        if ours.reader.manifest.base:
            shutil.rmtree(ours.reader.base.path, ignore_errors=True)


def _opened(folder: Path, stack: ExitStack) -> StateReader:
    reader = stack.enter_context(closing(StateReader(folder)))
    if reader.version < FORMAT_VERSION:
        migrate(reader, reader.settings.shards)
        return _opened(folder, stack)
    reader.let_go()
    return reader


class _Donor:
    """A folder, and the names of the stores that it gives."""

    def __init__(self, reader: StateReader, names: list[str]) -> None:
        self.reader = reader
        self.names = names
        self.survey = surveyed(reader)

    def checked(self, catalog: Catalog, first: "_Donor") -> Catalog:
        """Returns the catalog with the fields that this folder knows its records to have."""
        settings, head, wanted = self.reader.settings, self.survey.published.head, first.survey.published.head
        if head is not wanted and not (wanted and is_same_block(head, wanted)):
            raise StateError(
                f"{self.reader.folder} is not at the head of {first.reader.folder}. Rebuild again."
            )
        given = Catalog(store for store in settings.catalog.stores if store.name in self.names)
        declared = Catalog(store for store in catalog.stores if store.name in self.names)
        if differences := settings._replace(catalog=given).differences(declared):
            raise StateError(
                f"{self.reader.folder} has other stores: {'; '.join(differences)}. Rebuild them too."
            )
        return catalog.with_shapes_of(given)

    def bytes_given(self) -> int:
        return sum(own.bytes for name in self.names for own in self.reader.mark.counts.get(name, ()))

    def commits_above(self, number: int) -> Iterator[LoggedCommit]:
        seqs = {link.seq for link in self.survey.links if link.number > number}
        for event in surviving_commits(self.reader, seqs):
            yield event._replace(writes=[writes for writes in event.writes if writes.store in self.names])


class _Plan:
    """The new base is at `block`, the later of the two bases, as event `start`. The later blocks follow."""

    def __init__(self, ours: _Donor, donors: list[_Donor]) -> None:
        self._ours = ours
        self._donors = donors
        self.origin = max(donors, key=_Donor.bytes_given)
        self.epoch, self.start = new_epoch(), ours.survey.published.seq + 2  # one is left for all before it
        latest = max((donor.reader.mark for donor in donors), key=lambda mark: mark.number)
        self.block, self._number = latest.block, latest.number
        numbers = {link.number for donor in donors for link in donor.survey.links}
        self._later = sorted(number for number in numbers if number > self._number)
        self.position = position_text(self.epoch, self.start + len(self._later))

    def settings(self, catalog: Catalog, notes: Mapping[str, Any]) -> Settings:
        old = self._ours.reader.settings
        ids = {name: self.origin.reader.settings.ids[name] for name in self.origin.names}
        unused = max(self.origin.reader.settings.ids.values(), default=-1) + 1
        others = [store.name for store in catalog.stores if store.name not in ids]
        ids.update((name, number) for number, name in enumerate(others, unused))
        periods, keeping = {}, {}
        for donor in self._donors:
            own = donor.reader.settings
            for name in donor.names:
                periods[name] = {
                    key: self._length(donor, one) for key, one in own.periods.get(name, {}).items()
                }
                keeping[name] = Keeping(
                    *(self._spans(donor, spans) for spans in own.keeping.get(name, Keeping()))
                )
        merged = Settings(catalog, old.shards, old.undo_blocks, periods, notes, ids, keeping)
        return merged.reopened(catalog, old.shards, None, self.start + len(self._later))

    def fill(self, base: BaseWriter, settings: Settings) -> None:
        origin = self.origin.reader
        if origin.manifest.base:
            with explained(base.path.parent):
                link_base(origin.base, base.path)
        base.open_to_write(create=not origin.manifest.base)
        gone = [number for name, number in origin.settings.ids.items() if name not in self.origin.names]
        base.discard(space_of(kind, number) for number in gone for kind in rows.SPACES_OF_A_STORE)
        counts: dict[str, list[Counts]] = {}
        floors: dict[str, int] = {}
        for donor in self._donors:
            if donor is not self.origin:
                base.write(_copied(donor, settings.ids))
            last = next((link for link in reversed(donor.survey.links) if link.number <= self._number), None)
            stores = [donor.reader.settings.catalog.index(name) for name in donor.names]
            replay = Replay(donor.reader, donor.survey, last or donor.reader.mark.block, stores)
            base.write(_replayed(replay, stores, settings.ids))
            floors |= {name: own for name, own in replay.archive.floors().items() if name in donor.names}
            for name, store in zip(donor.names, stores, strict=True):
                counts[name] = replay.group.maps[store].counts([])
        unfit = [
            one for one in schemas_of(settings.catalog.stores) if len(counts[one.name]) != settings.shards
        ]
        base.write([self._mark(counts | counted(base, unfit, settings.shards), floors).rows()])
        base.stop_compacting()

    def events(self, undo_blocks: int) -> Iterator[bytes]:
        def number_of(event: LoggedCommit) -> int:
            return event.clock.number

        merged = heapq.merge(*(donor.commits_above(self._number) for donor in self._donors), key=number_of)
        for seq, (_, same) in enumerate(groupby(merged, number_of), self.start + 1):
            first, *others = same
            writes = [one for event in (first, *others) for one in event.writes]
            yield packed_commit(LoggedCommit(seq, self.epoch, undo_blocks, first.clock, first.cursor, writes))

    def _mark(self, counts: dict[str, list[Counts]], floors: dict[str, int]) -> Mark:
        assert self.block is not None
        position = position_text(self.epoch, self.start)
        block = Link(self.start, position, self.block.clock, self.block.cursor, self.block.latest)
        first = min(donor.survey.published.chain.first_number for donor in self._donors)
        return Mark(self.start, position, block, first, counts, floors)

    def _renumbered(self, donor: _Donor, seq: int) -> int:
        """The new number of the last event before the donor's first block after `seq`. 0 stays 0."""
        following = next((link for link in donor.survey.links if link.seq > seq), None)
        if seq < donor.reader.mark.seq or (following is not None and following.number <= self._number):
            return seq and self.start - 1
        passed = len(self._later) if following is None else bisect_right(self._later, following.number - 1)
        return seq and self.start + passed

    def _spans(self, donor: _Donor, spans: tuple[Span, ...]) -> tuple[Span, ...]:
        return tuple(
            Span(self._renumbered(donor, since), until and self._renumbered(donor, until))
            for since, until in spans
        )

    def _length(self, donor: _Donor, length: PeriodLength) -> PeriodLength:
        before = length.before and (length.before[0], self._renumbered(donor, length.before[1]))
        return length._replace(since=self._renumbered(donor, length.since), before=before)


def _copied(donor: _Donor, ids: Mapping[str, int]) -> Iterator[Rows]:
    """The rows of the donor's base, under the stores' new numbers."""
    old_ids = donor.reader.settings.ids
    moves = [(rows.BLOCKS, rows.BLOCKS)] + [
        (space_of(kind, old_ids[name]), space_of(kind, ids[name]))
        for kind in rows.SPACES_OF_A_STORE
        for name in sorted(donor.names, key=ids.__getitem__)
    ]
    for old, new in moves:
        for found in donor.reader.base.all_rows(old, end_of(old)):
            yield [new + key[len(old) :] for key, _ in found], [value for _, value in found]


def _replayed(replay: Replay, stores: list[int], ids: Mapping[str, int]) -> Iterator[Rows]:
    """The rows that a flush of the replayed blocks would write."""
    kept = KeptRows(replay.schemas, ids)
    for block in replay.moment.blocks():
        kept.take(block)
    yield kept.in_order()
    replay.group.begin_flush(0)
    replay.group.sort_flushing()
    for store in sorted(stores, key=lambda store: ids[replay.schemas[store].name]):
        rest: KeyRange | None = KeyRange()
        while rest is not None:
            keys, values, rest = replay.group.flushing_page(PIN, store, rest, _PAGE_KEYS)
            yield key_rows(space_of(rows.KEYS, ids[replay.schemas[store].name]), keys, values)
