"""A store whose blocks are applied as one still keeps each closed window's last values."""

from collections import Counter
from decimal import Decimal

import pytest

import shardstore
from shardstore import Clock
from shardstore._core.shards.bundles import Bundle
from shardstore._core.shards.group import ShardGroup
from support.eager import make_eager, use_threads
from support.flushes import always_flushing, never_flushing
from support.handlers import by_period

# Five blocks make a minute. Some minutes end with empty blocks, and some begin with them.
BLOCKS = [
    (Clock(number, 12 * number), [(number % 3, number), (0, 1)] * (number % 13 < 9)) for number in range(400)
]


def expected():
    sums = Counter()
    for clock, events in BLOCKS:
        for pool, amount in events:
            sums[f"m:{clock.timestamp // 60}:{pool}"] += Decimal(amount) / 4
    return sums


async def windows(db):
    return {key: value async for key, value in db["turnover"].scan("m:", closed=True)}


@pytest.mark.parametrize("flushing", [always_flushing, never_flushing])
async def test_closed_windows_are_kept_without_working_out_each_blocks_changes(
    tmp_path, monkeypatch, flushing
):
    make_eager(monkeypatch)
    use_threads(monkeypatch)
    bundled, expanded, close_bundle, expand = [], [], ShardGroup.close_bundle, Bundle.expand
    monkeypatch.setattr(ShardGroup, "close_bundle", lambda *given: bundled.append(close_bundle(*given)))
    monkeypatch.setattr(Bundle, "expand", lambda bundle: expanded.append(expand(bundle)))
    with flushing():
        async with shardstore.open(by_period.stores, tmp_path, undo_blocks=8) as db:
            await by_period.run(db, BLOCKS, workers=1)
            assert await windows(db) == expected()
            assert len(bundled) > 10 and not expanded
        async with shardstore.open(by_period.stores, tmp_path, undo_blocks=8) as db:
            assert await windows(db) == expected()
