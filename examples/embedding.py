"""shardstore inside an existing asyncio program: one task indexes, another listens, and a reorg is undone.

python examples/embedding.py
"""

import asyncio
from collections.abc import AsyncIterator

import shardstore
from shardstore import Clock, Commit, Database, ForkError, Store, Undo

balances = Store("balances", "add", "bigint")

# Each block with its transfers. The last one replaces the second.
CHAIN = [
    (Clock(1, id="a1"), [("mint", "x", 100)]),
    (Clock(2, id="a2", parent_id="a1"), [("x", "y", 30)]),
    (Clock(2, id="b2", parent_id="a1"), [("x", "z", 45)]),
]


async def apply(db: Database, clock: Clock, transfers: list[tuple[str, str, int]]) -> None:
    async with db.block(clock) as block:
        out = block[balances]
        for ordinal, (sender, recipient, amount) in enumerate(transfers, 1):
            out.add(ordinal, f"holder:{sender}", -amount)
            out.add(ordinal, f"holder:{recipient}", amount)


async def announce(events: AsyncIterator[Commit | Undo]) -> None:
    async for event in events:
        changes = [f"{delta.key}={delta.new_value}" for delta in event.deltas(balances)]
        print(type(event).__name__, *changes)


async def main() -> None:
    async with shardstore.open([balances]) as db:
        listener = asyncio.create_task(announce(db.subscribe()))
        for clock, transfers in CHAIN:
            try:
                await apply(db, clock, transfers)
            except ForkError as fork:
                if fork.ancestor is None:
                    raise
                await db.undo(to=fork.ancestor)
                await apply(db, clock, transfers)
        print({key: value async for key, value in db[balances].scan("holder:")})
    await listener


if __name__ == "__main__":
    asyncio.run(main())
