"""Random writes, reads, scans, views, windows, failures and undos, against the plain-dict model."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from shardstore import Clock, Commit, HistoryError, LimitError, Undo
from support import model
from support.blocks import whole_state, write
from support.places import PLACES
from support.scenario import KEYS, ORDINALS, PREFIXES, STORES, VALUES, verbs_of

HOT_KEYS = ["a", "a:1", "a1:1", "h:0", "h:1:x", "d:1", "b"]
keys = st.sampled_from(HOT_KEYS) | st.sampled_from(KEYS)
stores = st.sampled_from(STORES)
prefixes = st.sampled_from(PREFIXES)
# A write is drawn in one piece, since drawing its parts would take longer than the database does.
drawn_writes = st.lists(st.binary(min_size=5, max_size=5), min_size=1, max_size=10)


def write_of(store, drawn):
    choices = iter(drawn)

    def one_of(options):
        return options[next(choices) % len(options)]

    ordinal, verb, some_keys = one_of(ORDINALS), one_of(verbs_of(store)), one_of([HOT_KEYS, KEYS])
    return (
        ordinal,
        verb,
        one_of(PREFIXES if verb == "delete_prefix" else some_keys),
        one_of(VALUES[store.name]),
    )


@st.composite
def store_work(draw):
    """A store, its writes, and whether to read through the writer and to seal."""
    store = draw(stores)
    writes = [write_of(store, drawn) for drawn in draw(drawn_writes)]
    return store, writes, draw(st.booleans()), draw(st.booleans())


block_work = st.lists(store_work(), max_size=5, unique_by=lambda work: work[0].name)


class Abandoned(Exception):
    pass


class Contract(RuleBasedStateMachine):
    def __init__(self, open_db):
        super().__init__()
        self.open_db = open_db
        self.runner = asyncio.Runner()
        self.run = self.runner.run
        self.stack = AsyncExitStack()
        self.views = []

    def teardown(self):
        with self.runner:
            self.run(self.stack.aclose())

    @initialize(shards=st.integers(1, 3), undo_blocks=st.sampled_from([3, 0, 1, 8]))
    def start(self, shards, undo_blocks):
        async def go():
            opening = self.open_db(STORES, shards=shards, undo_blocks=undo_blocks)
            self.db = await self.stack.enter_async_context(opening)
            self.events = self.db.subscribe()

        self.model = model.Model(STORES, undo_blocks)
        self.run(go())

    def next_clock(self, gap):
        head = self.model.head.clock or Clock(0, 0)
        return Clock(head.number + 1 + gap % 2, head.timestamp + gap)

    async def fill(self, block, work):
        for store, writes, reads_own, seals in work:
            before = self.model.head.data[store.name]
            for count, one in enumerate(writes, 1):
                write(block[store], [one])
                key = one[2] or "a"
                try:
                    so_far, _ = model.apply(store, before, block.clock, writes[:count])
                except model.Overflow:
                    continue
                if reads_own:
                    assert await block[store].get(key) == so_far.get(key)
            if seals:
                await self.check_reader(await block.seal(store), store, block.clock, writes)

    async def check_reader(self, reader, store, clock, writes):
        before = self.model.head.data[store.name]
        after, deltas = self.model.applied(store, clock, {store.name: writes})
        assert list(reader.deltas) == deltas
        probes = [*{delta[2]: None for delta in deltas[:3]}, "a:1"]
        for key in probes:
            assert (await reader.get_first(key), await reader.has_first(key)) == (
                before.get(key),
                key in before,
            )
            assert (await reader.get_last(key), await reader.has_last(key)) == (after.get(key), key in after)
            for ordinal in ORDINALS:
                wanted = model.value_at(before, deltas, ordinal, key)
                assert await reader.get_at(ordinal, key) == wanted
                assert await reader.has_at(ordinal, key) == (wanted is not None)
        assert await reader.get_many(probes, ordinal=2) == [
            model.value_at(before, deltas, 2, key) for key in probes
        ]

    def predict(self, clock, work):
        """The model after the block, or None if the block must fail."""
        after = self.model.copy()
        try:
            after.commit(clock, str(clock.number), {store.name: writes for store, writes, *_ in work})
        except model.Overflow:
            return None
        return after

    def check_event(self, event, kind, deltas, clock):
        assert (type(event), event.clock) == (kind, clock)
        for store in STORES:
            assert list(event.deltas(store)) == deltas[store.name]
            wanted = [delta for delta in deltas[store.name] if delta[2].split(":")[0] in ("a", "h")]
            assert list(event.deltas(store).first_segment("a", "h")) == wanted

    @rule(work=block_work, gap=st.integers(0, 12))
    def block(self, work, gap):
        async def go():
            async with self.db.block(clock, cursor=str(clock.number)) as block:
                await self.fill(block, work)
                assert await self.db["counts"].get_many(HOT_KEYS) == [
                    before["counts"].get(key) for key in HOT_KEYS
                ]
            return block

        clock, before = self.next_clock(gap), self.model.head.data
        after = self.predict(clock, work)
        if after is None:
            with pytest.raises(LimitError):
                self.run(go())
            return
        block = self.run(go())
        self.model = after
        for event in (self.run(block.committed()), self.run(self.next_event())):
            self.check_event(event, Commit, after.head.deltas, clock)

    async def next_event(self):
        return await anext(self.events)

    @rule(works=st.lists(block_work, min_size=1, max_size=4))
    def queued_blocks(self, works):
        async def go():
            failing = False
            try:
                for at, work in enumerate(works):
                    clock = Clock(10**6 + at, 10**6) if failing else self.next_clock(4)
                    after = None if failing else self.predict(clock, work)
                    if after is None and any(seals for *_, seals in work):
                        work = [(*one[:2], False, False) for one in work]
                    async with self.db.block(clock, cursor=str(clock.number), wait=False) as block:
                        await self.fill(block, [] if failing else work)
                    failing = after is None
                    self.model = after or self.model
            except LimitError:
                assert failing
            if failing:
                with pytest.raises(LimitError):
                    await self.db.drain()
            await self.db.drain()
            self.events = self.db.subscribe()

        self.run(go())

    @rule(work=block_work)
    def abandoned_block(self, work):
        async def go():
            async with self.db.block(self.next_clock(11)) as block:
                await self.fill(block, work)
                raise Abandoned

        with pytest.raises((Abandoned, LimitError)):
            self.run(go())

    @precondition(lambda self: self.model.head.clock is not None)
    @rule(depth=st.integers(-1, 5))
    def undo(self, depth):
        to = self.model.head.clock.number - depth
        if not self.model.can_undo(to):
            with pytest.raises(HistoryError):
                self.run(self.db.undo(to))
            return
        deltas, undo = self.model.undo(to), self.run(self.db.undo(to))
        self.check_event(undo, Undo, deltas or {store.name: [] for store in STORES}, self.model.head.clock)
        if deltas is not None:
            self.check_event(self.run(self.next_event()), Undo, deltas, self.model.head.clock)

    @rule(back=st.integers(0, 3))
    def pin_view(self, back):
        state = self.model.states[max(len(self.model.states) - 1 - back, self.model.floor)]
        state = self.model.head if state.clock is None else state
        view = self.run(self.stack.enter_async_context(self.db.view(state.clock and state.clock.number)))
        assert view.clock == state.clock
        self.views.append((view, state.data))

    @rule(
        store=stores,
        which=st.integers(0, 3),
        bounds=st.fixed_dictionaries(
            {},
            optional={
                "prefix": prefixes,
                "start": keys,
                "stop": keys,
                "reverse": st.booleans(),
                "limit": st.integers(0, 3),
            },
        ),
    )
    def read(self, store, which, bounds):
        async def go():
            table = source[store]
            assert [entry async for entry in table.scan(**bounds)] == model.scan(data[store.name], **bounds)
            assert await table.get_many(KEYS) == [data[store.name].get(key) for key in KEYS]
            assert await table.has("a") == ("a" in data[store.name])
            assert await whole_state(self.db, source) == data

        sources = [(self.db, self.model.head.data), *self.views]
        source, data = sources[-which % len(sources)]
        self.run(go())

    @invariant()
    def agrees(self):
        head, db = self.model.head, self.db
        assert (db.head, db.cursor, db.history) == (head.clock, head.cursor, self.model.history)
        stats = self.run(db.stats())["stores"]
        assert {name: own["keys"] for name, own in stats.items()} == {
            name: len(own) for name, own in head.data.items()
        }
        assert stats["names"]["bytes"] == model.text_size(head.data["names"])


@pytest.mark.parametrize("place", [*PLACES, "node"])
def test_the_database_does_what_the_model_does(open_db, place):
    examples = {"tasks": 80, "disk": 20, "client": 20, "dask": 5}.get(place, 8)
    options = settings(
        max_examples=examples,
        stateful_step_count=30,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Contract(open_db), settings=options)
