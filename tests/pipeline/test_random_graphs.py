"""However modules are divided among workers, a run gives what a plain one does, up to its first error."""

import asyncio
import os
import tempfile
from contextlib import AsyncExitStack, aclosing, suppress

import pytest
from random_graphs import seeded

import shardstore
from shardstore._core.shards.bundles import Bundle
from shardstore._core.shards.group import ShardGroup
from shardstore._pipeline.loading import load_pipeline
from support.eager import make_eager, use_threads
from support.flushes import flushing_every
from support.nodes import node_here
from support.places import dask_client

SEEDS = int(os.environ.get("WORKER_SEEDS", 0))
FIRST = int(os.environ.get("WORKER_FIRST_SEED", 0))


async def observed(pipeline, sources, folder, workers, options):
    seen = []

    async def note(event):
        seen.append((type(event), event.clock, repr([event.deltas(store) for store in pipeline.stores])))

    for source in sources:
        async with AsyncExitStack() as stack:
            if options == "client":
                opening = shardstore.connect(
                    await stack.enter_async_context(node_here(pipeline.stores, path=str(folder)))
                )
            else:
                opening = shardstore.open(pipeline.stores, folder, undo_blocks=6, **options)
            db = await stack.enter_async_context(opening)
            try:
                seen.append(await pipeline.run(db, source, workers=workers, on_event=note))
            except Exception as error:
                seen.append(described(error))
            seen.append((db.head, await db.digest()))
    return seen


