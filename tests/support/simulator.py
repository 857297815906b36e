"""A seeded simulator of a durable database, against the model.

    python -m support.simulator FIRST_SEED COUNT

It runs the real coordinator, journal, SQLite file and base. Only the disk threads are replaced, by calls that
complete after a seeded number of loop turns, so a seed reproduces a failure. A crash is a copy of the folder
taken between two SQL statements, or two steps of a flush. Most openings have a budget of a few kilobytes, so
that nearly every key is cold. Beside the writer, other tasks drain, read, subscribe and look at the history.
"""

import asyncio
import math
import random
import shutil
import sqlite3
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest.mock import patch

import shardstore
from shardstore import Clock, ForkError, HistoryError, LimitError, UnavailableError
from shardstore._actors import engine, kept_store, paging
from shardstore._actors.durable import flushing, folder, journal
from shardstore._storage import writer
from shardstore._storage.base.writing import BaseWriter
from shardstore._storage.layout import cannot_use
from shardstore._system.disk import DiskThread
from support import kept, model
from support.blocks import mirror, whole_state, write
from support.scenario import KEYS, STORES
from support.waiting import turn

_TURNS_OF_ANOTHER_TASK = 300


def published(db):
    return db._engine.published.seq


def crash_image(folder, image):
    """Compaction goes on in RocksDB's own threads, so it copies until it finds the files unchanged."""

    def files():
        return {path: path.stat().st_size for path in folder.glob("state.base-*/*")}

    for _ in range(100):
        with suppress(FileNotFoundError, shutil.Error):
            before = files()
            shutil.rmtree(image, ignore_errors=True)
            shutil.copytree(folder, image)
            if files() == before:
                return image
    raise AssertionError("the folder kept changing")


class FaultyConnection:
    def __init__(self, connection, simulation):
        self._connection = connection
        self._simulation = simulation

    def execute(self, statement, *parameters):
        self._simulation.maybe_fault()
        cursor = self._connection.execute(statement, *parameters)
        if not self._connection.in_transaction:
            self._simulation.maybe_fault()  # on disk, but never acknowledged
        return cursor

    def __getattr__(self, name):
        return getattr(self._connection, name)


