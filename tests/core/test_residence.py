"""Keys leave memory and come back, in both builds of the structures, without any answer changing."""

import gc
import random
import tracemalloc
from decimal import Decimal
from types import SimpleNamespace

import pytest

from shardstore import Store, WriteError
from shardstore._core.schema import Schema
from shardstore._core.shards.periods import Drop, is_dropped
from shardstore._core.structures import ELSEWHERE
from shardstore._core.structures.twin import batch, settled, shard_maps
from shardstore._model.values.policies import ADD, DELETE

SCHEMA = Schema(Store("s", "add", "bigdecimal"), 0)


@pytest.fixture(params=["native", "twin"])
def build(request):
    if request.param == "native":
        return pytest.importorskip("shardstore._core.structures._native", reason="nothing was compiled")
    return SimpleNamespace(Batch=batch.Batch, ShardMaps=shard_maps.ShardMaps, Settled=settled.Settled)


def churn(build, seed, steps):
    """Beside maps that keep every key. `base` is as of the last flush."""
    rng, base, absent, evicted = random.Random(seed), {}, set(), 0
    keys = [f"{rng.choice(['a', 'é', at])}:{rng.getrandbits(40)}" for at in range(3000)]
    whole, maps, changed = build.ShardMaps(SCHEMA, 3), build.ShardMaps(SCHEMA, 3), build.Settled()
    for number in range(steps):
        writes = build.Batch(SCHEMA, number)
        writes.write_many(ADD, 0, rng.sample(keys, 200), Decimal(rng.getrandbits(80)))
        for key in rng.sample(keys, 30):
            writes.write(DELETE, rng.randrange(2), key, None)
        writes.close("")
        lacking = [key for key in maps.lacking(writes)[0] if maps.outside_keys and key not in absent]
        maps.recall(tuple(lacking), tuple(map(base.get, lacking)))
        step, wanted = maps.apply(writes, ()), whole.apply(writes, ())
        assert (step.columns(), maps.counts([]), maps.size) == (
            wanted.columns(),
            whole.counts([]),
            whole.size,
        )
        absent.update(step.removed())
        changed.add(step)
        if number % 3 == 0:
            changed.close()
            changed.sort()
            flushed = changed.keys_from("", 10**6)
            assert flushed == sorted(set(flushed))
            assert changed.keys_from(flushed[5], 2) == flushed[5:7]
            base.update((key, whole.get(key)) for key in flushed)
            changed = build.Settled()
        before, room = maps.outside_keys, rng.choice([0, 5000, 10**9])
        absent = set(maps.evict(room, 50, (step, changed)))
        evicted += maps.outside_keys - before
        assert room != 5000 or maps.outside_keys - before <= 100
        inside = 0
        for key in keys:
            value = maps.get(key)
            inside += value not in (None, ELSEWHERE)
            assert (
                value if value is not ELSEWHERE else None if key in absent else base.get(key)
            ) == whole.get(key)
        assert maps.inside()[0] == inside == sum(own.keys for own in whole.counts([])) - maps.outside_keys
    return evicted


def test_eviction_and_recall_change_no_answer(build):
    assert churn(build, 0, 40) > 3000


def test_they_leak_nothing():
    native = pytest.importorskip("shardstore._core.structures._native", reason="nothing was compiled")

    def held():
        churn(native, 1, 8)
        gc.collect()
        ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, __file__)])
        return sum(trace.size for trace in ours.traces)

    tracemalloc.start()
    try:
        before = held()
        assert held() - before < 2000
    finally:
        tracemalloc.stop()


def test_a_batch_refuses_just_the_keys_of_closed_periods(build):
    periods = (Drop("h", 12), Drop("é", 0), Drop("d", -1))
    ids = ["0", "00", "012", "12", "13", "1x", "", "-1", "٣", "9" * 19, "1" + "0" * 19, str(2**64 + 1)]
    keys = [
        f"{first}:{own}{rest}" for first in ("h", "hh", "é", "d") for own in ids for rest in ("", ":", ":x")
    ]
    refused = []
    for key in ["h", *keys]:
        early, late = build.Batch(SCHEMA, 1), build.Batch(SCHEMA, 1)
        late.write(ADD, 0, key, 1)
        assert late.refuse_periods(periods) == (key if is_dropped(key, periods) else None)
        assert early.refuse_periods(periods) is None
        early.write(DELETE, 0, key, None)
        try:
            early.write_many(ADD, 0, ["other", key], Decimal(1))
        except WriteError:
            refused.append(key)
            assert len(early) == 1
    assert refused == [f"{period}{rest}" for period in ("h:0", "h:12", "é:0") for rest in ("", ":", ":x")]
