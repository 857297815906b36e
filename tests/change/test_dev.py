"""`shardstore dev`."""

import asyncio
import signal
from contextlib import contextmanager

import psutil
from projects import write

import shardstore
from support.commands import COMMAND, is_gone, start
from support.mock_chain import Emitted, MockChain, address, word
from support.mock_node import MockNode
from support.transfers import write_transfers
from support.waiting import wait_until

INDEXER = """
import pathlib
from rates import FACTOR
from shardstore import Pipeline

OFFSET = int(pathlib.Path(__file__).with_name("offset.txt").read_text())
pipeline = Pipeline()
pipeline.store("add", name="logs")(lambda events, out: out.add(0, "k", FACTOR * len(events) + OFFSET))
"""


@contextmanager
def developing(folder, *arguments):
    write(folder, indexer=INDEXER, rates="FACTOR = 1")
    (folder / "offset.txt").write_text("0")
    with (folder / "output").open("w") as output:
        process = start(*COMMAND, "dev", folder / "indexer.py", *arguments, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def total(folder):
    for file in folder.glob(".shardstore/indexer-*/state.sqlite"):
        with shardstore.read(file.parent) as state:
            return state["logs"].get("k")
    return None


def test_each_save_is_built_and_an_error_leaves_the_last_good_state(tmp_path):
    def after_saving(name, text):
        known = len(output.read_text())
        (tmp_path / "saving").write_text(text)
        (tmp_path / "saving").rename(tmp_path / name)
        wait_until(lambda: "waiting for a save" in output.read_text()[known:], 60)
        return total(tmp_path), output.read_text()[known:]

    output = tmp_path / "output"
    write_transfers(tmp_path / "logs.jsonl", blocks=5)
    with developing(tmp_path, tmp_path / "logs.jsonl") as process:
        wait_until(lambda: "waiting for a save" in output.read_text(), 60)
        assert total(tmp_path) == 20
        for text, shown in [
            ("FACTOR = (", "SyntaxError"),
            ("FACTOR = None", "In module 'logs', at block 1."),
        ]:
            value, printed = after_saving("rates.py", text)
            assert value == 20 and shown in printed and "the last good state stays" in printed
        assert after_saving("rates.py", "FACTOR = 2")[0] == 40
        assert after_saving("offset.txt", "1")[0] == 45
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130


async def test_it_follows_a_node_with_a_cache_and_leaves_no_process_behind(tmp_path):
    async def until_total(wanted):
        await asyncio.to_thread(wait_until, lambda: total(tmp_path) == wanted, 60)

    log = [Emitted(address(1), (word(1),))]
    async with MockNode(MockChain().mine(*[log] * 5, *[[]] * 300)) as node:
        with developing(tmp_path, node.url, "--poll-seconds", 0.05) as process:
            await until_total(5)
            node.logs_served.clear()
            (tmp_path / "rates.py").write_text("FACTOR = 3")
            await until_total(15)
            assert not node.logs_served
            node.chain.mine(log)
            await until_total(18)
            (child,) = psutil.Process(process.pid).children()
        await asyncio.to_thread(wait_until, lambda: is_gone(child))
