"""The deltas of a list that grows."""

import json
import os
import signal
import subprocess

import psutil

import shardstore
from shardstore import Store
from support.blocks import commit
from support.commands import COMMAND, cli, start
from support.nodes import node_process
from support.transfers import write_transfers

PIPELINE = """
from shardstore import Pipeline
pipeline = Pipeline()

@pipeline.store("append", "string")
def lists(clock, out):
    for at in range(1200):
        out.append(1, "k", f"{at:0100}")
    if clock.number == 2:
        out.delete(2, "k")
"""


def prepare(folder, blocks):
    (folder / "p.py").write_text(PIPELINE)
    write_transfers(folder / "logs.jsonl", blocks, per_block=1)
    return ["run", folder / "p.py", folder / "logs.jsonl", "--deltas"]


def test_whole_lists_are_streamed(tmp_path):
    with start(*COMMAND, *prepare(tmp_path, 1), "-", text=False, stderr=subprocess.DEVNULL) as run:
        resident, size = [], 0
        for count, line in enumerate(run.stdout, 1):
            size += len(line)
            if count in (1, 1100):  # more than a pipe holds is still to come
                resident.append(psutil.Process(run.pid).memory_info().rss)
    items = [f"{at:0100}" for at in range(1200)]
    delta = json.loads(line)
    assert (delta["old_value"], delta["new_value"]) == (items[:-1], items)
    assert line == json.dumps(delta).encode() + b"\n"
    assert max(resident) < 140e6 < size


def test_new_items_rebuild_the_list_through_deletes_and_undos(tmp_path):
    run = [*prepare(tmp_path, 3), tmp_path / "out.jsonl", "--new-items", "--state", tmp_path / "state"]
    cli(*run)
    cli("undo", tmp_path / "state", "--to", 1)
    cli(*run)
    items, lengths = [], []
    for delta in map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()):
        assert "old_value" not in delta and "new_value" not in delta
        items[delta["kept"] :] = delta["new_items"]
        assert (delta["operation"] == "delete") == (not items)
        lengths.append(len(items))
    forth = [*range(1201, 2401), 0, *range(1, 1201)]
    assert lengths == [*range(1, 1201), *forth, *forth[-2::-1], 1200, *forth]
    assert items == [f"{at:0100}" for at in range(1200)]
    assert os.path.getsize(tmp_path / "out.jsonl") < 400 * len(lengths)


async def test_tail_gives_new_items(tmp_path):
    with (
        node_process(tmp_path, [Store("lists", "append", "bigint")], placement="tasks") as node,
        start(*COMMAND, "tail", node.address, "--new-items", stderr=subprocess.PIPE) as tail,
    ):
        try:
            assert tail.stderr.readline().startswith("following")
            async with shardstore.connect(node.address) as db:
                await commit(db, 1, (0, "append", "k", 7), (0, "append", "k", 8))
            assert tail.stdout.readline() == "1\tlists\tcreate\tk\t0 kept + ['7']\n"
            assert tail.stdout.readline() == "1\tlists\tupdate\tk\t1 kept + ['8']\n"
        finally:
            tail.send_signal(signal.SIGINT)
