"""After any failure, the same command leaves each output as an unbroken run would, or says that it cannot."""

import json
import resource
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from support.commands import COMMAND, cli, refused, start
from support.transfers import write_transfers

BLOCKS = 150
PIPELINE = """
import os, signal
from shardstore import Pipeline, Window
HOUR = Window("h", 3600)
pipeline = Pipeline()

@pipeline.store("add", windows=[HOUR])
def counts(clock, out):
    if str(clock.number) == os.environ.get("DIE_AT"):
        os.kill(os.getpid(), signal.SIGKILL)
    if clock.number % 10:
        out.add_many(1, [HOUR.key(clock), "total", *(f"é:{at}" for at in range(20))], clock.number)
"""
RUN = ["run", "p.py", "logs.jsonl", "--state", "state"]
TO_FILE = [*RUN, "--deltas", "out.jsonl"]
FIRST_PART = ["run", "p.py", "first.jsonl", "--state", "state"]
SINK = ["--sink", "sqlite:///out.db", "--keep-closed"]


def prepare(folder):
    (folder / "p.py").write_text(PIPELINE, "utf-8")
    write_transfers(folder / "logs.jsonl", BLOCKS, per_block=1)
    write_transfers(folder / "first.jsonl", 41, per_block=1)
    return folder


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(prepare(tmp_path))
    return tmp_path


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = prepare(tmp_path_factory.mktemp("unbroken"))
    assert warnings(cli(*TO_FILE, *SINK, cwd=folder)) == []
    assert {delta["block"] for delta in deltas_in(folder)} >= {n for n in range(BLOCKS) if n % 10}
    return folder


@pytest.fixture(scope="module")
def first_part(tmp_path_factory):
    folder = prepare(tmp_path_factory.mktemp("first"))
    cli(*FIRST_PART, "--deltas", "out.jsonl", cwd=folder)
    return folder


@pytest.fixture
def begun(here, first_part):
    """A copy of a folder in which 41 blocks were run."""
    return shutil.copytree(first_part, here, dirs_exist_ok=True)


def warnings(done):
    return [json.loads(line)["event"] for line in done.stderr.splitlines() if '"level": "warning"' in line]


def output(folder):
    return (folder / "out.jsonl").read_bytes()


def deltas_in(folder):
    return [json.loads(line) for line in output(folder).splitlines()]


