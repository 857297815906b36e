"""Indexes a generated chain that has a reorg, then checks the result against the final chain alone.

python examples/demo.py
"""

import asyncio
import random
import sys
import tempfile
import time

from hourly_tokens import pipeline

import shardstore
from shardstore import Clock, Commit, Undo, evm

TRANSFER = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
Blocks = list[tuple[Clock, list[evm.Log]]]


def branch(name: str, parent_id: str | None, numbers: range) -> Blocks:
    rng, blocks = random.Random(name), []
    for number in numbers:
        logs = [
            evm.Log(
                ordinal,
                f"0x{int(rng.paretovariate(0.7)) % 500:040x}",
                (TRANSFER, f"0x{rng.getrandbits(160):064x}", f"0x{rng.getrandbits(160):064x}"),
                rng.getrandbits(80).to_bytes(32),
            )
            for ordinal in range(1, 101)
        ]
        blocks.append((Clock(number, 1_700_000_000 + 12 * number, f"{name}{number}", parent_id), logs))
        parent_id = f"{name}{number}"
    return blocks


async def report(event: Commit | Undo) -> None:
    deltas = event.deltas("by_window")
    if isinstance(event, Undo):
        print(
            f"reorg: back to block {event.clock and event.clock.number}, {len(deltas):,} changes taken back"
        )
    elif closed := deltas.first_segment("TokenHourData").operation("delete"):
        print(f"block {event.clock.number}: an hour closed, {len(closed)} keys freed")


async def main() -> int:
    trunk = branch("a", None, range(1, 801))
    orphans, winners = branch("b", "a800", range(801, 806)), branch("c", "a800", range(801, 1201))
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        async with shardstore.open(pipeline.stores, folder) as db:
            result = await pipeline.run(db, trunk + orphans + winners, on_event=report)
            writes = (await db.stats())["writes"]
        print(f"{result}: {writes:,} writes on disk in {time.perf_counter() - started:.1f} s")

        async with shardstore.open(pipeline.stores, folder, shards=2) as db:
            tokens = sorted([(count, key) async for key, count in db["by_window"].scan("token:")])
            for count, key in tokens[:-4:-1]:
                print(f"{key}  {count:,} transfers")
            digest = await db.digest()

    async with shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, trunk + winners)
        is_same = await db.digest() == digest
    print("The reopened state", "equals" if is_same else "DIFFERS FROM", "a run that never saw the orphans.")
    return 0 if is_same else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
