"""What the planned calls of a pipeline must keep to."""

import copy
import decimal
import pickle
from decimal import Decimal

import pytest

import shardstore
from shardstore import BlockError, Clock, Pipeline

BLOCKS = [(Clock(number), []) for number in range(3)]


def set_trap():
    decimal.getcontext().traps[decimal.Inexact] = True


@pytest.mark.parametrize(
    "disturb",
    [
        lambda: setattr(decimal.getcontext(), "prec", 5),
        lambda: setattr(decimal.getcontext(), "rounding", decimal.ROUND_DOWN),
        lambda: decimal.setcontext(decimal.Context(prec=5)),
        lambda: decimal.getcontext().clear_traps(),
        lambda: Decimal(1) / 3 and None,
        set_trap,
    ],
)
async def test_no_handler_disturbs_the_decimal_context_of_another(disturb):
    pipeline, seen = Pipeline(), set()
    for at in range(2):
        pipeline.map(lambda: seen.add(repr(decimal.getcontext())), name=f"look{at}")
        pipeline.map(disturb, name=f"disturb{at}")
    with decimal.localcontext(prec=7) as own:
        async with shardstore.open([]) as db:
            await pipeline.run(db, BLOCKS)
        assert (decimal.getcontext(), own.prec) == (own, 7)
    (context,) = seen
    assert "prec=100, rounding=ROUND_HALF_EVEN" in context
    assert "flags=[]" in context


async def test_a_modules_name_is_never_code():
    pipeline = Pipeline()
    pipeline.store(name="{0}'\n)")(lambda clock, *, out: out.add(0, "k", clock.number))
    for name in ("block", "result", "context"):
        pipeline.map(lambda: 1, name=name)
    pipeline.store(name="seal")(lambda block, result, context, out: out.add(0, "k", block + result + context))
    async with shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, BLOCKS)
        assert [await db[store].get("k") for store in db.stores] == [3, 9]


async def test_what_a_handler_keeps_stays_that_of_its_block():
    pipeline, readers, writers = Pipeline(), [], []

    def summed(clock, out):
        for earlier in writers:
            with pytest.raises(BlockError, match="has ended"):
                earlier.add(0, "k", 1)
        writers.append(out)
        out.add(0, "k", clock.number)
        assert (
            pickle.loads(pickle.dumps(decimal.getcontext())).prec
            == copy.deepcopy(decimal.getcontext()).prec
            == 100
        )

    pipeline.store(name="s")(summed)
    pipeline.map(lambda s: readers.append(s), name="keep")
    async with shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, BLOCKS)
        assert [reader.deltas[0].new_value for reader in readers] == [0, 1, 3]
        with pytest.raises(BlockError, match="has ended"):
            writers[0].add(0, "k", 1)


@pytest.mark.parametrize("workers", [0, 1])
async def test_a_users_source_is_only_iterated(workers):
    class Own(list):
        pieces = resuming = share_read = lambda *arguments: 1 // 0

    async with shardstore.open([]) as db:
        for applied in (3, 0):
            assert (await Pipeline().run(db, Own(BLOCKS), workers=workers)).applied == applied
