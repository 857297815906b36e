"""Real processes, killed or refused by the disk."""

import os
import random
import resource
import shutil
import subprocess
import sys
import time
from itertools import pairwise

import pytest

import shardstore
from shardstore import StateError, UnavailableError
from support import counting
from support.commands import PYTHON, children_running, cli, environment, start, wait_until_gone


def start_counting(folder, placement="tasks", flushes="always", **options):
    return start(*PYTHON, "-m", "support.counting", folder, placement, flushes, **options)


def last_acknowledged(lines):
    return max((int(line) for line in lines if line.strip().isdigit()), default=0)


async def reopened_head(folder, shards=3):
    async with shardstore.open(counting.STORES, folder, shards=shards, undo_blocks=4) as db:
        head = await counting.checked_head(db)
        assert db.cursor == (str(head) if head else None)
        assert len(db.history) == min(head, 5)
        return head


@pytest.mark.parametrize("placement", ["tasks", "processes"])
async def test_kill_9_loses_tears_and_doubles_nothing(tmp_path, placement):
    rng, acknowledged = random.Random(placement), 0
    for at, moment in enumerate(["recovering", "flush", "0", "flush", "recovering", "5"] * 2):
        with start_counting(tmp_path / "state", placement) as process:
            lines = []
            while not lines or not lines[-1].endswith(moment + "\n"):
                lines.append(process.stdout.readline())
                assert lines[-1], "the indexer ended by itself"
            shards = children_running("shard_host", process.pid) if placement == "processes" else []
            time.sleep(rng.random() * (0.1 if moment.isdigit() else 0.003))  # the kill's random moment
            process.kill()
            acknowledged = max(acknowledged, last_acknowledged(lines + process.stdout.readlines()))
        wait_until_gone(shards)
        # A copy, so that the next indexer has to recover from the crash too.
        image = shutil.copytree(tmp_path / "state", tmp_path / f"image{at}")
        assert await reopened_head(image, rng.randint(1, 4)) >= acknowledged
    assert acknowledged > 0


async def test_a_full_disk_stops_the_database_and_it_reopens_whole(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    process = start_counting(tmp_path, stderr=subprocess.PIPE, preexec_fn=limit_file_size)
    output, errors = process.communicate()
    assert "the disk refused" in errors
    assert "Traceback" not in errors
    assert await reopened_head(tmp_path) >= last_acknowledged(output.split()) > 0


FAILING_SYNC = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>
static int calls;
static int sync_or_fail(const char *name, int descriptor) {
    if (++calls == atoi(getenv("FAIL_SYNC"))) { write(1, "failed\n", 7); errno = EIO; return -1; }
    int result = ((int (*)(int))dlsym(RTLD_NEXT, name))(descriptor);
    write(1, "synced\n", 7);
    return result;
}
int fsync(int descriptor) { return sync_or_fail("fsync", descriptor); }
int fdatasync(int descriptor) { return sync_or_fail("fdatasync", descriptor); }
"""


@pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs LD_PRELOAD and a C compiler"
)
async def test_each_acknowledgement_follows_a_sync_and_none_follows_a_failed_one(tmp_path):
    shim = tmp_path / "shim.so"
    subprocess.run(
        ["cc", "-w", "-shared", "-fPIC", "-xc", "-", "-o", shim], input=FAILING_SYNC.encode(), check=True
    )
    variables = environment(LD_PRELOAD=str(shim), FAIL_SYNC="40")
    # Without a base, every sync is the log's.
    process = start_counting(tmp_path / "state", flushes="never", stderr=subprocess.PIPE, env=variables)
    output, errors = process.communicate()
    words = output.split()
    acknowledgements = [at for at, word in enumerate(words) if word.isdigit()]
    assert len(acknowledgements) > 3
    assert all("synced" in words[before:at] for before, at in pairwise(acknowledgements))
    assert "the disk refused" in errors
    # The sync before the failed one may be acknowledged a moment later; nothing else may.
    assert sum(at > words.index("failed") for at in acknowledgements) <= 1
    assert await reopened_head(tmp_path / "state") >= last_acknowledged(words)


async def test_a_live_folder_can_be_read_and_copied_but_not_written(tmp_path):
    with start_counting(tmp_path / "state") as process:
        try:
            while process.stdout.readline() != "50\n":
                pass
            with pytest.raises(StateError, match=f"process {process.pid} "):
                await reopened_head(tmp_path / "state")
            total = int(cli("get", tmp_path / "state", "counts", "total").stdout)
            assert cli("verify", tmp_path / "state").stdout.startswith("ok: head")
            cli("backup", tmp_path / "state", tmp_path / "copy")
        finally:
            process.kill()
    assert sorted(os.listdir(tmp_path / "copy")) == ["state.base-1", "state.sqlite"]
    assert await reopened_head(tmp_path / "state") >= await reopened_head(tmp_path / "copy") >= total >= 5


async def test_a_dead_shard_process_stops_the_database_and_reopening_recovers(tmp_path):
    acknowledged = []

    def kill_a_shard(number):
        acknowledged.append(number)
        if number == 50:
            children_running("shard_host")[0].kill()

    with pytest.raises(UnavailableError, match=r"shard \d \(process \d+\) died"):
        async with shardstore.open(counting.STORES, tmp_path, placement="processes", shards=2) as db:
            await counting.count_on(db, 20_000, kill_a_shard)
    assert children_running("shard_host") == []
    assert await reopened_head(tmp_path) >= acknowledged[-1]
