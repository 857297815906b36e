"""Kills real indexers with SIGKILL, in a flush, in a migration or anywhere, and checks what each left.

python -m support.kills COUNT
"""

import asyncio
import multiprocessing
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import shardstore
from shardstore._actors.durable import folder as held
from shardstore._actors.durable import journal
from shardstore._actors.durable.inspecting import inspecting
from shardstore._storage.base.writing import BaseWriter
from support import kept
from support.flushes import always_flushing
from support.folders import format_of
from support.paths import ROOT

_BLOCKS = 150
_UNDO_BLOCKS = 3
_FORMAT_1 = ROOT / "tests/storage/format-1"


def _announcing(owner, name, pipe):
    original = getattr(owner, name)
    return patch.object(owner, name, lambda *arguments: pipe.send(name) or original(*arguments))


def _index(pipe, folder, stores, chain, options):
    """Every third block is first given as an orphan."""

    async def run():
        async with shardstore.open(stores, folder, **options) as db:
            for at, (clock, writes) in enumerate(chain):
                if at % 3 == 2:
                    await kept.apply_chain(
                        db, [(shardstore.Clock(clock.number, clock.timestamp + 40, "orphan"), {})]
                    )
                    await db.undo(clock.number - 1)
                await kept.apply_chain(db, [(clock, writes)])
                pipe.send(clock.number)

    with (
        always_flushing(),
        _announcing(journal, "flush", pipe),
        _announcing(BaseWriter, "ingest", pipe),
        _announcing(held, "migrate", pipe),
    ):
        asyncio.run(run())
    pipe.send("ended")
    time.sleep(60)  # it must end by the kill


def _killed(moment, seconds, *arguments):
    """Kills the indexer that long after it has announced the moment. Returns the last acknowledged block."""
    context = multiprocessing.get_context("forkserver")  # this process has RocksDB's threads, so cannot fork
    context.set_forkserver_preload([kept.__name__, journal.__name__, inspecting.__module__])
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_index, args=(theirs, *arguments))
    process.start()
    theirs.close()
    heard = []
    try:
        while not heard or not (heard[-1] in (moment, "ended") or type(heard[-1]) is moment):
            assert ours.poll(60), "the indexer hangs"
            heard.append(ours.recv())
        time.sleep(seconds)  # the kill's random moment
    finally:
        process.kill()
        process.join()
    try:
        while True:
            heard.append(ours.recv())
    except EOFError:
        return max((number for number in heard if type(number) is int), default=0)


def _whole(folder):
    with inspecting(folder, thorough=True), shardstore.read(folder) as state:
        return state.head, {store.name: dict(state[store].scan()) for store in state.stores}


def _kill_a_migration(rng, folder):
    shutil.copytree(_FORMAT_1, folder)
    before = _whole(folder)
    with shardstore.read(folder) as state:
        stores = state.stores
    _killed(rng.choice(["migrate", "ingest"]), rng.random() ** 2 * 0.15, folder, stores, [], {})
    outcome = "after a migration" if format_of(folder) == 2 else "in a migration"
    assert _whole(folder) == before

    async def reopen():
        async with shardstore.open(stores, folder):
            pass

    asyncio.run(reopen())
    assert (_whole(folder), format_of(folder)) == (before, 2)
    return outcome


async def _checked_head(rng, folder, chain):
    """On a copy, so that the next indexer has to recover from the kill too."""
    image = shutil.copytree(folder, folder.with_name("image"))
    _whole(image)
    async with shardstore.open(kept.STORES, image, shards=rng.randint(1, 3), memory_bytes=2000) as db:
        has_orphan = db.head is not None and db.head.id == "orphan"
        if has_orphan:
            await db.undo(db.head.number - 1)
        head = db.head.number if db.head else 0
        wanted = kept.model_of(
            kept.STORES, len(db.history) - 1, [one for one in chain if one[0].number <= head]
        )
        for number in (None, rng.randint(chain[0][0].number, head)) if head else ():
            async with db.view(number) as view:
                await kept.check_view(rng, view, wanted, number)
        assert {name: dict(data) for name, data in _whole(image)[1].items()} == wanted.head.data
    if has_orphan:
        shutil.rmtree(folder)
        image.rename(folder)
    shutil.rmtree(image, ignore_errors=True)
    return head


def kill_many(count, root):
    """Returns how often each kind of kill happened."""
    rng, seen, chain, head, folder = random.Random(count), Counter(), [], 0, root / "state"
    for number in range(count):
        if number % 4 == 3:
            seen[_kill_a_migration(rng, root / f"old-{number}")] += 1
            continue
        if not chain or head == chain[-1][0].number:
            shutil.rmtree(folder, ignore_errors=True)
            chain, head = kept.random_chain(rng, kept.STORES, _BLOCKS), 0
        moment = ["flush", "ingest", int][number % 4]
        options = {
            "undo_blocks": _UNDO_BLOCKS,
            "memory_bytes": rng.choice([2000, None]),
            "shards": rng.randint(1, 3),
            "placement": rng.choice(["tasks"] * 9 + ["processes"]),
        }
        rest = [one for one in chain if one[0].number > head]
        acknowledged = _killed(
            moment, rng.random() * (0.1 if moment is int else 0.003), folder, kept.STORES, rest, options
        )
        recovered = asyncio.run(_checked_head(rng, folder, chain))
        assert recovered >= max(head, acknowledged), "an acknowledged block was lost"
        head = recovered
        seen["anywhere" if moment is int else f"as {moment} began"] += 1
    return seen


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        print("every kill left a whole state:", dict(kill_many(int(sys.argv[1]), Path(temporary))))