async def observed_from_aside(pipeline, sources, folder, workers, options):
    """Nobody is given the events, so blocks are bundled. Also gives what a reader saw meanwhile."""
    seen, glimpses = [], {}

    async def contents(block=None):
        async with db.view(block) as view:
            return view.clock, repr(
                [[pair async for pair in view[store].scan()] for store in pipeline.stores]
            )

    async def look_on():
        while True:
            await db.stats()
            glimpses.update([await contents()])
            await asyncio.sleep(0.01)  # a reader that polls

    for number, source in enumerate(sources):
        async with shardstore.open(pipeline.stores, folder, **options) as db:
            looking = asyncio.create_task(look_on())
            try:
                seen.append(await pipeline.run(db, source, workers=workers))
            except Exception as error:
                seen.append(described(error))
            looking.cancel()
            await asyncio.wait([looking])
            stats = await db.stats()
            seen.append((db.head, await db.digest(), stats["stores"], await closed_keys(db)))
            kept = db.history
            if len(kept) > 2 and number:
                with suppress(shardstore.HistoryError):  # reorgs count among the events that are kept
                    seen += [await deltas_since(db, kept[len(kept) // 2].number)]
                seen += [await contents(clock.number) for clock in kept[::7]]
            elif len(kept) > 2:
                await db.undo(kept[len(kept) * 2 // 3].number)
                seen.append((await db.digest(), await closed_keys(db)))
    return [*seen, await state_on_reopening(pipeline, folder)], glimpses


async def closed_keys(db):
    """With their values, and the blocks that closed them."""
    found = []
    async with db.view() as view:
        for table in [view[store] for store in db.stores if store.keep_closed]:
            pairs = [pair async for pair in table.scan(closed=True)]
            found.append((repr(pairs), await table._closing_blocks([key for key, _ in pairs])))
    return found


async def deltas_since(db, number):
    found = []
    async with db.view(number) as view, aclosing(db.subscribe(after=view.position)) as events:
        while (event := await anext(events)).clock != db.head:
            found.append(repr([event.deltas(store) for store in db.stores]))
    return found


async def state_on_reopening(pipeline, folder):
    async with shardstore.open(pipeline.stores, folder) as db:
        return await db.digest(), await closed_keys(db)


async def states_at(clocks, pipeline, chain):
    """Worked out from a plain run's deltas."""
    values = [{} for _ in pipeline.stores]
    states = {None: repr([[] for _ in values])}

    def follow(event):
        for store, own in zip(pipeline.stores, values, strict=True):
            own.update((delta.key, delta.new_value) for delta in event.deltas(store))
        if event.clock in clocks:
            states[event.clock] = repr(
                [sorted(one for one in own.items() if one[1] is not None) for own in values]
            )

    with tempfile.TemporaryDirectory() as folder, suppress(Exception):
        async with shardstore.open(pipeline.stores, folder) as db:
            await pipeline.run(db, chain, on_event=follow)
    return states


def described(error):
    words = str(error).partition("Its largest")[0]  # which depends on what is in memory
    return type(error), words, getattr(error, "__notes__", None)


def loaded(seed, tmp_path):
    rng, text, chain = seeded(seed)
    (tmp_path / f"graph_{seed}.py").write_text(text)
    return rng, load_pipeline(str(tmp_path / f"graph_{seed}.py")), chain


async def compare(seed, workers, tmp_path, monkeypatch, caplog):
    """Returns how many calls of modules were made by workers."""
    rng, pipeline, chain = loaded(seed, tmp_path)
    options = rng.choice([{}, {}, {"memory_bytes": 3000}, {"memory_bytes": 60_000, "shards": 1}])
    if seed % 10 == 9:
        options = rng.choice(["client", {"placement": "processes", "shards": 2, "memory_bytes": 60_000}])
    cut = rng.randrange(20, 100)
    sources = [chain[:cut], chain[cut - 1 :]]
    plain = await observed(pipeline, sources, tmp_path / f"plain {seed}", 0, options)
    with monkeypatch.context() as patching:
        counts = make_eager(patching, seed)
        assert await observed(pipeline, sources, tmp_path / f"shared {seed}", workers, options) == plain, seed
    assert "cannot" not in caplog.text, seed  # which is how a worker's wrong state would often show
    assert not [one.getMessage() for one in caplog.records if one.name == "asyncio"], seed
    return counts.total()


def seeds(start, usual):
    return range(FIRST + start, FIRST + start + (SEEDS or usual))


@pytest.mark.timeout(180 + 10 * SEEDS)
async def test_with_any_number_of_workers(tmp_path, monkeypatch, caplog):
    use_threads(monkeypatch)
    calls = [await compare(seed, 1 + seed % 7, tmp_path, monkeypatch, caplog) for seed in seeds(0, 10)]
    assert sum(calls) > 200 * len(calls)


@pytest.mark.timeout(180 + 30 * SEEDS)
async def test_on_processes(tmp_path, monkeypatch, caplog):
    calls = [await compare(seed, 1 + seed % 4, tmp_path, monkeypatch, caplog) for seed in seeds(100_001, 2)]
    assert sum(calls) > 100 * len(calls)


@pytest.mark.timeout(180 + 30 * SEEDS)
async def test_on_a_cluster(scheduler, tmp_path, monkeypatch, caplog):
    async with dask_client(scheduler) as client:
        calls = [await compare(seed, client, tmp_path, monkeypatch, caplog) for seed in seeds(200_000, 1)]
    assert sum(calls) > 100 * len(calls)


@pytest.mark.timeout(180 + 10 * SEEDS)
async def test_bundled_blocks_are_read_undone_flushed_and_replayed_like_any_others(
    tmp_path, monkeypatch, caplog
):
    use_threads(monkeypatch)
    closed, expanded = [], []
    close_bundle, expand = ShardGroup.close_bundle, Bundle.expand
    monkeypatch.setattr(ShardGroup, "close_bundle", lambda *given: closed.append(close_bundle(*given)))
    monkeypatch.setattr(Bundle, "expand", lambda bundle: expanded.append(expand(bundle)))
    for seed in seeds(300_000, 8):
        rng, pipeline, chain = loaded(seed, tmp_path)
        options = {"undo_blocks": rng.choice([6, 20, 128]), "shards": rng.choice([1, 3])}
        options["memory_bytes"] = rng.choice([None, None, 60_000])
        sources = [chain[: rng.randrange(20, 100)], chain]
        with flushing_every(rng.choice([1, 100_000, 10**9])):
            plain, _ = await observed_from_aside(pipeline, sources, tmp_path / f"plain {seed}", 0, options)
            with monkeypatch.context() as patching:
                make_eager(patching, seed)
                folder = tmp_path / f"shared {seed}"
                shared, glimpses = await observed_from_aside(pipeline, sources, folder, 1 + seed % 3, options)
        assert shared == plain, seed
        assert glimpses.items() <= (await states_at(glimpses, pipeline, chain)).items(), seed
    assert "cannot" not in caplog.text
    assert len(closed) > 100 and 5 < len(expanded) < len(closed)
