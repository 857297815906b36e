"""What the rows outside the log hold: the settings and the manifest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from shardstore._core.blocks.turns import Resized
from shardstore._core.kept.spans import Keeping, KeepingByStore
from shardstore._model.catalog import Catalog
from shardstore._model.store import Store, described
from shardstore._model.window import Window
from shardstore._storage.layout import BASE_PREFIX


class PeriodLength(NamedTuple):
    """The keys under a window's segment have counted periods of `seconds` since event number `since`.

    `before` is the length that it replaced, which still holds if no event has followed. The periods up to
    id `closed` were closed before the window's `keep` was raised, and stay so.
    """

    seconds: int
    since: int = 0
    before: Sequence[int] = ()
    closed: int = -1


class Settings(NamedTuple):
    """`periods` is by store and segment. It remembers windows that are no longer declared, too.

    `notes` is plain data that the layers above the engine keep here, by name. `ids` numbers the stores in the
    base, once `reopened` has given them numbers.
    """

    catalog: Catalog
    shards: int
    undo_blocks: int
    periods: Mapping[str, Mapping[str, PeriodLength]] = MappingProxyType({})
    notes: Mapping[str, Any] = MappingProxyType({})
    ids: Mapping[str, int] = MappingProxyType({})
    keeping: KeepingByStore = MappingProxyType({})

    def to_wire(self) -> dict[str, object]:
        own = {"shards": self.shards, "undo_blocks": self.undo_blocks, "periods": dict(self.periods)}
        by_name = {"notes": dict(self.notes), "ids": dict(self.ids), "keeping": dict(self.keeping)}
        return {**self.catalog.to_wire(), **own, **by_name}

    @classmethod
    def from_wire(cls, wire: Any) -> Settings:
        catalog = Catalog.from_wire(wire)
        periods = {
            store.name: {
                **{window.segment: PeriodLength(window.seconds) for window in store.windows},
                **{
                    segment: PeriodLength(*own)
                    for segment, own in wire.get("periods", {}).get(store.name, {}).items()
                },
            }
            for store in catalog.stores
        }
        ids = wire.get("ids") or _numbered(catalog)
        keeping = {name: Keeping.from_wire(own) for name, own in wire.get("keeping", {}).items()}
        return cls(catalog, wire["shards"], wire["undo_blocks"], periods, wire.get("notes", {}), ids, keeping)

    def reopened(
        self, catalog: Catalog, shards: int, undo_blocks: int | None, seq: int, latest: int = -1
    ) -> Settings:
        """The settings of a writer that opens the folder after event `seq`, and block time `latest`."""
        periods = {store.name: dict(self.periods.get(store.name, {})) for store in catalog.stores}
        for store in catalog.stores:
            for window in store.windows:
                known = periods[store.name].get(window.segment, PeriodLength(window.seconds))
                if known.before and known.since == seq:
                    seconds, since = known.before
                    known = PeriodLength(seconds, since, closed=known.closed)
                if known.seconds != window.seconds:
                    known = PeriodLength(window.seconds, seq, (known.seconds, known.since))
                closed = max(known.closed, self._closed_before(store, window, latest))
                periods[store.name][window.segment] = known._replace(closed=closed)
        depth = self.undo_blocks if undo_blocks is None else undo_blocks
        keeping = {
            store.name: own
            for store in catalog.stores
            if any(own := self.keeping.get(store.name, Keeping()).reopened(store, seq))
        }
        return Settings(catalog, shards, depth, periods, self.notes, self.ids or _numbered(catalog), keeping)

    def closed_floors(self) -> Resized:
        """By store and segment, the last period that closed under a smaller `keep`."""
        return {
            store: floors
            for store, own in self.periods.items()
            if (floors := {segment: length.closed for segment, length in own.items() if length.closed >= 0})
        }

    def _closed_before(self, store: Store[Any], window: Window, latest: int) -> int:
        before = self.catalog.stores[self.catalog.index(store.name)]
        for own in before.windows if before.keep_closed else ():
            if (own.segment, own.seconds) == (window.segment, window.seconds) and own.keep < window.keep:
                return latest // own.seconds - own.keep
        return -1

    def resized(self) -> Resized:
        return {
            store: since
            for store, own in self.periods.items()
            if (since := {segment: length.since for segment, length in own.items() if length.since})
        }

    def differences(self, wanted: Catalog) -> list[str]:
        """What keeps `wanted` from opening state that was made with these settings."""
        ours, theirs = (
            {store.name: described(store) for store in catalog.stores}
            for catalog in (self.catalog, wanted.with_shapes_of(self.catalog))
        )
        return [
            f"store {name!r} is {ours.get(name, 'absent')} on disk, but {theirs.get(name, 'not')} declared"
            for name in ours | theirs
            if ours.get(name) != theirs.get(name)
        ] + [
            f"store {store.name!r} keeps the closed periods of window {window.segment!r}, which have "
            f"{known.seconds} seconds on disk, but {window.seconds} declared"
            for store in wanted.stores
            if store.keep_closed or self.keeping.get(store.name, Keeping()).closed
            for window in store.windows
            if (known := self.periods.get(store.name, {}).get(window.segment))
            and known.seconds != window.seconds
        ]


def _numbered(catalog: Catalog) -> dict[str, int]:
    return {store.name: number for number, store in enumerate(catalog.stores)}


class Manifest(NamedTuple):
    """The base has reached at least event `seq`, and the log has all later ones from `first_log_row` on.

    `base` numbers the base's folder, which exists only from the first flush on. `checksums` are of its files.
    """

    seq: int
    position: str
    base: int = 0
    first_log_row: int = 0
    checksums: Mapping[str, int] = MappingProxyType({})

    def to_wire(self) -> list[object]:
        return list(self._replace(checksums=dict(self.checksums)))

    def base_path(self, folder: Path) -> Path:
        return folder / f"{BASE_PREFIX}{self.base or 1}"
