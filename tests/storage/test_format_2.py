"""A folder of format 2. Neither it nor this test may ever change.

Blocks 1 to 9 wrote what those of the folder of format 1 did, and set `p:n` in `typed`. Block 9 was undone and
written again. The base is at block 7, and the log has the old values of cold keys.
"""

import shutil
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from test_format_1 import STORES as PLAIN_STORES
from test_format_1 import expected, value

import shardstore
from shardstore import Clock, Store, Window
from support.blocks import contents


class Pool(NamedTuple):
    fee: int
    prices: tuple[Decimal, ...]


FOLDER = Path(__file__).with_name("format-2")
STORES = [replace(store, keep_history=True) for store in PLAIN_STORES]
WINDOWED = Store("windowed", windows=[Window("h", 10, keep=2)], keep_closed=True)
TYPED = Store("typed", "set", Pool)
ORPHANS_POSITION = "a46817b79b3605ca-9"


def test_it_reads_at_every_block(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "state")
    for block in range(1, 10):
        with shardstore.read(folder, block=block) as state:
            assert state.head.timestamp == 10 * block
            for store in STORES:
                assert dict(state[store.name].scan()) == {"k:é": expected(store, block)}


async def test_it_opens_whole(tmp_path):
    async with shardstore.open([*STORES, WINDOWED, TYPED], shutil.copytree(FOLDER, tmp_path / "state")) as db:
        assert (db.head, db.cursor) == (Clock(9, 90, "b9", "a8"), "cursor 9")
        events = db.subscribe(after=ORPHANS_POSITION)
        assert [(await anext(events)).clock.id for _ in range(2)] == ["a8", "b9"]
        assert [own async for _, own in db["set/bytes"].versions("k:é")] == [
            value("bytes", n) for n in range(1, 10)
        ]
        for head in (9, 7):
            await db.undo(head)
            for store in STORES:
                assert await contents(db, store) == {"k:é": expected(store, head)}
            assert await contents(db, TYPED) == {f"p:{n}": Pool(n, (n,)) for n in range(1, head + 1)}
            assert await contents(db, WINDOWED) == {f"h:{head - 1}": 1, f"h:{head}": 1}
            assert [key async for key, _ in db[WINDOWED].scan(closed=True)] == [
                f"h:{n + 1}" for n in range(head)
            ]
