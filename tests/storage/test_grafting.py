"""Stores that were built in another folder take their place in a live one."""

import math
import random
import shutil
import sqlite3
from unittest.mock import patch

import pytest

import shardstore
from shardstore import HistoryError, StateError, UnavailableError
from shardstore._actors.durable.inspecting import inspecting
from shardstore._model.catalog import Catalog
from shardstore._storage import writer
from shardstore._storage.grafting import graft
from support import kept
from support.blocks import whole_state
from support.flushes import flushing_every


async def fill(folder, stores, chain, rng, undo_blocks):
    """Its base ends up anywhere from nowhere to the last final block."""
    cut = rng.randint(0, len(chain))
    for part, log_bytes in ((chain[:cut], rng.choice([1, math.inf])), (chain[cut:], math.inf)):
        with flushing_every(log_bytes):
            async with shardstore.open(
                stores, folder, undo_blocks=undo_blocks, shards=rng.randint(1, 3)
            ) as db:
                await kept.apply_chain(db, part)
                position = (await db.stats())["position"]
    return position


@pytest.mark.parametrize("seed", range(12))
async def test_the_result_equals_a_folder_that_had_those_stores_all_along(tmp_path, seed):
    rng = random.Random(seed)
    stores = rng.sample(kept.STORES, 7)
    built = rng.sample(stores, rng.choice([0, 1, 3, 4, 7]))
    chain, other = kept.random_chain(rng, kept.STORES, 20), kept.random_chain(rng, kept.STORES, 20)
    names = {store.name for store in built}
    stale = [store for store in kept.STORES if store not in built or not store.windows]
    before = [
        (clock, {name: (wrong if name in names else writes).get(name, []) for name in writes | wrong})
        for (clock, writes), (_, wrong) in zip(chain, other, strict=True)
    ]
    position = await fill(tmp_path / "live", stale, before, rng, 3)
    await fill(tmp_path / "side", [*built, *(set(kept.STORES) - set(stores))], chain[:-1], rng, 3)
    side = tmp_path / "side" if built else None
    if 0 < len(built) < len(stores):
        with pytest.raises(StateError, match="not at the head"):
            graft(tmp_path / "live", side, Catalog(stores), names, {})
    await fill(tmp_path / "side", [*built, *(set(kept.STORES) - set(stores))], chain[-1:], rng, 3)

    graft(tmp_path / "live", side, Catalog(stores), names, {"note": 1})

    shutil.rmtree(tmp_path / "side")
    assert len(list((tmp_path / "live").glob("state.base-*"))) <= 1
    with inspecting(tmp_path / "live", thorough=True) as engine:
        assert engine.notes["note"] == 1
    wanted = kept.model_of(stores, 3, chain)
    async with shardstore.open(stores, tmp_path / "live", memory_bytes=2000) as db:
        assert (db.history, db.cursor) == (wanted.history, wanted.head.cursor)
        assert (await db.stats())["keys"] == sum(map(len, wanted.head.data.values()))
        await kept.check_every_block(rng, db, wanted)
        with pytest.raises(HistoryError):
            await anext(db.subscribe(after=position))
        to = wanted.history[0].number
        undone, deltas = await db.undo(to), wanted.undo(to)
        assert {store.name: list(undone.deltas(store)) for store in stores} == deltas
        assert await whole_state(db) == wanted.head.data


async def test_a_failure_before_the_last_step_leaves_the_old_state(tmp_path):
    rng = random.Random(0)
    chain = kept.random_chain(rng, kept.STORES, 20)
    with flushing_every(1):
        for name, stores in (("live", kept.STORES[:4]), ("side", kept.STORES[4:])):
            async with shardstore.open(stores, tmp_path / name, undo_blocks=2) as db:
                await kept.apply_chain(db, chain)
    full = sqlite3.OperationalError("database or disk is full")
    full.sqlite_errorcode = sqlite3.SQLITE_FULL
    built = [store.name for store in kept.STORES[4:]]
    with patch.object(writer, "_put_state", side_effect=full), pytest.raises(UnavailableError, match="full"):
        graft(tmp_path / "live", tmp_path / "side", Catalog(kept.STORES), built, {})
    async with shardstore.open(kept.STORES[:4], tmp_path / "live") as db:
        await kept.check_every_block(rng, db, kept.model_of(kept.STORES[:4], 2, chain))
    assert [path.name for path in (tmp_path / "live").glob("state.base-*")] == ["state.base-1"]
