"""Replays a folder's log over its base, for readers: only the blocks, stores and keys that are wanted."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from shardstore._core.blocks.chain import Chain, Link
from shardstore._core.blocks.history import Published
from shardstore._core.kept.archive import Archive
from shardstore._core.schema import Schema, schemas_of
from shardstore._core.shards.backed import BackedGroup
from shardstore._core.shards.cold import Shelf
from shardstore._core.shards.over_base import OverBase
from shardstore._core.shards.ranges import KeyRange, Page
from shardstore._core.structures import Batch, Changes, WriteFailed
from shardstore._core.wire.batches import Malformed, batch_from_wire, batch_within
from shardstore._core.wire.olds import known_olds
from shardstore._model.position import position_text
from shardstore._storage.events import LoggedCommit, LoggedWrites
from shardstore._storage.layout import damaged
from shardstore._storage.reader import StateReader
from shardstore.errors import HistoryError, LimitError

PIN = 1
EVERY_KEY = KeyRange()


class Survey(NamedTuple):
    """The head and its kept blocks; and `links`, the logged blocks that were not undone, oldest first."""

    published: Published
    links: list[Link]


@contextmanager
def _replaying(reader: StateReader) -> Iterator[None]:
    try:
        yield
    except (HistoryError, LimitError, Malformed, WriteFailed, TypeError, ValueError) as error:
        raise damaged(reader.folder, f"its log does not replay ({error})") from None


def surveyed(reader: StateReader) -> Survey:
    mark, chain, links = reader.mark, Chain(), []
    if mark.block is not None:
        chain.reset([mark.block], mark.first_number, False)
    seq, position = mark.seq, mark.position
    with _replaying(reader):
        for group in reader.groups():
            for event, _ in group.events:
                seq, position = event.seq, position_text(event.epoch, event.seq)
                chain.trim(event.undo_blocks)
                if isinstance(event, LoggedCommit):
                    links.append(chain.next_link(seq, position, event.clock, event.cursor))
                    chain.push(links[-1])
                    chain.trim(event.undo_blocks)
                elif undone := len(chain.above(event.to)):
                    chain.pop(undone)
                    del links[-undone:]
    chain.trim(reader.settings.undo_blocks)
    return Survey(Published(chain, seq, position), links)


class Replay:
    """The state after `last`, which `PIN` holds. It is right only for `stores`, and keys within `wanted`."""

    def __init__(
        self,
        reader: StateReader,
        survey: Survey,
        last: Link | None,
        stores: Collection[int],
        wanted: KeyRange = EVERY_KEY,
    ) -> None:
        settings, mark = reader.settings, reader.mark
        self.schemas = schemas = schemas_of(settings.catalog.stores, limited=False)
        self.archive = Archive(schemas, settings.keeping, mark.number, mark.floors)
        self.shards = len(next(iter(mark.counts.values()), ())) or settings.shards
        self.group = BackedGroup(schemas, self.shards, None)
        self.group.start_outside([mark.counts.get(schema.name, []) for schema in schemas])
        self.over = OverBase(self.group, [_Within(reader.base.shelf(one.name), wanted) for one in schemas])
        self._stores = {schemas[store].name: schemas[store] for store in stores}
        self._wanted = wanted
        links = [link for link in survey.links if last is not None and link.seq <= last.seq]
        with _replaying(reader):
            self._load_chunks(reader)
            parent = mark.block
            for link, event in zip(links, self._commits(reader, links), strict=True):
                self._apply(link, parent, event)
                parent = link
        self.moment = self.archive.moment(last)
        self.group.pin(PIN, None, [])

    def _load_chunks(self, reader: StateReader) -> None:
        for name, keys, values in reader.chunks() if self._stores else ():
            if name in self._stores:
                kept = [at for at, key in enumerate(keys) if self._wanted.holds(key)]
                maps = self.group.maps[self._stores[name].index]
                maps.load(tuple(keys[at] for at in kept), tuple(values[at] for at in kept))

    def _commits(self, reader: StateReader, links: list[Link]) -> Iterator[LoggedCommit | None]:
        if not self._stores:
            yield from [None] * len(links)
        elif seqs := {link.seq for link in links}:
            yield from surviving_commits(reader, seqs)

    def _apply(self, link: Link, parent: Link | None, event: LoggedCommit | None) -> None:
        applied: dict[int, Changes] = {}
        drops = {}
        for writes in event.writes if event else ():
            if (schema := self._stores.get(writes.store)) is not None:
                batch = self._batch(schema, link.number, writes)
                if batch or writes.drops:
                    applied[schema.index] = self.over.apply(link.seq, schema.index, batch, writes.drops)
                if writes.drops:
                    drops[schema.index] = writes.drops
        if not self.archive.is_idle:
            self.archive.record(link, parent, applied, drops)
        self.group.publish(link.seq, [link.seq])

    def _batch(self, schema: Schema, number: int, writes: LoggedWrites) -> Batch:
        if self._wanted != EVERY_KEY:
            return batch_within(writes.batch, schema, number, self._wanted)
        batch = batch_from_wire(writes.batch, schema, number)
        if writes.olds:
            self.group.residences[schema.index].remember(*known_olds(writes.olds, batch))
        return batch


def surviving_commits(reader: StateReader, seqs: Collection[int]) -> Iterator[LoggedCommit]:
    for group in reader.groups():
        for event, _ in group.events:
            if isinstance(event, LoggedCommit) and event.seq in seqs:
                yield event


class _Within(NamedTuple):
    shelf: Shelf
    wanted: KeyRange

    def get_many(self, keys: list[str]) -> list[object]:
        return self.shelf.get_many(keys)

    def page(self, wanted: KeyRange, count: int) -> Page:
        return self.shelf.page(wanted.within(self.wanted), count)
