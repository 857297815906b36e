"""Pipelines for the tests that kill an indexer. Run with a folder and a sink's URL, it is one itself."""

import asyncio
import random
import sys

import shardstore
from shardstore import Clock, Pipeline, Window, evm, sinks

MINUTE = Window("minute", seconds=60)
HOLDERS = [f"0x{digit * 40}" for digit in "abcde"]
TOKENS = [f"0x{digit * 40}" for digit in "12"]

pipeline = Pipeline()


@pipeline.map
def transfers(events):
    return evm.erc20_transfers(events)


@pipeline.store("add", "bigint")
def balances(transfers, out):
    for transfer in transfers:
        out.add(transfer.ordinal, f"{transfer.token}:{transfer.sender}", -transfer.amount)
        out.add(transfer.ordinal, f"{transfer.token}:{transfer.recipient}", transfer.amount)


@pipeline.store("append", "bigint", windows=[MINUTE])
def amounts(clock, transfers, out):
    for transfer in transfers:
        out.append(transfer.ordinal, MINUTE.key(clock, transfer.token), transfer.amount)


def random_transfers(rng):
    return [
        (rng.choice(TOKENS), *rng.sample(HOLDERS, 2), rng.randrange(2**200)) for _ in range(rng.randrange(4))
    ]


def transfer_log(ordinal, token, sender, recipient, amount):
    topic = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
    parties = [f"0x{party[2:]:0>64}" for party in (sender, recipient)]
    return evm.Log(ordinal, token, (topic, *parties), amount.to_bytes(32))


def forking_blocks(count=1000):
    """`(clock, transfers)` as a follower would meet them. A block's id is its index."""
    rng = random.Random(5)
    blocks, chain = [], []
    for index in range(count):
        if len(chain) > 10 and rng.random() < 0.05:
            del chain[-rng.randint(1, 10) :]
        chain.append(str(index))
        clock = Clock(len(chain), len(chain) * 12, chain[-1], chain[-2] if index else None)
        blocks.append((clock, random_transfers(rng)))
    return blocks


def chain_up_to(blocks, block_id):
    chain = []
    while block_id is not None:
        clock, transfers = blocks[int(block_id)]
        chain.append((clock.timestamp, transfers))
        block_id = clock.parent_id
    return chain[::-1]


def source_of(blocks):
    return [(clock, [transfer_log(n + 1, *one) for n, one in enumerate(moves)]) for clock, moves in blocks]


def expected(chain):
    """Balances, open minutes and closed minutes after `(timestamp, transfers)` blocks, from plain dicts."""
    held, minutes, now = {}, {}, None
    for timestamp, moves in chain:
        now = f"minute:{timestamp // 60}:"
        for token, sender, recipient, amount in moves:
            held[f"{token}:{sender}"] = held.get(f"{token}:{sender}", 0) - amount
            held[f"{token}:{recipient}"] = held.get(f"{token}:{recipient}", 0) + amount
            minutes.setdefault(now + token, []).append(amount)
    closed = {key: items for key, items in minutes.items() if not key.startswith(now)}
    return held, {key: items for key, items in minutes.items() if key not in closed}, closed


async def found_in(target):
    """What `expected` gives, read from a sink."""
    closed = await target.closed(pipeline["amounts"])
    by_key = {key: items for (key, _), items in closed.items()}
    assert len(by_key) == len(closed)
    return await target.live(pipeline["balances"]), await target.live(pipeline["amounts"]), by_key


async def main(folder, url, count=1000):
    async def apply_and_tell(event):
        await sink.apply(event)
        print(flush=True)

    async with shardstore.open(pipeline.stores, folder) as db, sinks.open(url, db, keep_closed=True) as sink:
        blocks = forking_blocks(int(count))[int(db.head.id) + 1 if db.head else 0 :]
        await pipeline.run(db, source_of(blocks), on_event=apply_and_tell)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
