from collections import Counter

from support.simulator import simulate


def test_some_seeds_agree_with_the_model():
    seen = sum(map(simulate, range(40)), Counter())
    assert len(seen) == 15
    assert min(seen.values()) >= 5, seen


def test_a_seed_reproduces_its_run():
    assert [simulate(seed) for seed in range(3)] == [simulate(seed) for seed in range(3)]
