"""However modules are divided among workers, a run gives what a plain one does, up to its first error."""

import os
from contextlib import AsyncExitStack

import pytest
from random_graphs import seeded

import shardstore
from shardstore._pipeline.loading import load_pipeline
from support.eager import make_eager, use_threads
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
                words = str(error).partition("Its largest")[0]  # which depends on what is in memory
                seen.append((type(error), words, getattr(error, "__notes__", None)))
            seen.append((db.head, await db.digest()))
    return seen


async def compare(seed, workers, tmp_path, monkeypatch, caplog):
    """Returns how many calls of modules were made by workers."""
    rng, text, chain = seeded(seed)
    (tmp_path / f"graph_{seed}.py").write_text(text)
    pipeline = load_pipeline(str(tmp_path / f"graph_{seed}.py"))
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
    return counts.total()


def seeds(start, usual):
    return range(FIRST + start, FIRST + start + (SEEDS or usual))


@pytest.mark.timeout(180 + 10 * SEEDS)
async def test_with_any_number_of_workers(tmp_path, monkeypatch, caplog):
    use_threads(monkeypatch)
    calls = [await compare(seed, 1 + seed % 7, tmp_path, monkeypatch, caplog) for seed in seeds(0, 14)]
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
