"""Control characters from names, keys and files never reach a terminal."""

import asyncio
import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

import shardstore
from shardstore import Store
from support.blocks import commit
from support.commands import COMMAND, environment, start
from support.transfers import write_transfers

HOSTILE = "x\x1b]0;title\x07\x9b2J\x08\u202e"
PIPELINE = f"""
import logging, warnings
from shardstore import Pipeline
pipeline = Pipeline()

@pipeline.store("set", "string", name={HOSTILE!r})
def names(clock, out):
    out.set(1, {HOSTILE!r}, {HOSTILE!r})
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    async def build():
        async with shardstore.open([Store(HOSTILE, "set", "string")], made / "state") as db:
            await commit(db, 1, (0, "set", HOSTILE, HOSTILE))

    made = tmp_path_factory.mktemp("terminal")
    asyncio.run(build())
    write_transfers(made / "logs.jsonl", blocks=1)
    (made / "fails.py").write_text(PIPELINE + f"    raise ValueError({HOSTILE!r})")
    logs = f"logging.warning({HOSTILE!r}, exc_info=ValueError({HOSTILE!r})); warnings.warn({HOSTILE!r})"
    (made / "logs.py").write_text(f"{PIPELINE}    {logs}")
    (made / "node.toml").write_text('"x\\u001b]0;title\\u0007" = 1')
    return made


def on_a_terminal(folder, arguments):
    ours, theirs = pty.openpty()
    options = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs, "cwd": folder}
    with start(*COMMAND, *arguments, env=environment(TERM="dumb"), **options):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # which is how Linux tells of the end
            while more := os.read(ours, 1 << 16):
                shown += more
    os.close(ours)
    return re.sub(r"\x1b\[[0-9;]*m", "", re.sub("\r+\n", "\n", shown.decode()))  # our own colours


@pytest.mark.parametrize(
    "arguments",
    [
        ["get", "state", "unknown", "k"],
        ["get", "state", HOSTILE, HOSTILE],
        ["scan", "state", HOSTILE],
        ["stats", "state"],
        ["stats", "state", HOSTILE],
        ["export", "state", "--format", "csv"],
        ["export", "state", "-o", f"{HOSTILE}.csv"],
        ["backup", "state", HOSTILE],
        ["verify", f"{HOSTILE}.missing"],
        ["serve", "node.toml"],
        ["run", "logs.py", f"{HOSTILE}.jsonl"],
        ["run", "logs.py", "logs.jsonl", "--deltas", "-"],
        ["run", "fails.py", "logs.jsonl"],
    ],
    ids=lambda arguments: "-".join(arguments).replace(HOSTILE, "hostile"),
)
def test_they_are_shown_escaped(folder, arguments):
    shown = on_a_terminal(folder, arguments)
    assert "\\x1b]0;title" in shown
    assert shown.replace("\n", "").replace("\t", "").isprintable(), ascii(shown)


def test_a_snapshot_is_not_written_to_a_terminal(folder):
    shown = on_a_terminal(folder, ["export", "state", HOSTILE, "--format", "kv"])
    assert shown == "error: a snapshot is not text. Give -o, or redirect the output.\n"
