"""Makes a folder fit a pipeline: builds stores beside the live state, and switches in one step."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from shardstore._actors.engine import Engine
from shardstore._api import opening
from shardstore._api.database import Database, engine_of
from shardstore._model.catalog import Catalog
from shardstore._model.entities.declaration import ENTITIES_NOTE
from shardstore._model.entities.recording import entities_note
from shardstore._model.store import Store, described
from shardstore._pipeline.change.catching_up import Attending, CatchUp, OtherChain
from shardstore._pipeline.change.describing import digest_of
from shardstore._pipeline.change.record import BUILDS_NOTE, COVERAGE_NOTE
from shardstore._pipeline.change.side_folder import SideFolder
from shardstore._pipeline.courier import OnEvent
from shardstore._pipeline.source_plan import SourcePlan
from shardstore._storage.grafting import graft
from shardstore._storage.layout import FILE_NAME, explained
from shardstore._storage.lock import FolderLock
from shardstore._storage.reader import StateReader
from shardstore._system.disk import DiskThread
from shardstore._system.log import logger
from shardstore._system.owner import outlast
from shardstore.errors import BlockError, ForkError, HistoryError, StateError

Archiving = Callable[[Database, Sequence[Store[Any]]], AbstractAsyncContextManager[OnEvent | None]]
"""Surrounds the building of these stores, whose closed windows the side folder drops. It gives `on_event`."""


class Work(NamedTuple):
    built: list[str]
    dropped: list[str]


def holds_state(path: Path) -> bool:
    return (path / FILE_NAME).exists()


class Rebuild:
    """Cancelling it, or a crash, leaves the old state or the new one. The next goes on from what is built."""

    def __init__(
        self,
        plan: SourcePlan,
        path: Path,
        workers: object,
        memory_bytes: int | None = None,
        attending: Attending | None = None,
        archiving: Archiving | None = None,
    ) -> None:
        self._plan = plan
        self._path = path.absolute()
        self._workers = workers
        self._memory_bytes = memory_bytes
        self._attending = attending or (lambda db, run, source: nullcontext(source))
        self._archiving = archiving
        self._comparison = plan.comparison()
        self._catalog = Catalog(plan.pipeline.stores)
        self._side = SideFolder(self._path)

    def work_for(self, engine: Engine) -> Work:
        """What the folder that `engine` reads needs."""
        old = engine.layout.catalog
        recorded = {store.name: _declared(store) for store in old.stores}
        built = set(self._comparison.difference(engine).stores)
        built.update(
            one.name
            for one in self._catalog.with_shapes_of(old).stores
            if recorded.get(one.name) != _declared(one)
        )
        for step in self._comparison.steps:  # a folder without fingerprints does not tell these
            if not built.isdisjoint(step.inputs):
                built.add(step.module.name)
        names = [store.name for store in self._catalog.stores]
        return Work(
            [name for name in names if name in built], [name for name in recorded if name not in names]
        )

    async def carry_out(self) -> list[str]:
        """Returns the names of the stores that it built."""
        if not holds_state(self._path):
            return []
        self._disk = DiskThread()
        try:
            async with await self._disk.run(self._live) as live:
                work = self.work_for(engine_of(live))
                if not (work.built or work.dropped):
                    await self._comparison.settle(engine_of(live), "accept")
                    await self._disk.run(self._side.discard)
                    return []
                logger("shardstore").info("rebuilding", **work._asdict(), head=live.head and live.head.number)
                coverage = await self._build(live, work.built) if work.built else {}
                notes = self._notes(engine_of(live), work, coverage)
            await self._disk.run(self._switch, work.built, notes)
        finally:
            await self._disk.close()
        logger("shardstore").info("rebuilt", **work._asdict())
        return work.built

    async def carry_out_unless(self, stopping: asyncio.Event) -> list[str] | None:
        """`None` if it was stopped."""
        task, stopped = asyncio.create_task(self.carry_out()), asyncio.create_task(stopping.wait())
        try:
            await asyncio.wait([task, stopped], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopped.cancel()
            task.cancel()
            await outlast(task)
        return None if task.cancelled() else task.result()

    def _live(self) -> Any:
        """With the stores as they were. While it is open, nobody else writes or rebuilds."""
        with closing(StateReader(self._path)) as reader:
            settings = reader.settings
        return opening.open(
            settings.catalog.stores, self._path, shards=settings.shards, memory_bytes=self._memory_bytes
        )

    async def _build(self, live: Database, built: list[str]) -> dict[str, Any]:
        """Returns the coverage of each store, by which a sink knows which closed windows were made anew."""
        engine = engine_of(live)
        keeps_stores = len(built) < len(self._catalog.stores)
        began = engine.published.chain.first_number
        stated = self._comparison.first_block(engine.notes)
        plan = self._plan.for_rebuilding(
            built, stated, range(began, live.head.number + 1) if live.head else range(0)
        )
        catch_up = CatchUp(live, plan, self._workers, keeps_stores, self._attending)
        stores, depth = plan.pipeline.stores, engine.queue.undo_blocks
        fingerprints = sorted(
            (one.name, self._comparison.fingerprints.stores[one.name], one.keep_closed, one.keep_history)
            for one in stores
        )
        purpose = digest_of(
            fingerprints, self._comparison.selection.filters, stated, began, keeps_stores, depth
        )
        await catch_up.undo_orphans()
        while True:
            is_resumed = await self._disk.run(self._side.prepare, purpose)
            is_open = False
            try:
                async with opening.open(
                    stores,
                    self._side.path,
                    shards=engine.layout.shards,
                    undo_blocks=depth,
                    memory_bytes=self._memory_bytes,
                ) as side:
                    is_open = True
                    return await self._bring(catch_up, side, built)
            except (BlockError, ForkError, HistoryError, StateError) as error:
                # It may be damaged, or made from a source that this one does not fit.
                if is_open and type(error) is StateError:
                    raise
                await self._disk.run(self._side.discard)
                if not is_resumed:
                    raise StateError(*error.args) if isinstance(error, OtherChain) else error from None

    async def _bring(self, catch_up: CatchUp, side: Database, built: list[str]) -> dict[str, Any]:
        stores = [one for one in side.stores if one.name in built and one.windows]
        unkept = [one for one in stores if not one.keep_closed]
        async with self._archiving(side, unkept) if self._archiving and unkept else nullcontext() as on_event:
            await replace(catch_up, on_event=on_event).bring(side)
        published = engine_of(side).published
        span = {"position": published.position, "first_block": side.head and published.chain.first_number}
        return {one.name: span | {"keep_closed": one.keep_closed} for one in stores}

    def _notes(self, engine: Engine, work: Work, coverage: dict[str, Any]) -> dict[str, Any]:
        old, stores = engine.notes, self._catalog.stores
        notes = {**old, **self._comparison.accepting(old, work.dropped)}
        builds = {name: text for name, text in old.get(BUILDS_NOTE, {}).items() if name not in work.dropped}
        notes[BUILDS_NOTE] = builds | {name: secrets.token_hex(8) for name in work.built}
        gone = {*work.built, *work.dropped}
        coverage = {
            name: own for name, own in old.get(COVERAGE_NOTE, {}).items() if name not in gone
        } | coverage
        if coverage or COVERAGE_NOTE in old:
            notes[COVERAGE_NOTE] = coverage
        entities = self._plan.pipeline.entities
        if entities or ENTITIES_NOTE in old:
            notes[ENTITIES_NOTE] = entities_note(old, entities, {store.name for store in stores}, stores)
        return notes

    def _switch(self, built: list[str], notes: dict[str, Any]) -> None:
        with explained(self._path):
            lock = FolderLock(self._path)
        try:
            graft(self._path, self._side.path if built else None, self._catalog, built, notes)
            self._side.discard()
        finally:
            lock.release()


def _declared(store: Store[Any]) -> object:
    return described(store), frozenset(store.windows)
