"""Which stores must drop closed periods before a block's writes."""

from collections.abc import Iterable, Mapping
from typing import Any

from shardstore._core.blocks.chain import Link
from shardstore._core.blocks.jobs import Closed, Drops
from shardstore._core.shards.periods import EVERY_PERIOD, Drop
from shardstore._model.clock import Clock
from shardstore._model.store import Store
from shardstore._model.window import Window
from shardstore.errors import BlockError

# By store and segment: the last event before that window's `seconds` were changed.
Resized = Mapping[str, Mapping[str, int]]


class WindowTurns:
    """A store must drop if one of its windows has turned since the block before, or if that block wrote it.

    So a block that turns no window costs nothing for the stores that were left alone.
    `closed` goes with the last `drops_for`.
    """

    def __init__(self, stores: tuple[Store[Any], ...], resized: Resized, closed_floors: Resized) -> None:
        self._windowed = {index: store for index, store in enumerate(stores) if store.windows}
        self.closed: Closed = {}
        self._resized = resized
        self._closed_floors = closed_floors
        self._drops: dict[int, tuple[Drop, ...]] = {}
        self._times = range(0)  # at which `_drops` hold
        self._written: dict[int, tuple[Drop, ...]] = {}

    def forget(self) -> None:
        """The next block will not follow the last one that this has seen."""
        self._drops, self._times, self._written = {}, range(0), {}

    def note_written(self, stores: Iterable[int]) -> None:
        if drops := self._drops:
            self._written = {store: drops[store] for store in stores if store in drops}

    def drops_for(self, clock: Clock, head: Link | None) -> Drops:
        if not self._windowed or (clock.timestamp is not None and clock.timestamp in self._times):
            return self._written
        drops = {
            index: tuple(self._drop(store, window, clock, head) for window in store.windows)
            for index, store in self._windowed.items()
        }
        due = {
            index: own
            for index, own in drops.items()
            if index in self._written or own != self._drops.get(index)
        }
        latest = max(clock.timestamp or 0, -1 if head is None else head.latest)
        self.closed = {
            index: tuple(self._closed(store, own, latest) for own in store.windows)
            for index, store in self._windowed.items()
            if store.keep_closed
        }
        windows = [window for store in self._windowed.values() for window in store.windows]
        start = max(window.id(clock) * window.seconds for window in windows)
        stop = min((window.id(clock) + 1) * window.seconds for window in windows)
        drops_all = any(drop.closed == EVERY_PERIOD for own in drops.values() for drop in own)
        self._drops, self._times = drops, range(0) if drops_all else range(start, stop)
        return due

    def all_drops_for(self, clock: Clock, head: Link | None) -> Drops:
        """Also those that would remove nothing. For a caller that cannot tell which stores were written."""
        self.drops_for(clock, head)
        return self._drops

    def _closed(self, store: Store[Any], window: Window, latest: int) -> Drop:
        current = latest // window.seconds
        floor = self._closed_floors.get(store.name, {}).get(window.segment, -1)
        return Drop(
            window.segment, max(current - window.keep, min(floor, current - 1))
        )  # an undo may go below it

    def _drop(self, store: Store[Any], window: Window, clock: Clock, head: Link | None) -> Drop:
        current = window.id(clock)
        if head is not None and current <= head.latest // window.seconds - window.keep:
            raise BlockError(
                f"block {clock.number}: its timestamp {clock.timestamp} falls into window "
                f"{window.segment}:{current} of store {store.name!r}, which closed by time {head.latest}. "
                "Check the source's times, or raise the window's keep."
            )
        if head is not None and head.seq <= self._resized.get(store.name, {}).get(window.segment, 0):
            return Drop(window.segment, EVERY_PERIOD)  # their ids count periods of another length
        return Drop(window.segment, current - window.keep)
