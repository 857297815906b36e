"""The fuzz targets fit the code. Their seeds and mutations of them pass, without atheris."""

import random

import pytest

from fuzzing import TARGETS, target_named


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_passes_its_seeds_and_their_mutations(name):
    target, chance = target_named(name), random.Random(0)
    seeds = target.seeds()
    assert seeds
    for seed in seeds:
        target.check(seed)
    for _ in range(150):
        seed, other = chance.choices(seeds, k=2)
        at = chance.randrange(len(seed))
        target.check(seed[:at] + bytes([chance.choice(other)]) + seed[at + chance.randrange(3) :])
