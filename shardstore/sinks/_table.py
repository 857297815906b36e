"""Writes one store's table."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from itertools import filterfalse
from operator import getitem
from typing import Any

from shardstore import Clock, Store, View
from shardstore._model.window import period_id
from shardstore.sinks._catalog import Mark
from shardstore.sinks._changes import Changes, Closed, Restored
from shardstore.sinks._connection import BATCH_ROWS_MAX, Cells, Connection, Shape, bounded
from shardstore.sinks._encoding import KEY_COLUMNS, encoder_of, escaped, indexed_key, key_bounds, key_cells
from shardstore.sinks._folding import Folds, Reader
from shardstore.sinks._log import log
from shardstore.sinks._output import TryAgain
from shardstore.sinks._scanning import pages_of
from shardstore.sinks._windows import Period

LIVE = 0  # as `closed_at`. Block 0 has no block before it, so it closes nothing.

_UPDATED = ("partial", "value")
_IN_PERIOD = "key >= $1 AND key < $2 AND segment_0 = $3 AND segment_1 = $4"


class SinkTable:
    COLUMNS = (*KEY_COLUMNS, "closed_at", "partial", "value")  # whatever the store

    def __init__(self, connection: Connection, store: Store[Any], name: str, is_backed: bool) -> None:
        """`is_backed` says that the table has no closed row that the folder lacks."""
        self._is_backed = is_backed
        self.store = store
        self.stores = [store]
        self.name = name
        self.value_type = store.value_type
        self._connection = connection
        self._appends = store.policy == "append"
        item = {"item": "int64"} if self._appends else {}
        columns = dict.fromkeys(KEY_COLUMNS, "key") | {"closed_at": "int64", "partial": "int64"}
        self.shape = Shape(name, columns | item | {"value": store.value_type}, ("key", "closed_at", *item))

    async def write(self, folds: Folds, keep_closed: bool, timestamp: int | None) -> None:
        """`timestamp` is that of the block before the events."""
        keys, changes = folds.of(self.store), Changes(self.store, keep_closed, timestamp)
        for event in folds.events if keep_closed or self._appends else ():
            changes.add(event)
        for step in changes.archive_steps:
            if isinstance(step, Closed):
                if self._appends:  # another run may have left more items there
                    await self._delete([key for key, _ in step.entries], f"closed_at = {step.block}")
                closed = dict(step.entries)
                for cells in self._batches(closed, closed, dict.fromkeys(closed, step.block)):
                    await self._connection.upsert(self.shape, cells, _UPDATED)
            elif isinstance(step, Restored):
                await self._delete(step.keys, f"closed_at > {step.block}")
            else:
                await self._forget(step.period)
        if self._appends:
            cut = defaultdict(list)
            for key, kept in changes.items_kept.items():
                if kept < changes.items_before[key]:
                    cut[kept].append(key)
            for kept, shortened in cut.items():
                await self._delete(shortened, f"closed_at = {LIVE} AND item >= {kept}")
        else:
            await self._delete(keys.deleted, f"closed_at = {LIVE}")
        present = filterfalse(keys.created.__contains__, keys.values)
        write = self._connection.upsert if self._appends else self._connection.update
        for cells in self._batches(present, keys.values, {}, keys.read, changes.items_kept):
            await write(self.shape, cells, _UPDATED)
        # A set's order would be dearer to sort, and to follow through memory.
        created = filter(keys.created.__contains__, keys.values)
        await self._insert(self._batches(created, keys.values, {}, keys.read))

    async def refill(self, view: View, mark: Mark) -> None:
        """Events were missed, so the archive is judged by the view's clock: closes and undos alike."""
        if self._is_backed:
            await self._connection.run(f"DELETE FROM {self._reference}")
            return await self._fill(view)
        head = view.clock.number if view.clock else 0
        periods = await self._periods(view.clock) if mark.keep_closed and view.clock else []
        for period, age, keep, is_live in periods:
            if is_live and age >= keep:
                if mark.is_at(view.clock):
                    await self._delete_still_open(view, period)
                await self._keep_as_partial(period, max(head, LIVE + 1))
        await self._connection.run(f"DELETE FROM {self._reference} WHERE closed_at = {LIVE}")
        await self._fill(view)
        for period, age, keep, is_live in periods:
            if not is_live and 0 <= age < keep:
                # An earlier period may rightly have closed, under a lower `keep` or a later timestamp.
                await self._forget(period, only_revived=age > 0)

    async def _fill(self, view: View) -> None:
        store = self.store
        windowed = tuple(f"{window.segment}:" for window in store.windows if store.keep_closed)
        async with aclosing(pages_of(view, store, "", closed=bool(windowed))) as pages:
            async for page in pages:
                asked = [key for key in page if key.startswith(windowed)]
                blocks = await view[store.name]._closing_blocks(asked) if asked else []
                closed = {key: block for key, block in zip(asked, blocks, strict=True) if block is not None}
                if not self._is_backed:
                    await self._delete(list(closed), f"closed_at != {LIVE}")
                await self._insert(self._batches(page, page, closed))

    async def _periods(self, clock: Clock) -> list[tuple[Period, int, int, bool]]:
        """Each period in the table, its age at `clock`, its `keep`, and whether the rows are live."""
        periods = []
        for window in self.store.windows if clock.timestamp is not None else ():
            found = await self._connection.run(
                f"SELECT DISTINCT segment_1, closed_at = {LIVE} FROM {self._reference}"
                " WHERE key >= $1 AND key < $2 AND segment_0 = $3",
                *key_bounds(window.segment),
                escaped(window.segment),
            )
            periods += [
                ((window.segment, number), window.id(clock) - number, window.keep, is_live)
                for text, is_live in found
                if (number := period_id(text)) is not None
            ]
        return periods

    async def _delete_still_open(self, view: View, period: Period) -> None:
        """The head wrote these into a closed period, and the next block closes them."""
        segment, number = period
        async with aclosing(pages_of(view, self.store, f"{segment}:{number}", closed=False)) as pages:
            async for page in pages:
                await self._delete(list(page), f"closed_at = {LIVE}")

    async def _keep_as_partial(self, period: Period, block: int) -> None:
        await self._connection.run(
            f"UPDATE {self._reference} AS own SET closed_at = {block}, partial = 1"
            f" WHERE {_IN_PERIOD} AND closed_at = {LIVE} AND NOT {self._has_twin(block)}",
            *_bounds(period),
        )

    async def _forget(self, period: Period, only_revived: bool = False) -> None:
        revived = f" AND {self._has_twin(LIVE)}" if only_revived else ""
        await self._connection.run(
            f"DELETE FROM {self._reference} AS own WHERE {_IN_PERIOD} AND closed_at != {LIVE}{revived}",
            *_bounds(period),
        )

    def _has_twin(self, closed_at: int) -> str:
        return (
            f"EXISTS (SELECT 1 FROM {self._reference} AS twin"
            f" WHERE twin.key = own.key AND twin.closed_at = {closed_at})"
        )

    @property
    def _reference(self) -> str:
        return self._connection.reference(self.name)

    def _batches(
        self,
        keys: Iterable[str],
        values: Mapping[str, Any],
        closed_at: Mapping[str, int],
        read: Reader = list,
        items_kept: Mapping[str, int] | None = None,
    ) -> Iterator[Cells]:
        """The rows of these keys. In key order, each page of the index is visited once."""
        ordered, items, encode = sorted(keys), [], encoder_of(self.store)
        if self._appends:
            values = dict(zip(ordered, read([values[key] for key in ordered]), strict=True))
            kept, read = items_kept or {}, list
            spans = [(key, range(kept.get(key, 0), len(values[key]))) for key in ordered]
            ordered = [key for key, span in spans for _ in span]
            items = [item for _, span in spans for item in span]
        for start in range(0, len(ordered), BATCH_ROWS_MAX):
            some = ordered[start : start + BATCH_ROWS_MAX]
            own = read(list(map(values.__getitem__, some)))
            blocks = [closed_at.get(key, LIVE) for key in some] if closed_at else [LIVE] * len(some)
            cells = key_cells(some) | {"closed_at": blocks, "partial": [0] * len(some)}
            if self._appends:
                cells["item"] = items[start : start + BATCH_ROWS_MAX]
                own = list(map(getitem, own, cells["item"]))
            yield from bounded(self.shape, cells | {"value": encode(own)})

    async def _insert(self, batches: Iterator[Cells]) -> None:
        """For keys that the store did not have, which costs a database half as much."""
        for cells in batches:
            if self.name in self._connection.tables_with_foreign_rows:
                await self._connection.upsert(self.shape, cells, _UPDATED)
            else:
                await self._connection.insert(self.shape, cells, self._met_foreign_row)

    def _met_foreign_row(self) -> Exception:
        log.warning("a table has a row that the sink did not write, which it overwrites", table=self.name)
        self._connection.tables_with_foreign_rows |= {self.name}
        return TryAgain()

    async def _delete(self, keys: Sequence[str], condition: str) -> None:
        for start in range(0, len(keys), BATCH_ROWS_MAX):
            batch = [indexed_key(key) for key in keys[start : start + BATCH_ROWS_MAX]]
            await self._connection.delete_keys(self.name, batch, condition)


def _bounds(period: Period) -> tuple[str, ...]:
    """The arguments of `_IN_PERIOD`."""
    segment, number = period
    return (*key_bounds(f"{segment}:{number}"), escaped(segment), str(number))
