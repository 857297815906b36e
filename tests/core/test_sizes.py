"""Shortcuts in the hot loop give what the long way does."""

import random
from decimal import Decimal

import pytest

import shardstore
from shardstore import LimitError, Store
from support.blocks import commit


def amounts(rng, value_type):
    """Near the powers of 256 and of 10, where a sum's size changes."""
    whole = rng.choice([1, -1]) * (rng.choice([256, 10]) ** rng.randint(0, 12) + rng.randint(-2, 2))
    return Decimal(whole).scaleb(rng.randint(-20, 3)) if value_type == "bigdecimal" else whole


@pytest.mark.parametrize("value_type", ["bigint", "bigdecimal"])
async def test_sums_are_as_large_as_the_same_values_set(value_type):
    rng = random.Random(0)
    stores = [Store("summed", "add", value_type), Store("copied", "set", value_type)]
    async with shardstore.open(stores) as db:
        for number in range(0, 200, 2):
            writes = [(1, "add", f"k{rng.randrange(30)}", amounts(rng, value_type)) for _ in range(20)]
            await commit(db, number, (0, "delete_prefix", f"k{number % 10}"), *writes)
            copies = [(1, "set", key, value) async for key, value in db["summed"].scan()]
            await commit(db, number + 1, (0, "delete_prefix", ""), *copies, store="copied")
            sizes = (await db.stats())["stores"]
            assert sizes["summed"]["bytes"] == sizes["copied"]["bytes"]


async def test_a_sum_of_the_same_size_can_still_have_too_many_digits():
    async with shardstore.open([Store("s")]) as db:
        await commit(db, 1, (0, "add", "k", 10**4000 - 1))
        with pytest.raises(LimitError, match="digits"):
            await commit(db, 2, (0, "add", "k", 1))


@pytest.mark.parametrize("letter", ["a", "\xff", "😀"])
async def test_history_keeps_any_keys(letter):
    keys = [f"k:{letter}{at}" for at in range(20)]
    async with shardstore.open([Store("s")]) as db:
        for number in (1, 2, 3):
            await commit(db, number, *[(0, "add", key, 1) for key in keys])
        assert [delta.key for delta in (await db.undo(0)).deltas("s")] == keys[::-1] * 3
