"""kill -9 of a process that indexes a forking chain into a sink."""

import random
import signal
import subprocess
import sys
import time

import sink_indexers
from sink_indexers import chain_up_to, expected, forking_blocks, found_in


async def test_after_each_kill_the_rows_are_those_of_the_stored_block(target, tmp_path):
    rng, blocks = random.Random(1), forking_blocks()
    command = [sys.executable, sink_indexers.__file__, tmp_path / "state", target.url]
    heads = []
    for is_last in [False] * 4 + [True]:
        with subprocess.Popen(command, stdout=subprocess.PIPE) as indexer:
            if is_last:
                indexer.communicate()
            else:
                for _ in range(rng.randint(1, 100)):
                    indexer.stdout.readline()
                time.sleep(rng.random() / 100)  # the kill's random moment
                indexer.kill()
        assert indexer.returncode in (0, -signal.SIGKILL)
        await target.wait_for_writers()
        ((head,),) = await target.query("SELECT DISTINCT block_id FROM shardstore_tables")
        assert await found_in(target) == expected(chain_up_to(blocks, head))
        heads.append(int(head))
    assert heads[0] < heads[-1] == len(blocks) - 1
