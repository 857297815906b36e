"""Short ways to write and read blocks."""

from shardstore import Clock


def write(out, writes):
    for ordinal, verb, key, value in writes:
        getattr(out, verb)(ordinal, key, *([] if verb.startswith("delete") else [value]))


async def commit(db, clock, *writes, store=None, **options):
    """Each write is (ordinal, verb, key[, value]), to the first store unless another is named."""
    async with db.block(clock if isinstance(clock, Clock) else Clock(clock), **options) as block:
        write(block[store or db.stores[0]], [(*one, None)[:4] for one in writes])
    return block


async def contents(source, store=None):
    return {key: value async for key, value in source[store or source.stores[0]].scan()}


async def whole_state(db, source=None):
    return {store.name: await contents(source or db, store) for store in db.stores}


def mirror(copy, deltas):
    """Applies deltas to a dict, checking that each follows from what it holds."""
    for delta in deltas:
        assert copy.get(delta.key) == delta.old_value
        if delta.operation == "delete":
            del copy[delta.key]
        else:
            copy[delta.key] = delta.new_value