class Simulation:
    def __init__(self, seed, root):
        self.rng = random.Random(seed)
        self.root = root
        self.folder = root / "0"
        self.seen = Counter()
        self.undo_blocks = self.rng.choice([0, 1, 3, 6])
        self.stores = self.rng.choice([STORES, kept.STORES, kept.STORES])
        self.timeline = [model.Model(self.stores, self.undo_blocks)]  # the model after each event submitted
        self.acknowledged = 0
        self.refused = {}  # of the block that was made last
        self.statements_to_fault = None
        self.copy, self.position, self.copied_seq = None, None, 0

    def patches(self):
        simulation, real_init = self, writer.StateWriter.__init__

        class InlineDisk(DiskThread):
            def __init__(self):
                self._in_order = asyncio.Lock()

            async def run(self, function, *arguments):
                async with self._in_order:
                    await simulation.pass_turns(3)
                    result = function(*arguments)
                await simulation.pass_turns(3)
                return result

            def run_promptly(self, is_awaited, function, *arguments):
                return self.run(function, *arguments)

            async def close(self, clean_up=bool):
                clean_up()

        def faulty_init(self, *arguments):
            real_init(self, *arguments)
            self._connection = FaultyConnection(self._connection, simulation)

        def faulty(name):
            step = getattr(BaseWriter, name)

            def stepped(base, *arguments):
                simulation.maybe_fault_in_base()
                step(base, *arguments)
                simulation.seen["flushes"] += name == "ingest"
                simulation.maybe_fault_in_base()

            return patch.object(BaseWriter, name, stepped)

        return [
            *map(faulty, ["open_to_write", "finish", "ingest"]),
            patch.object(kept_store, "VERSIONS_OF_A_PAGE", 2),
            patch.object(folder, "DiskThread", InlineDisk),
            patch.object(engine, "SECONDS_BETWEEN_YIELDS", self.rng.choice([0, math.inf])),
            patch.object(paging, "PAGE_KEYS", 3),
            patch.multiple(journal, LINGER_SECONDS=0),
            patch.multiple(
                flushing,
                LOG_BYTES_IN_MEMORY=self.rng.choice([1, 20_000]),
                LOG_BYTES_WHEN_COLD=self.rng.choice([1, 20_000]),
                LOG_BYTES_ON_CLOSING=self.rng.choice([1, math.inf]),
                TIMES_DUE_BEFORE_WAITING=self.rng.choice([1, math.inf]),
            ),
            patch.object(writer, "PIECE_BYTES", 200),
            patch.object(writer.StateWriter, "__init__", faulty_init),
        ]

    async def pass_turns(self, most):
        for _ in range(self.rng.randint(0, most)):
            await turn()

    def maybe_fault(self):
        if self.statements_to_fault is None:
            return
        self.statements_to_fault -= 1
        if self.statements_to_fault < 0:
            self.statements_to_fault = None
            kind = self.rng.choice(["crashes", "disk errors"])
            self.seen[kind] += 1
            if kind == "crashes":
                self.folder = crash_image(self.folder, self.root / str(self.seen[kind]))
            error = sqlite3.OperationalError("disk I/O error")
            error.sqlite_errorcode = sqlite3.SQLITE_IOERR
            raise error

    def maybe_fault_in_base(self):
        try:
            self.maybe_fault()
        except sqlite3.Error as error:
            self.seen["of those, in a flush"] += 1
            raise cannot_use(self.folder, error) from None

    async def run(self):
        for life in range(5):
            is_faulty = life < 4 and self.rng.random() < 0.7
            self.statements_to_fault = self.rng.randint(0, 70) if is_faulty else None
            try:
                await self.live(steps=self.rng.randint(0, 20) if life < 4 else 0)
                self.acknowledged = len(self.timeline) - 1
            except UnavailableError:
                assert is_faulty
                assert self.statements_to_fault is None

    async def live(self, steps):
        shards = self.rng.randint(1, 5)
        depth = self.undo_blocks if not self.acknowledged or self.rng.random() < 0.5 else None
        budget = self.rng.choice([1, 2000, 2000, 5000, None])
        async with shardstore.open(
            self.stores, self.folder, shards=shards, undo_blocks=depth, memory_bytes=budget
        ) as db:
            recovered = published(db)
            assert self.acknowledged <= recovered < len(self.timeline), "an acknowledged event was lost"
            del self.timeline[recovered + 1 :]
            others = [
                self.drain_meanwhile,
                self.read_meanwhile,
                self.subscribe_meanwhile,
                self.look_back_meanwhile,
            ]
            tasks = [
                asyncio.create_task(other(db)) for other in self.rng.sample(others, self.rng.randint(0, 4))
            ]
            try:
                await self.check(db)
                await self.look_back(db)
                actions = [
                    self.block,
                    self.reorg,
                    self.cancelled_block,
                    self.check,
                    self.look_back,
                    self.read_folder,
                ]
                for action in self.rng.choices(actions, [16, 2, 2, 2, 2, 1], k=steps):
                    await action(db)
            finally:
                self.acknowledged = published(db)
                for task in tasks:
                    task.cancel()
                for ending in await asyncio.gather(*tasks, return_exceptions=True):
                    if not isinstance(ending, asyncio.CancelledError | UnavailableError | None):
                        raise ending

    async def drain_meanwhile(self, db):
        for _ in range(_TURNS_OF_ANOTHER_TASK):
            await turn()
            try:
                await db.drain()
            except LimitError:
                self.seen["failures drained by another task"] += 1

    async def read_meanwhile(self, db):
        for _ in range(_TURNS_OF_ANOTHER_TASK):
            await self.pass_turns(12)
            store, keys = self.rng.choice(STORES), self.rng.sample(KEYS, 12)
            first = published(db)
            values = await db[store].get_many(keys)
            meanwhile = [one.head.data[store.name] for one in self.timeline[first : published(db) + 1]]
            assert values in [[wanted.get(key) for key in keys] for wanted in meanwhile]
            self.seen["reads meanwhile"] += 1

    async def subscribe_meanwhile(self, db):
        seq = published(db)
        copy = {name: dict(data) for name, data in self.timeline[seq].head.data.items()}
        with suppress(HistoryError):
            async for event in db.subscribe():
                seq += 1
                for store in STORES:
                    mirror(copy[store.name], event.deltas(store))
                assert (event.clock, copy) == (self.timeline[seq].head.clock, self.timeline[seq].head.data)
                self.seen["events meanwhile"] += 1

    async def look_back_meanwhile(self, db):
        for _ in range(4):
            await self.pass_turns(100)
            await self.look_back(db)

    def some_block(self, wanted):
        return self.rng.choice([None, *range(wanted.head.clock.number + 2 if wanted.head.clock else 1)])

    async def look_back(self, db):
        """A view stays as it is, while blocks are undone and flushed."""
        await db._engine.pace(engine.READS_BETWEEN_YIELDS)  # so that the view is taken without a pause
        wanted = self.timeline[published(db)]
        number = self.some_block(wanted)
        try:
            async with db.view(number) as view:
                assert kept.is_readable(wanted, number)
                await self.pass_turns(30)
                await kept.check_view(self.rng, view, wanted, number)
                self.seen["views"] += 1
        except HistoryError:
            assert not kept.is_readable(wanted, number)

    async def read_folder(self, db):
        await db.drain()
        wanted = self.timeline[-1]
        number = self.some_block(wanted)
        try:
            with shardstore.read(self.folder, block=number) as state:
                assert kept.is_readable(wanted, number)
                await self.pass_turns(30)
                await kept.check_view(self.rng, state, wanted, number)
                self.seen["folders read"] += 1
        except HistoryError:
            assert not kept.is_readable(wanted, number)

    async def check(self, db):
        """What is published, while later blocks may be in flight."""
        async with db.view() as view:
            seq = published(db)
            wanted = self.timeline[seq]
            assert (db.head, db.cursor, db.history) == (wanted.head.clock, wanted.head.cursor, wanted.history)
            await self.catch_up(db, view, seq)
            assert await whole_state(db, view) == wanted.head.data == self.copy
        stats = await db.stats()
        data = self.timeline[published(db)].head.data
        assert {name: own["keys"] for name, own in stats["stores"].items()} == {
            name: len(data[name]) for name in data
        }
        assert stats["stores"]["names"]["bytes"] == model.text_size(data["names"])

    async def catch_up(self, db, view, seq):
        """A subscriber that resumes by position, across restarts."""
        behind = seq - self.copied_seq
        if self.copy is not None and behind <= max(self.undo_blocks, 1):
            events = db.subscribe(after=self.position)
            for event in [await anext(events) for _ in range(behind)]:
                self.seen["events resumed"] += 1
                for store in STORES:
                    mirror(self.copy[store.name], event.deltas(store))
        else:
            self.copy = await whole_state(db, view)
        self.position, self.copied_seq = view.position, seq

    def next_block(self):
        """A clock, writes, and the model after them, which is None if they must fail."""
        head = self.timeline[-1].head.clock or Clock(0, 0, "root")
        rng = self.rng
        clock = Clock(
            head.number + rng.randint(1, 2), head.timestamp + rng.randint(0, 6), str(rng.random()), head.id
        )
        (writes, self.refused), after = kept.random_writes(rng, self.stores, clock), self.timeline[-1].copy()
        try:
            after.commit(clock, clock.id, writes)
        except model.Overflow:
            after = None
        return clock, writes, after

    async def submit(self, db, clock, writes, wait):
        async with db.block(clock, cursor=clock.id, wait=wait) as block:
            kept.check_refused(block, self.refused)
            for name, own in writes.items():
                write(block[name], own)
                if self.rng.random() < 0.2:
                    await self.check_sealed(await block.seal(name), name, clock)

    async def check_sealed(self, reader, name, clock):
        if (after := self.timeline[-1]).head.clock == clock:
            keys = self.rng.sample(KEYS, 6)
            assert await reader.get_many(keys) == [after.head.data[name].get(key) for key in keys]
            assert await reader.get_first(keys[0]) == after.states[-2].data[name].get(keys[0])

    async def block(self, db):
        clock, writes, after = self.next_block()
        wait = self.rng.random() < 0.3
        if after is not None:
            self.seen["blocks"] += 1
            self.timeline.append(after)
            await self.submit(db, clock, writes, wait)
            return
        self.seen["failing blocks"] += 1
        try:
            await self.submit(db, clock, writes, wait)
            await self.pass_turns(4)
            self.refused, late = {}, Clock(10**6, 10**6)
            await self.submit(db, late, kept.random_writes(self.rng, self.stores, late)[0], wait=False)
            await db.drain()
        except LimitError:
            with suppress(LimitError):
                await db.drain()
        else:
            raise AssertionError("the block should have failed")

    async def cancelled_block(self, db):
        clock, writes, after = self.next_block()
        if after is None:
            return
        self.timeline.append(after)
        task = asyncio.create_task(self.submit(db, clock, writes, wait=True))
        await self.pass_turns(8)
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()
        await db.drain()
        self.seen["cancelled, whole" if db.head == clock else "cancelled, absent"] += 1
        if db.head != clock:
            self.timeline.pop()

    async def reorg(self, db):
        tip = self.timeline[-1].copy()
        parent = tip.states[max(len(tip.states) - 1 - self.rng.randint(1, 4), 0)].clock
        to = parent.number if parent else 0
        if not tip.can_undo(to):
            with suppress(HistoryError):
                await db.undo(to)
                raise AssertionError("the undo should have been too deep")
            return
        if parent is not None:
            try:
                await db.block(Clock(10**6, 10**6, parent_id=parent.id)).__aenter__()
                raise AssertionError("the fork went unnoticed")
            except ForkError as fork:
                assert fork.ancestor == to
        if (deltas := tip.undo(to)) is not None:
            self.seen["undos"] += 1
            self.timeline.append(tip)
            undo = await db.undo(to)
            assert {store.name: list(undo.deltas(store)) for store in STORES} == deltas


def simulate(seed):
    """Returns how often each kind of thing happened."""
    with tempfile.TemporaryDirectory() as root, ExitStack() as stack:
        simulation = Simulation(seed, Path(root))
        for one in simulation.patches():
            stack.enter_context(one)
        try:
            asyncio.run(simulation.run())
        except Exception as error:
            error.add_note(f"Reproduce with: python -m support.simulator {seed} 1")
            raise
        return simulation.seen


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    print(f"{count} seeds passed:", dict(sum(map(simulate, range(first, first + count)), Counter())))
