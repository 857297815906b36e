"""Kills a rebuild at its calls to the disk: `python killing.py FOLDER some|all KILLS`. Prints the outcomes.

It forks for each, which a process as busy as pytest's must not.
"""

import asyncio
import json
import os
import shutil
import signal
import sys
import threading
from collections import Counter
from pathlib import Path

import shardstore
from shardstore import Clock, Pipeline, Window

BLOCKS = 30
PERIOD = Window("P", 50)
_DISK_CALLS = {"execute", "executemany", "commit", "backup", "close", "open", "write", "pwrite", "fsync"}
_DISK_CALLS |= {"fdatasync", "rename", "replace", "link", "unlink", "remove", "mkdir", "rmdir", "truncate"}
_DISK_CALLS |= {"flush", "ingest_external_file", "finish"}


def source(locations, history):
    return [
        (Clock(number, 12 * number), number) for number in range(len(history) and history[-1].number, BLOCKS)
    ]


def version(factor, keeps_a_store):
    pipeline = Pipeline(source=source, on_change="stop")

    @pipeline.store("add", windows=[PERIOD], keep_closed=True, keep_history=True)
    def sums(clock, events, out):
        out.add_many(0, ["all", PERIOD.key(clock)], factor * events)

    if keeps_a_store:
        pipeline.store("add", name="kept")(lambda events, out: out.add(0, f"k{events % 3}", 1))
    pipeline.store("set", name=f"only_in_{factor}")(lambda events, out: out.set(0, "k", events))
    return pipeline


async def index(pipeline, path):
    async with shardstore.open(pipeline.stores, path, undo_blocks=5) as db:
        await pipeline.run(db, source([], db.history))


def told(path):
    found = []
    for block in (None, BLOCKS - 4, 3):
        with shardstore.read(path, block=block) as state:
            stores = [one for one in state.stores if block != 3 or one.keep_history]
            found.append({one.name: list(state[one].scan(closed=one.keep_closed)) for one in stores})
    return found


def rebuild_until_call(pipeline, path, fatal):
    """Returns how many calls it made, or `None` if it was killed."""
    reading, writing = os.pipe()
    if pid := os.fork():
        os.close(writing)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -signal.SIGKILL)
        with open(reading) as pipe:
            return None if status else int(pipe.read())
    calls = []

    def profile(frame, event, function):
        if event == "c_call" and function.__name__ in _DISK_CALLS:
            calls.append(function)
            if len(calls) == fatal:
                os.kill(os.getpid(), signal.SIGKILL)

    try:
        threading.setprofile(profile)  # the disk is used only from other threads
        asyncio.run(pipeline.rebuild(path))
        os.write(writing, b"%d" % len(calls))
        os._exit(0)
    finally:
        os._exit(1)


def main(folder, kind, kills):
    old, new = version(1, kind == "some"), version(2, kind == "some")
    asyncio.run(index(old, folder / "old"))
    asyncio.run(index(new, folder / "new"))
    states, outcomes = {"old": told(folder / "old"), "new": told(folder / "new")}, Counter()
    asyncio.run(new.rebuild(shutil.copytree(folder / "old", folder / "warm")))
    total = rebuild_until_call(new, shutil.copytree(folder / "old", folder / "whole"), 0)
    for fatal in range(total, 0, -max(1, total // kills)):
        path = shutil.copytree(folder / "old", folder / str(fatal))
        is_killed = rebuild_until_call(new, path, fatal) is None
        (outcome,) = [name for name, state in states.items() if state == told(path)]
        outcomes[outcome] += is_killed
        assert bool(asyncio.run(new.rebuild(path))) == (outcome == "old"), fatal
        asyncio.run(index(new, path))
        assert told(path) == states["new"], fatal
        assert not list(path.glob("rebuild*")), fatal
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
