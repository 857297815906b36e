"""Stores of every policy, and random writes to them that collide often."""

from decimal import Decimal

from shardstore import Store, Window

STORES = [
    Store("small", "add", "int64"),
    Store("counts", "set_sum", "bigint", windows=[Window("h", 10), Window("d", 25, keep=2)]),
    Store("money", "add", "bigdecimal"),
    Store("high", "max", "float64"),
    Store("low", "min", "bigint"),
    Store("names", "set", "string", max_bytes=60),
    Store("first", "set_if_not_exists", "bytes"),
    Store("records", "set", "record"),
    Store("lists", "append", "string", windows=[Window("h", 10)]),
]
SEGMENTS = ["a", "a1", "b", "h", "d", "é", "", "\U0010ffff"]
TAILS = ["", ":", ":0", ":1", ":1:x", ":2:x", ":3", ":01", ":10:y"]
KEYS = [segment + tail for segment in SEGMENTS for tail in TAILS if segment + tail]
PREFIXES = ["", "a", "a:", "a:1", "h", "h:1:", "d:", ":", "é", "\U0010ffff", "zz"]
ORDINALS = [0, 1, 2, 3, 2**32 + 5, 2**64 - 1]
VALUES = {
    "small": [1, -1, 0, 7, 2**62, -(2**62) - 1],
    "counts": [1, 0, -3, 2**200, -(2**200) - 5, 2**62, 2**64],
    "money": [Decimal("0.1"), Decimal("-1E+30"), Decimal("0." + "9" * 40), 3],
    "high": [0.5, -1e300, 2, 0.0],
    "low": [5, -5, -(2**70)],
    "names": ["", "x", "naïve", "a long enough value"],
    "first": [b"", b"\x00\xff"],
    "records": [{}, [], {"a": [1, None, True], "b": {"c": Decimal("1.50"), "d": 2**90}}, [b"x", 1.5]],
    "lists": ["", "a;b", "z"],
}


def verbs_of(store):
    own = ["set", "add"] if store.policy == "set_sum" else [store.policy]
    return own * (8 // len(own)) + ["delete", "delete_prefix"]


def random_writes(rng, most=8):
    """By store name, as the model takes them."""
    writes, keys = {}, rng.sample(KEYS, 5)
    for store in rng.sample(STORES, rng.randint(0, 4)):
        verbs = rng.choices(verbs_of(store), k=rng.randint(1, most))
        writes[store.name] = [
            (
                rng.choice(ORDINALS),
                verb,
                rng.choice(PREFIXES if verb == "delete_prefix" else keys),
                rng.choice(VALUES[store.name]),
            )
            for verb in verbs
        ]
    return writes
