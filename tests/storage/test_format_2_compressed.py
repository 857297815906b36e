"""A folder of format 2 whose log has batches that a worker compressed. Neither it nor this test may change.

Each of the blocks 1 to 40 added 0.5 to each of four keys 50 times, and its own number to its period.
"""

import shutil
from pathlib import Path

import shardstore
from shardstore import Store, Window
from support.blocks import contents

FOLDER = Path(__file__).with_name("format-2-compressed")
VOLUMES = Store("volumes", "add", "bigdecimal", windows=[Window("h", 100)])


def expected(head):
    period = {f"h:{head // 10}": sum(range(head // 10 * 10, head + 1))}
    return period | {f"n:{n}": 25 * head for n in range(4)}


async def test_it_opens_whole_and_can_be_undone(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "state")
    with shardstore.read(folder) as state:
        assert dict(state["volumes"].scan()) == expected(40)
    async with shardstore.open([VOLUMES], folder, undo_blocks=16) as db:
        for head in (40, 39, 27):
            await db.undo(head)
            assert await contents(db, VOLUMES) == expected(head)
