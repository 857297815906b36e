"""Format 1 is read as it is, and only a writer migrates it."""

import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

import shardstore
from shardstore import StateError, Store
from support import kills
from support.commands import COMMAND, cli, start
from support.folders import files_of, format_of
from support.paths import ROOT


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "tests/storage/format-1", tmp_path / "state")


def stores_of(folder):
    with shardstore.read(folder) as state:
        return state.stores


def test_reading_verifying_and_backing_up_change_nothing(folder, tmp_path):
    before = files_of(folder)
    with shardstore.read(folder, block=8) as state:
        assert (state["add/bigint"].get("k:é"), dict(state["windowed"].scan())) == (
            36 * 2**100,
            {"h:7": 1, "h:8": 1},
        )
    verdict = cli("verify", folder).stdout
    cli("backup", folder, tmp_path / "copy")
    assert (files_of(folder), format_of(tmp_path / "copy")) == (before, 1)

    cli("undo", tmp_path / "copy", "--to", 9)
    assert (format_of(tmp_path / "copy"), cli("verify", tmp_path / "copy").stdout) == (2, verdict)


@pytest.mark.parametrize("fault", ["chunks", "log", "other stores"])
async def test_a_folder_that_is_refused_is_not_migrated(folder, fault):
    stores = stores_of(folder) if fault != "other stores" else [Store("other")]
    if fault != "other stores":
        with closing(sqlite3.connect(folder / "state.sqlite", isolation_level=None)) as connection:
            connection.execute(f"DELETE FROM {fault} WHERE id = (SELECT max(id) FROM {fault})")
    before = files_of(folder)
    with pytest.raises(StateError, match=fault):
        await shardstore.open(stores, folder).__aenter__()
    assert files_of(folder) == before


def test_a_full_disk_leaves_format_1_whole(folder):
    verdict = cli("verify", folder).stdout
    limit = 1500  # less than RocksDB's files need
    with closing(sqlite3.connect(folder / "state.sqlite")) as other:
        other.execute("SELECT * FROM meta").fetchall()  # so that SQLite's index is there before the limit
        process = start(
            *COMMAND,
            "undo",
            folder,
            "--to",
            9,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        )
        _, errors = process.communicate()
    assert (process.returncode, "the disk refused" in errors, "Traceback" in errors) == (1, True, False), (
        errors
    )
    assert (format_of(folder), list(folder.glob("state.base-*"))) == (1, [])
    assert cli("verify", folder).stdout == verdict


def test_kills_in_flushes_and_migrations_leave_a_whole_state(tmp_path):
    assert sum(kills.kill_many(8, tmp_path).values()) == 8
