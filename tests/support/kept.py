"""The scenario's stores with closed keys and history, and checks of both against the model."""

import inspect
from contextlib import suppress
from dataclasses import replace

import pytest

from shardstore import Clock, HistoryError, WriteError
from support import model, scenario
from support.blocks import write

_OPTIONS = {
    "small": {"keep_history": True},
    "counts": {"keep_closed": True, "keep_history": True},
    "records": {"keep_history": True},
    "lists": {"keep_closed": True, "keep_history": True},
}
STORES = [replace(store, **_OPTIONS.get(store.name, {})) for store in scenario.STORES]
KEYS = [*scenario.KEYS, "a\0", "a\0\0b", "a\0\1"]  # the history's rows end a key with zero bytes


def random_writes(rng, stores, clock):
    """Those that are accepted, and those that go into a closed period."""
    writes, refused = scenario.random_writes(rng), {}
    for store in stores:
        own, verb = writes.get(store.name, []), scenario.verbs_of(store)[0]
        keys = [window.key(clock, *rng.choice([(), ("x",), ("y",)])) for window in store.windows]
        keys += rng.sample(KEYS[-4:], store.keep_history)
        own += [(1, verb, key, rng.choice(scenario.VALUES[store.name])) for key in keys if rng.random() < 0.5]
        late = set(model.closed_keys(store, [one[2] for one in own], clock)) if store.keep_closed else ()
        refused[store.name] = [one for one in own if one[2] in late and not one[1].startswith("delete")]
        if own := [one for one in own if one not in refused[store.name]]:
            writes[store.name] = own
        else:
            writes.pop(store.name, None)
    return writes, refused


def check_refused(block, refused):
    for name, own in refused.items():
        for one in own:
            with pytest.raises(WriteError, match="period has closed"):
                write(block[name], [one])


async def settled(result):
    """The answer of a table, whether its methods are awaited or not."""
    if hasattr(result, "__aiter__"):
        return [entry async for entry in result]
    return (
        await result
        if inspect.isawaitable(result)
        else list(result)
        if inspect.isgenerator(result)
        else result
    )


async def check_table(rng, table, store, state):
    for closed in (False, True):
        data = (state.closed[store.name] if closed else {}) | state.data[store.name]
        keys = rng.sample(KEYS, 5) + rng.sample(sorted(data), min(len(data), 3))
        assert await settled(table.get(keys[-1], closed=closed)) == data.get(keys[-1])
        assert await settled(table.get_many(keys, closed=closed)) == [data.get(key) for key in keys]
        bounds = {
            "prefix": rng.choice(["", "", *scenario.PREFIXES]),
            "start": rng.choice([None, None, *keys]),
            "stop": rng.choice([None] * 12 + keys),
            "reverse": rng.random() < 0.5,
            "limit": rng.choice([None, None, 0, 1, 4]),
        }
        for own in (bounds, {}):
            assert await settled(table.scan(**own, closed=closed)) == model.scan(data, **own), own


async def check_versions(rng, table, store, wanted, up_to):
    known = sorted({key for state in wanted.states for key in state.data[store.name]}) or KEYS
    key, start, stop = rng.choice(known), rng.randint(0, up_to), rng.randint(0, up_to + 2)
    assert await settled(table.versions(key)) == wanted.versions(store.name, key, stop=up_to + 1)
    found = await settled(table.versions(key, start=start, stop=stop))
    assert found == wanted.versions(store.name, key, start, min(stop, up_to + 1))


async def check_view(rng, view, wanted, number):
    """A view or a `shardstore.read` of block `number`, which `wanted` has."""
    state = wanted.head if number is None else wanted.state_at(number)
    assert (view.clock if hasattr(view, "clock") else view.head) == state.clock
    is_kept = number is None or number in [clock.number for clock in wanted.history]
    for store in rng.sample(wanted.stores, 3):
        if store.keep_history or is_kept:
            await check_table(rng, view[store], store, state)
        else:
            with pytest.raises(HistoryError, match="keeps no history"):
                await settled(view[store].get("a"))
        if store.keep_history and state.clock is not None:
            await check_versions(rng, view[store], store, wanted, state.clock.number)


def is_readable(wanted, number):
    if number is None or number in [clock.number for clock in wanted.history]:
        return True
    return any(store.keep_history for store in wanted.stores) and wanted.state_at(number) is not None


def random_chain(rng, stores, blocks):
    """Blocks that all commit, each as its clock and writes."""
    wanted, chain, clock = model.Model(stores, 0), [], Clock(0, 0, "root")
    while len(chain) < blocks:
        after = Clock(
            clock.number + rng.randint(1, 2), clock.timestamp + rng.randint(0, 6), str(rng.random()), clock.id
        )
        writes, _ = random_writes(rng, stores, after)
        with suppress(model.Overflow):
            wanted.commit(after, after.id, writes)
            chain.append((clock := after, writes))
    return chain


def model_of(stores, undo_blocks, chain):
    wanted = model.Model(stores, undo_blocks)
    for clock, writes in chain:
        wanted.commit(clock, clock.id, writes)
    return wanted


async def apply_chain(db, chain):
    for clock, writes in chain:
        async with db.block(clock, cursor=clock.id, wait=False) as block:
            for store in db.stores:
                write(block[store], writes.get(store.name, []))
    await db.drain()


async def check_every_block(rng, db, wanted, step=1):
    for number in range(0, wanted.head.clock.number + 2, step):
        if is_readable(wanted, number):
            async with db.view(number) as view:
                await check_view(rng, view, wanted, number)
        else:
            with pytest.raises(HistoryError):
                await db.view(number).__aenter__()
