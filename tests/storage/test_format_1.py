"""A folder that the first release wrote. Neither it nor this test may ever change.

Blocks 1 to 9 each wrote `value(type, n)` to the key `k:é` of every store, with the policy's first verb,
and added 1 to `h:n` of `windowed`. Block 9 was undone and written again, this time also deleting by prefix.
The snapshot is of an early block, and the rest is in the log.
"""

import shutil
from decimal import Decimal
from pathlib import Path

import pytest

import shardstore
from shardstore import BlockError, Clock, Store, Window
from support.blocks import contents

FOLDER = Path(__file__).with_name("format-1")
NUMBERS = ["int64", "bigint", "float64", "bigdecimal"]
TYPES = [*NUMBERS, "string", "bytes", "record"]
STORES = [
    *(Store(f"{p}/{t}", p, t) for p in ("set", "set_if_not_exists", "append") for t in TYPES),
    *(Store(f"{p}/{t}", p, t) for p in ("add", "min", "max", "set_sum") for t in NUMBERS),
]
WINDOWED = Store("windowed", windows=[Window("h", 10, keep=2)])
ORPHANS_POSITION = "b7254194ea6603d3-9"


def value(kind, n):
    return {
        "int64": -n,
        "bigint": n * 2**100,
        "float64": n / 4,
        "bigdecimal": Decimal(n) / 1000,
        "string": f"é;{n}",
        "bytes": bytes([0, n]),
        "record": {"n": [n * 2**70, Decimal("1.5"), None, True, b"x", 0.5]},
    }[kind]


def expected(store, head):
    values = [value(store.value_type, n) for n in range(1, head + 1)]
    folds = {"add": sum, "min": min, "max": max, "append": list, "set_if_not_exists": lambda all_: all_[0]}
    return folds.get(store.policy, lambda all_: all_[-1])(values)


async def test_it_opens_whole(tmp_path):
    async with shardstore.open(
        [*STORES, WINDOWED], shutil.copytree(FOLDER, tmp_path / "state"), undo_blocks=2
    ) as db:
        assert (db.head, db.cursor) == (Clock(9, 90, "b9", "a8"), "cursor 9")
        assert await contents(db, WINDOWED) == {"h:9": 1}
        events = db.subscribe(after=ORPHANS_POSITION)
        assert [(await anext(events)).clock.id for _ in range(2)] == ["a8", "b9"]
        with pytest.raises(BlockError, match="first block, 1"):
            await db.block(Clock(0, 0)).__aenter__()
        for head in (9, 7):
            await db.undo(head)
            for store in STORES:
                assert await contents(db, store) == {"k:é": expected(store, head)}
        assert await contents(db, WINDOWED) == {"h:6": 1, "h:7": 1}
