"""One seeded run against the model, through public names alone, so that any release can make it.

python -m support.exercise ADDRESS_OR_FOLDER
"""

import asyncio
import random
import sys

import shardstore
from shardstore import Clock, LimitError
from support import model
from support.blocks import whole_state, write
from support.scenario import KEYS, STORES, random_writes


def steps():
    """Each is a clock and its writes, or a number to undo to; the deltas, or None for a failure."""
    rng, wanted = random.Random(7), model.Model(STORES, 128)
    for number in range(1, 90):
        clock, writes = Clock(number, number * 2), random_writes(rng, most=20)
        try:
            yield clock, writes, wanted.commit(clock, None, writes), wanted
        except model.Overflow:
            yield clock, writes, None, wanted
        if number % 9 == 0 and (deltas := wanted.undo(number - 3)):
            yield number - 3, None, deltas, wanted


def check_event(event, deltas):
    for store in STORES:
        assert event.deltas(store) == deltas[store.name]
        assert event.deltas(store).first_segment("h") == [
            one for one in deltas[store.name] if (one[2] + ":")[:2] == "h:"
        ]


async def against_the_model(opening):
    """Returns how many events agreed."""
    agreed = 0
    async with opening as db:
        events = db.subscribe()
        for clock, writes, deltas, wanted in steps():
            if writes is None:
                event = await db.undo(clock)
            else:
                try:
                    async with db.block(clock) as block:
                        for at, (name, own) in enumerate(writes.items()):
                            write(block[name], own)
                            if at % 2 and deltas is not None:
                                values = await (await block.seal(name)).get_many(KEYS)
                                assert values == [wanted.head.data[name].get(key) for key in KEYS]
                except LimitError:
                    assert deltas is None
                    continue
                event = await block.committed()
            check_event(event, deltas)
            check_event(await anext(events), deltas)
            agreed += 1
        assert await whole_state(db) == wanted.head.data
    return agreed


async def check_reopened(opening):
    *_, (_, _, _, wanted) = steps()
    async with opening as db:
        assert (db.history, await whole_state(db)) == (wanted.history, wanted.head.data)
        check_event(await db.undo(20), wanted.undo(20))
        assert await whole_state(db) == wanted.head.data


if __name__ == "__main__":
    place = sys.argv[1]
    opening = shardstore.connect(place) if "://" in place else shardstore.open(STORES, place)
    print("agreed on", asyncio.run(against_the_model(opening)))