def sql(folder, statement, file="out.db"):
    with closing(sqlite3.connect(folder / file, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def rows(folder, file="out.db"):
    return sql(folder, "SELECT key, closed_at, partial, value FROM counts ORDER BY 1, 2", file)


def break_the_sink(folder, block):
    sql(
        folder,
        f"CREATE TRIGGER broken BEFORE UPDATE ON shardstore_tables WHEN new.block_number >= {block}"
        " BEGIN SELECT raise(ABORT, 'out of order'); END",
    )


def forget_bookmarks(folder):
    """The release kept none."""
    for bookmark in (folder / "state").glob("deltas-*"):
        bookmark.unlink()


def resume(folder, unbroken, *more):
    assert warnings(cli(*TO_FILE, *more)) == []
    assert output(folder) == output(unbroken)


@pytest.mark.parametrize("undo_blocks", [0, 128])
def test_a_failing_sink_costs_no_output_anything(here, unbroken, undo_blocks):
    options = [*SINK, "--sink", "sqlite:///other.db", "--undo-blocks", undo_blocks]
    cli(*FIRST_PART, "--deltas", "out.jsonl", *options)
    break_the_sink(here, 47)  # which closes a window
    assert "out of order" in refused(*TO_FILE, *options)
    head = json.loads(cli("stats", "state", "--json").stdout)["head"]
    assert sql(here, "SELECT block_number FROM shardstore_tables", "other.db") == [(head,)]
    assert deltas_in(here)[-1]["block"] == head - (head % 10 == 0)
    sql(here, "DROP TRIGGER broken")
    resume(here, unbroken, *options)
    assert rows(here) == rows(here, "other.db") == rows(unbroken)


def test_kills_cost_no_output_anything(here, unbroken):
    for block in (2, 77, 143):
        assert warnings(cli(*TO_FILE, *SINK, status=-signal.SIGKILL, DIE_AT=str(block))) == []
    resume(here, unbroken, *SINK)
    assert rows(here) == rows(unbroken)


def test_a_full_disk_leaves_whole_blocks_and_loses_none(begun, unbroken):
    room = len(output(unbroken)) - 5000

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    with start(*COMMAND, *TO_FILE, stderr=subprocess.PIPE, preexec_fn=limit) as run:
        assert "out.jsonl: File too large" in run.communicate()[1]
    assert run.returncode == 1
    left = output(begun)
    assert left.endswith(b"\n") and output(unbroken).startswith(left)
    resume(begun, unbroken)


@pytest.mark.parametrize("ending", [b"", b"\0" * 500, b'{"block": 7'])
def test_a_file_that_is_ahead_of_its_bookmark_is_completed(begun, unbroken, ending):
    size = len(output(begun))
    cli(*RUN)
    (begun / "out.jsonl").write_bytes(output(unbroken)[: size + 70_000] + ending)
    resume(begun, unbroken)


@pytest.mark.parametrize("lost_bytes", [0, 10, 30_000])
def test_a_file_without_a_bookmark_is_resumed_by_its_last_lines(begun, unbroken, lost_bytes):
    forget_bookmarks(begun)
    (begun / "out.jsonl").write_bytes(output(begun)[: -lost_bytes or None])
    resume(begun, unbroken)


def test_an_undo_between_runs_reaches_the_file(begun):
    cli("undo", "state", "--to", 35)
    assert warnings(cli(*TO_FILE)) == []
    held = {}
    for delta in deltas_in(begun):
        assert held.get(delta["key"]) == delta["old_value"]
        held[delta["key"]] = delta["new_value"]
    assert held["total"] == str(sum(number for number in range(BLOCKS) if number % 10))


def test_a_gap_that_cannot_be_filled_is_told(begun):
    before = output(begun)
    (begun / "out.jsonl").write_bytes(before + b'{"block": 42, "blo')
    write_transfers(begun / "logs.jsonl", 700, per_block=1)
    cli(*RUN)
    write_transfers(begun / "logs.jsonl", 701, per_block=1)
    (warning,) = warnings(cli(*TO_FILE))
    assert "deltas may be missing" in warning
    assert output(begun).startswith(before)
    assert [delta["block"] for delta in deltas_in(begun)][before.count(b"\n") - 1 :][:2] == [41, 701]


def test_a_new_file_for_an_old_state_is_told_and_follows_the_old_file(begun, unbroken):
    rotated = (begun / "out.jsonl").rename(begun / "old.jsonl").read_bytes()
    (warning,) = warnings(cli(*TO_FILE))
    assert "lacks the deltas up to" in warning
    assert rotated + output(begun) == output(unbroken)
    assert warnings(cli(*RUN, "--deltas", "late.jsonl")) == [warning]


def test_a_file_without_a_bookmark_or_history_is_taken_if_it_ends_at_the_head(here, unbroken):
    cli(*FIRST_PART, "--deltas", "out.jsonl", "--undo-blocks", 0)
    forget_bookmarks(here)
    resume(here, unbroken, "--undo-blocks", 0)


def test_another_states_file_is_kept_and_told(begun, unbroken):
    shutil.copy(unbroken / "out.jsonl", begun / "other.jsonl")
    (warning,) = warnings(cli(*RUN, "--deltas", "other.jsonl"))
    assert "of another state" in warning
    assert (begun / "other.jsonl").read_bytes().startswith(output(unbroken))


def test_a_new_state_starts_the_file_anew(begun, unbroken):
    shutil.rmtree(begun / "state")
    resume(begun, unbroken)


def test_stdout_misses_nothing_and_says_when_it_may_repeat(here, unbroken):
    killed = cli(*RUN, "--deltas", "-", status=-signal.SIGKILL, DIE_AT="120")
    resumed = cli(*RUN, "--deltas", "-")
    (warning,) = warnings(resumed)
    assert "may come twice" in warning
    whole = output(unbroken).decode()
    assert whole.startswith(killed.stdout) and whole.endswith(resumed.stdout)
    assert len(killed.stdout + resumed.stdout) >= len(whole)
    assert warnings(cli(*RUN, "--deltas", "-")) == []


def test_commands_keep_the_folders_undo_depth(here):
    cli(*FIRST_PART, "--undo-blocks", 1000)
    cli(*RUN)
    assert cli("undo", "state", "--to", 5).stdout == f"undid {BLOCKS - 5} blocks: head 5\n"
