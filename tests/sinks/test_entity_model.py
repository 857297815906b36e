"""Entity rows against a model. For more seeds, set ENTITY_SEEDS."""

import os
import random

import pytest
from entity_model import FORMS, STORES, assert_rows, random_writes
from sink_targets import commit

import shardstore
from shardstore import sinks


async def random_event(rng, db, chain):
    if len(chain) > 1 and len(db.history) > 1 and rng.random() < 0.15:
        del chain[-rng.randint(1, min(6, len(db.history) - 1)) :]
        return await db.undo(len(chain))
    timestamp = (chain[-1][0] if chain else 0) + rng.choice([0, 3, 6, 25])
    chain.append((timestamp, random_writes(rng, timestamp)))
    return await commit(db, len(chain), timestamp, **chain[-1][1])


@pytest.mark.parametrize("seed", range(int(os.environ.get("ENTITY_SEEDS", 3))))
async def test_rows_equal_the_models_through_reorgs_and_restarts(target, tmp_path, seed):
    rng, chain, entities = random.Random(seed), [], FORMS[seed % 2]
    for _ in range(4):
        async with (
            shardstore.open(STORES, tmp_path / "state") as db,
            sinks.open(target.url, db, entities=entities) as sink,
        ):
            for _ in range(30):
                event = await random_event(rng, db, chain)
                if rng.random() < 0.4:
                    await sink.apply(event)
                    await assert_rows(target, chain, entities)
