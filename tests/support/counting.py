"""An indexer whose right state follows from its head alone.

`python -m support.counting FOLDER PLACEMENT [never]` prints what it does, and each acknowledged block.
It flushes as often as it can, or never.
"""

import asyncio
import os
import sys

import shardstore
from shardstore import Clock, Store, UnavailableError

STORES = [Store("counts", "add"), Store("last", "set", "bytes")]
KEYS = [f"k{at % 7}:{at}" for at in range(40)]


def block_writes(number):
    return KEYS[number % 3 :: 3], number.to_bytes(8) + os.urandom(2000)


async def commit_next(db, number, wait):
    keys, filler = block_writes(number)
    async with db.block(Clock(number), cursor=str(number), wait=wait) as block:
        block["counts"].add_many(0, ["total", *keys], 1)
        block["last"].set(0, "filler", filler)
    return block


def check_counts(counts, head):
    """No block is torn or doubled."""
    wanted = {key: len(range(at % 3 or 3, head + 1, 3)) for at, key in enumerate(KEYS)} | {"total": head}
    assert counts == {key: count for key, count in wanted.items() if count}


async def checked_head(db):
    async with db.view() as view:
        head = view.clock.number if view.clock else 0
        check_counts({key: value async for key, value in view["counts"].scan()}, head)
        assert int.from_bytes((await view["last"].get("filler", default=b""))[:8]) == head
    return head


async def count_on(db, blocks, acknowledge):
    first = db.head.number + 1 if db.head else 1
    for number in range(first, first + blocks):
        await commit_next(db, number, wait=number % 5 == 0)
        if number % 5 == 0:
            acknowledge(number)


def announce(owner, name, word):
    original = getattr(owner, name)

    def announcing(*arguments):
        say(word)
        return original(*arguments)

    setattr(owner, name, announcing)


def say(word):
    os.write(1, f"{word}\n".encode())


async def main(folder, placement, flushes="always"):
    from shardstore._actors import paging
    from shardstore._actors.durable import flushing, journal, recovery

    flushing.LOG_BYTES_IN_MEMORY = flushing.LOG_BYTES_WHEN_COLD = paging.PAGE_KEYS = 1
    if flushes == "never":
        flushing.LogWeight.times_due = lambda *arguments: 0
    announce(recovery, "recover", "recovering")
    announce(journal, "flush", "flush")
    try:
        options = {"shards": 2, "placement": placement, "undo_blocks": 4, "memory_bytes": 2000}
        async with shardstore.open(STORES, folder, **options) as db:
            await count_on(db, 20_000, say)
    except UnavailableError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
