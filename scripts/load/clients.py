"""The writer, the readers and the subscribers. Each kind runs in a process of its own."""

import asyncio
import random
import time
from array import array
from contextlib import AsyncExitStack, suppress
from typing import Any, NamedTuple

import shardstore
from load.plan import HOUR, STORE, Plan, clock_of
from shardstore import Block, Database, HistoryError

_REORG_DEPTH_MAX = 5
_KEYS_PER_CALL = 5


class Written(NamedTuple):
    """`commits` holds when each block was acknowledged, and how long that took."""

    branches: list[int]
    commits: list[tuple[float, float]]
    undid: int
    position: str


async def write(plan: Plan, address: str, start: Any) -> Written:
    rng, branch, undid, floor = random.Random(plan.seed), 0, 0, 0
    branches: list[int] = []
    commits: list[tuple[float, float]] = []
    sent: asyncio.Queue[tuple[Block, float] | None] = asyncio.Queue()

    async def note_commits() -> None:
        while (item := await sent.get()) is not None:
            await item[0].committed()
            commits.append((time.monotonic() - began, time.monotonic() - item[1]))

    plan.keys_of(0, 0)
    async with shardstore.connect(address) as db:
        start.wait()
        began, noting = time.monotonic(), asyncio.create_task(note_commits())
        while (now := time.monotonic()) < began + plan.seconds:
            # Measured from when a block was due, so a stall counts against every block that it delays.
            due = began + (len(branches) + undid) / plan.block_rate if plan.block_rate else now
            if due >= began + plan.seconds:
                break
            await asyncio.sleep(max(0.0, due - now))
            if rng.random() < plan.reorg_rate:
                depth = min(rng.randint(1, _REORG_DEPTH_MAX), len(branches) - floor)
                del branches[len(branches) - depth :]
                await db.undo(len(branches))
                branch, undid = branch + 1, undid + depth
            branches.append(branch)
            floor = max(floor, len(branches) - _REORG_DEPTH_MAX)  # reorgs in a row stay within the history
            sent.put_nowait((await _write_block(db, plan, len(branches), branch), due))
        sent.put_nowait(None)
        await noting
        return Written(branches, commits, undid, (await db.stats())["position"])


async def _write_block(db: Database, plan: Plan, number: int, branch: int) -> Block:
    keys, clock = plan.keys_of(number, branch), clock_of(number)
    hour = HOUR.key(clock, "")
    async with db.block(clock, wait=False) as block:
        out = block[STORE]
        for at in range(0, len(keys), _KEYS_PER_CALL):
            some = keys[at : at + _KEYS_PER_CALL]
            out.add_many(at + 1, some + [hour + key for key in some], branch + 1)
    return block


async def read(plan: Plan, address: str, start: Any) -> "array[float]":
    """Each reader has a connection, and a schedule that its latency is measured from."""
    rng, latencies = random.Random(plan.seed + 1), array("d")
    keys = plan.draw_keys(rng, 50_000)

    async def reader(db: Database, due: float) -> None:
        while time.monotonic() < began + plan.seconds:
            await asyncio.sleep(max(0.0, due - time.monotonic()))
            asked = min(due, time.monotonic())
            await db[STORE].get(rng.choice(keys))
            latencies.append(time.monotonic() - asked)
            due += 1 / plan.read_rate

    async with AsyncExitStack() as stack:
        readers = [await stack.enter_async_context(shardstore.connect(address)) for _ in range(plan.readers)]
        start.wait()
        began = time.monotonic()
        await asyncio.gather(*[reader(db, began + rng.random() / plan.read_rate) for db in readers])
    return latencies


class Followed(NamedTuple):
    state: dict[str, int]
    events: int
    restarts: int


async def subscribe(plan: Plan, address: str, start: Any, last_position: Any) -> list[Followed]:
    """Each keeps a copy of the store from its deltas, until it has the writer's last event."""

    async def follow(db: Database) -> Followed:
        events, restarts = 0, 0
        while True:
            async with db.view() as view:
                state, position = {key: value async for key, value in view[STORE].scan()}, view.position
            stream = db.subscribe(after=position)
            with suppress(HistoryError):
                while position != last_position.value.decode():
                    with suppress(TimeoutError):
                        async with asyncio.timeout(0.2):
                            event = await anext(stream)
                        for delta in event.deltas(STORE):
                            if delta.new_value is None:
                                del state[delta.key]
                            else:
                                state[delta.key] = delta.new_value
                        position, events = event.position, events + 1
                return Followed(state, events, restarts)
            restarts += 1

    async with AsyncExitStack() as stack:
        followers = [
            await stack.enter_async_context(shardstore.connect(address)) for _ in range(plan.subscribers)
        ]
        start.wait()
        return await asyncio.gather(*map(follow, followers))
