import random

import pytest

from shardstore._core.shards.ranges import prefix_end
from shardstore._core.structures.twin.key_index import KeyIndex
from support import model


def check_structure(index, keys):
    assert len(index.bounds) == len(index.leaves) - 1
    assert all(leaf.keys for leaf in index.leaves) or len(index.leaves) == 1
    for leaf, low, high in zip(index.leaves, ["", *index.bounds], [*index.bounds, None], strict=True):
        assert all(low <= key and (high is None or key < high) for key in leaf.keys)
        assert leaf.keys[: leaf.ordered] == sorted(leaf.keys[: leaf.ordered])
    assert sorted(key for leaf in index.leaves for key in leaf.keys) == sorted(keys)


@pytest.mark.parametrize("seed", range(6))
def test_it_behaves_as_a_sorted_set(seed):
    rng, index, keys = random.Random(seed), KeyIndex(), {}

    def text(length):
        return "".join(rng.choices("ab:\ud7ff\U0010ffff", k=length))

    for _ in range(60):
        fresh = sorted({text(7) for _ in range(rng.choice([3, 900]))} - keys.keys())
        if rng.random() < 0.3:
            fresh = sorted({"\U0010ffff" * 2 + key for key in fresh} - keys.keys())
        for key in rng.sample(fresh, len(fresh)):
            index.add(key)
        keys.update(dict.fromkeys(fresh))
        for key in sorted(keys)[rng.choice([0, len(keys) // 2]) :][: rng.choice([2, 2, 600])]:
            index.remove(key)
            del keys[key]
        prefix = text(rng.choice([0, 1, 1, 2, 2, 3, 3, 3, 5, 5, 7]))
        removed = index.remove_prefix(prefix)
        assert removed == [key for key, _ in model.scan(keys, prefix)]
        for key in removed:
            del keys[key]
        check_structure(index, keys)
        start, stop, count = text(rng.randint(0, 3)), rng.choice([None, text(2)]), rng.choice([1, 700, 9999])
        for reverse, walk in ((False, index.ascending), (True, index.descending)):
            assert walk(start, stop, count) == [
                key for key, _ in model.scan(keys, "", start, stop, reverse, count)
            ]


@pytest.mark.parametrize(
    ("prefix", "end"),
    [("a:", "a;"), ("", None), ("\U0010ffff", None), ("a\U0010ffff", "b"), ("\ud7ff", "\ue000")],
)
def test_prefix_end(prefix, end):
    assert prefix_end(prefix) == end
