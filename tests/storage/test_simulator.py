from collections import Counter

from support.simulator import simulate


def test_a_hundred_seeds_agree_with_the_model():
    seen = sum(map(simulate, range(100)), Counter())
    assert len(seen) == 12
    assert min(seen.values()) >= 10, seen


def test_a_seed_reproduces_its_run():
    assert [simulate(seed) for seed in range(5)] == [simulate(seed) for seed in range(5)]
