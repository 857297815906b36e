"""A pipeline of random writes over a forking chain, for the tests that stop an indexer or its server.

Its source is the name of a file, which holds the number of blocks that it may give so far.
"""

import random
from pathlib import Path

from entity_model import FORMS, STORES, random_writes

from shardstore import Clock, Pipeline
from support.waiting import until

BLOCKS = 250


def forking_blocks():
    """`(clock, writes)` as a follower would meet them. A block's id is its index."""
    rng, blocks, chain = random.Random(7), [], []
    for index in range(BLOCKS):
        if len(chain) > 8 and rng.random() < 0.08:
            del chain[-rng.randint(1, 8) :]
        parent = chain[-1] if chain else None
        timestamp = (parent.timestamp if parent else 0) + rng.choice([0, 3, 6, 25])
        chain.append(Clock(len(chain) + 1, timestamp, str(index), parent and parent.id))
        blocks.append((chain[-1], random_writes(rng, timestamp)))
    return blocks


def chain_up_to(block_id):
    blocks, chain = forking_blocks(), []
    while block_id is not None:
        clock, writes = blocks[int(block_id)]
        chain.append((clock.timestamp, writes))
        block_id = clock.parent_id
    return chain[::-1]


def allow(gate, count):
    gate.with_suffix(".new").write_text(str(count))
    gate.with_suffix(".new").replace(gate)


async def gated(locations, history):
    for clock, writes in forking_blocks()[int(history[-1].id) + 1 if history else 0 :]:
        await until(lambda clock=clock: int(clock.id) < int(Path(locations[0]).read_text()), 120)
        yield clock, writes


def writing(name):
    def handler(events, out):
        for verb, *arguments in events[name]:
            getattr(out, verb)(*arguments)

    return handler


pipeline = Pipeline(source=gated)
for store in STORES:
    kind = store.record_type or store.value_type
    options = {"name": store.name, "windows": store.windows, "keep_closed": store.keep_closed}
    pipeline.store(store.policy, kind, **options)(writing(store.name))
for entity in FORMS[0]:
    pipeline.entity(**vars(entity))
