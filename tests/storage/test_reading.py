"""`shardstore.read`, and the commands that read a folder."""

import asyncio
import json
import os
from typing import NamedTuple
from unittest.mock import patch

import pytest

import shardstore
from shardstore import Clock, HistoryError, InputError, Store, Window
from shardstore._storage import layout
from shardstore._storage.base.reading import Base
from shardstore._storage.folders import back_up
from support import counting
from support.commands import PYTHON, cli, start
from support.flushes import always_flushing, never_flushing
from support.folders import files_of


class Pool(NamedTuple):
    fee: int


VOLUMES = Store("volumes", windows=[Window("h", 10)], keep_closed=True, keep_history=True)
POOLS = Store("pools", "set", Pool)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Blocks 10, 20 … 60 are in the base, and 70 to 90 in the log."""

    async def build():
        for numbers, flushes in ((range(1, 8), always_flushing), (range(8, 10), never_flushing)):
            with flushes():
                async with shardstore.open([VOLUMES, POOLS], folder, undo_blocks=1) as db:
                    for n in numbers:
                        async with db.block(Clock(10 * n, 10 * n)) as block:
                            block[VOLUMES].add_many(0, [f"h:{n}", "total"], n)
                            block[POOLS].set_many(0, [f"pool:{n}:{at}" for at in range(500)], Pool(n))

    folder = tmp_path_factory.mktemp("state")
    asyncio.run(build())
    return folder


def test_it_needs_no_loop_or_declarations_and_changes_nothing(folder):
    before = files_of(folder), sorted(folder.rglob("*"))
    with shardstore.read(str(folder)) as state:
        assert (state.head, [store.name for store in state.stores]) == (Clock(90, 90), ["volumes", "pools"])
        assert (state["pools"].get("pool:1:7"), state[POOLS].get("pool:9:7")) == ({"fee": 1}, Pool(9))
        assert (state["pools"].has("pool:0"), state["pools"].get("pool:0", default=0)) == (False, 0)
        assert list(state["volumes"].scan("h", closed=True, reverse=True, limit=2)) == [
            ("h:9", 9),
            ("h:8", 8),
        ]
        assert list(state["volumes"].versions("h:6")) == [(Clock(60, 60), 6), (Clock(70, 70), None)]
        unfinished = state["pools"].scan()
        next(unfinished)
        with pytest.raises(InputError, match="no store 'other'"):
            state["other"]
    assert (files_of(folder), sorted(folder.rglob("*"))) == before
    for late in (lambda: state["pools"].get("pool:1:7"), lambda: list(unfinished)):
        with pytest.raises(HistoryError, match="closed"):
            late()


async def test_it_works_under_a_running_loop_and_at_an_earlier_block(folder):
    with shardstore.read(folder, block=35) as state:
        assert (state.head.number, dict(state["volumes"].scan())) == (30, {"h:3": 3, "total": 6})
        with pytest.raises(HistoryError, match="'pools' keeps no history, so it has no state at block"):
            state["pools"].get("pool:1:7")
    for block in (9, 91):
        with pytest.raises(HistoryError, match="from 10 to 90"), shardstore.read(folder, block=block):
            pass


def test_a_reader_who_may_not_write_the_file_leaves_none_beside_it(folder, monkeypatch):
    options, connect = [], layout.connect
    monkeypatch.setattr(os, "access", lambda path, mode: path.is_dir())  # as root, no permission is lacking
    monkeypatch.setattr(layout, "connect", lambda file, own: options.append(own) or connect(file, own))
    with shardstore.read(folder) as state:
        assert (state["volumes"].get("total"), options) == (45, ["immutable=1"])


def test_a_folder_that_is_not_there_is_not_made(tmp_path):
    with pytest.raises(InputError, match="holds no shardstore state"), shardstore.read(tmp_path / "none"):
        pass
    assert os.listdir(tmp_path) == []


def test_it_loads_only_what_is_asked_for(folder):
    rows, get_rows, rows_between = [], Base.get_rows, Base.rows_between
    with (
        patch.object(Base, "get_rows", lambda base, keys: rows.extend(keys) or get_rows(base, keys)),
        patch.object(
            Base, "rows_between", lambda *given: rows.extend((page := rows_between(*given))[0]) or page
        ),
        shardstore.read(folder) as state,
    ):
        assert state["pools"].get("pool:8:7") == {"fee": 8}
        assert len(list(state["pools"].scan("pool:2:1"))) == 111
    assert len(rows) < 120


def test_the_commands_reach_closed_keys_and_the_history(folder):
    assert cli("get", folder, "volumes", "total", "--block", 35).stdout == "6\n"
    assert cli("get", folder, "volumes", "h:2", "--closed").stdout == "2\n"
    assert cli("scan", folder, "volumes", "h:", "--closed", "--block", 20).stdout == "h:1\t1\nh:2\t2\n"
    done = cli("export", folder, "--block", 20, status=1)
    assert (done.stdout, "keeps no history" in done.stderr) == ("", True)
    assert json.loads(cli("stats", folder, "--json").stdout)["keys"] == 4502


async def test_readers_and_backups_work_beside_a_writer_that_compacts(tmp_path):
    state, heads, tables = tmp_path / "state", [], set()
    with start(*PYTHON, "-m", "support.counting", state, "tasks") as process:
        try:
            while process.stdout.readline() != "20\n":
                pass
            draining = asyncio.get_running_loop().run_in_executor(None, process.stdout.read)
            with shardstore.read(state) as first:
                oldest = set(state.glob("*/*.sst"))
                while len(heads) < 25 or oldest & set(state.glob("*/*.sst")) or len(tables) < 30:
                    assert process.poll() is None, "the writer ended"
                    tables.update(state.glob("*/*.sst"))
                    with shardstore.read(state) as now:
                        counting.check_counts(dict(now["counts"].scan()), now.head.number)
                        heads.append(now.head.number)
                    if len(heads) in (5, 15, 25):
                        back_up(state, tmp_path / str(len(heads)))
                counting.check_counts(dict(first["counts"].scan()), first.head.number)
        finally:
            process.kill()
            await draining
    assert heads == sorted(heads)
    for name in ("5", "15", "25", "state"):
        async with shardstore.open(counting.STORES, tmp_path / name, shards=2) as db:
            assert await counting.checked_head(db) >= heads[4]
