"""The real command line, against a real chain, into both real databases."""

import random
import subprocess
from contextlib import contextmanager

import sink_indexers
from sink_indexers import expected, found_in, pipeline, random_transfers
from sink_targets import SqliteTarget, state_of

import shardstore
from support.anvil import Transfer, anvil
from support.commands import COMMAND, environment
from support.waiting import until

# A reorg is how many blocks it drops and how many replace them; with fewer, the chain gets shorter.
# Each life of the indexer sees some of them, and misses one after it is killed.
LIVES = [
    ([(1, 1), (3, 3), (4, 1)], (2, 4)),
    ([(5, 9), (7, 8)], (8, 2)),
    ([(9, 12), (10, 11)], (6, 7)),
]


@contextmanager
def indexing(chain, state, targets, *options):
    command = [*COMMAND, "run", sink_indexers.__file__, chain.url, "--state", state]
    command += [f"--sink={target.url}" for target in targets]
    with subprocess.Popen([*command, "--keep-closed", *options], env=environment()) as process:
        try:
            yield process
        finally:
            process.kill()


def canonical(chain):
    transfers = {number: [] for number in range(chain.head + 1)}
    for log, transfer in zip(chain.logs(), chain.transfers(), strict=True):
        transfers[int(log["blockNumber"], 16)].append(transfer)
    return [(chain.time_of(number), moves) for number, moves in transfers.items()]


async def caught_up(target, chain, process):
    head = chain.hash_of(chain.head)

    async def is_at_head():
        assert process.poll() is None
        return await target.block_ids() == {head}

    await until(is_at_head, 60)


async def test_reorgs_and_kills_leave_what_a_fresh_run_gives(sqlite_target, postgres_target, tmp_path):
    rng = random.Random(2)
    targets = [sqlite_target, postgres_target]

    def blocks(count):
        return [[Transfer(*transfer) for transfer in random_transfers(rng)] for _ in range(count)]

    async def check(indexer):
        for target in targets:
            await caught_up(target, chain, indexer)
            assert await found_in(target) == expected(canonical(chain))

    with anvil() as chain:
        chain.mine(*blocks(22))
        for seen, (missed_depth, missed_count) in LIVES:
            with indexing(chain, tmp_path / "state", targets) as indexer:
                await check(indexer)
                for depth, count in seen:
                    chain.reorg(depth, *blocks(count))
                    await check(indexer)
                # It dies once the first sink has a new block, which the second may still lack.
                chain.mine(*blocks(1))
                await caught_up(targets[0], chain, indexer)
            chain.reorg(missed_depth, *blocks(missed_count))

        fresh = SqliteTarget(tmp_path / "fresh.db")
        for state, own_targets in [("state", targets), ("fresh", [fresh])]:
            with indexing(chain, tmp_path / state, own_targets, f"--last-block={chain.head}") as indexer:
                assert indexer.wait(60) == 0
        balances, open_minutes, closed_minutes = wanted = expected(canonical(chain))

    assert len(closed_minutes) > 5
    for target in (*targets, fresh):
        assert await found_in(target) == wanted
    for state in ("state", "fresh"):
        async with shardstore.open(pipeline.stores, tmp_path / state) as db:
            assert [await state_of(db, store) for store in db.stores] == [balances, open_minutes]
