"""Entity rows, and a store's closed windows, against a model."""

import os
import random

import pytest
from entity_model import FORMS, STORES, assert_rows, entries_after, random_writes
from sink_targets import commit

import shardstore
from shardstore import sinks
from support.nodes import node_here


async def random_event(rng, db, chain):
    if len(chain) > 1 and len(db.history) > 1 and rng.random() < 0.15:
        del chain[-rng.randint(1, min(6, len(db.history) - 1)) :]
        return await db.undo(len(chain))
    timestamp = (chain[-1][0] if chain else 0) + rng.choice([0, 3, 6, 25])
    chain.append((timestamp, random_writes(rng, timestamp)))
    return await commit(db, len(chain), timestamp, **chain[-1][1])


@pytest.mark.parametrize("seed", range(int(os.environ.get("ENTITY_SEEDS", 2))))
async def test_rows_equal_the_models_through_reorgs_absences_and_changes(target, tmp_path, seed):
    """The sink starts late, and in each life may have been away, or have other entities."""
    rng, chain = random.Random(seed), []
    for form in (0, 0, 1, 0):
        options = {"undo_blocks": 8, "memory_bytes": rng.choice([4096, None])}
        async with shardstore.open(STORES, tmp_path / "state", **options) as db:
            for _ in range(rng.choice([3, 20])):
                await random_event(rng, db, chain)
            async with sinks.open(target.url, db, entities=FORMS[form], stores=["sums"]) as sink:
                await assert_rows(target, chain, FORMS[form])
                for _ in range(20):
                    event = await random_event(rng, db, chain)
                    if rng.random() < 0.3:
                        await sink.apply(event)
                        await assert_rows(target, chain, FORMS[form])
                        assert await target.entries(STORES[0]) == entries_after(chain, "sums")


async def test_a_late_sink_of_a_nodes_client_gets_every_closed_window(target, tmp_path):
    rng, chain = random.Random(1), []
    async with shardstore.open(STORES, tmp_path / "state", undo_blocks=8) as db:
        for _ in range(60):
            await random_event(rng, db, chain)
    async with (
        node_here(STORES, path=str(tmp_path / "state")) as address,
        shardstore.connect(address) as db,
        sinks.open(target.url, db, entities=FORMS[0], stores=["sums"]),
    ):
        await assert_rows(target, chain, FORMS[0])
        assert await target.closed(STORES[0]) and await target.entries(STORES[0]) == entries_after(
            chain, "sums"
        )
