"""One test for each kind of damage to the state file in docs/format.md."""

import asyncio
import random
import sqlite3
from contextlib import closing

import pytest

import shardstore
from shardstore import StateError, Store
from support import counting
from support.commands import refused


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    """A file with a log."""

    async def build():
        async with shardstore.open(counting.STORES, folder, undo_blocks=3) as db:
            for number in range(1, 13):
                await counting.commit_next(db, number, wait=True)

    folder = tmp_path_factory.mktemp("healthy")
    asyncio.run(build())
    return (folder / "state.sqlite").read_bytes()


@pytest.fixture
def file(healthy, tmp_path):
    (tmp_path / "state.sqlite").write_bytes(healthy)
    return tmp_path / "state.sqlite"


def change(file, statement):
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        connection.executescript(statement)


def folder_contents(file):
    return {path.name: path.read_bytes() for path in file.parent.iterdir()}


async def check_refused(file, words, stores=counting.STORES):
    before = folder_contents(file)
    with pytest.raises(StateError, match=words):
        async with shardstore.open(stores, file.parent):
            pass
    assert folder_contents(file) == before


@pytest.mark.parametrize("table", ["meta", "log"])
async def test_a_flipped_byte_in_a_row(file, table):
    change(file, "VACUUM")  # a free page may hold an old copy of the row
    with closing(sqlite3.connect(file)) as connection:
        row, data = connection.execute(f"SELECT * FROM {table} ORDER BY id DESC").fetchone()
    raw = bytearray(file.read_bytes())
    raw[raw.rindex(data[:12]) + 9] ^= 1
    file.write_bytes(raw)
    await check_refused(file, f"row {row} of table {table} fails its checksum")
    assert "damaged" in refused("verify", file.parent)
    assert "damaged" in refused("backup", file.parent, file.parent / "copy")


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("DELETE FROM log WHERE id = (SELECT max(id) FROM log)", "table log is missing"),
        ("UPDATE log SET data = (SELECT max(data) FROM log)", "checksum"),
        ("DROP TABLE log", "damaged"),
        ("PRAGMA user_version = 3", "newer format 3.*Upgrade"),
        ("PRAGMA user_version = 1", "format number has changed"),
        ("PRAGMA application_id = 0", "not a shardstore file"),
    ],
)
async def test_missing_and_moved_rows_and_other_formats(file, statement, words):
    change(file, statement)
    await check_refused(file, words)


@pytest.mark.parametrize("kept", [0, 50, 0.5])
async def test_a_cut_off_file(file, healthy, kept):
    file.write_bytes(healthy[: int(len(healthy) * kept) if kept == 0.5 else kept])
    await check_refused(file, "damaged")


async def test_a_file_that_is_not_sqlite(file):
    file.write_text("my notes\n" * 100)
    await check_refused(file, "not a shardstore file")


async def test_other_stores(file):
    stores = [Store("counts", "max"), Store("extra")]
    await check_refused(
        file, "'counts' is add/bigint on disk, but max/bigint.*'last'.*'extra' is absent", stores
    )


async def test_no_flipped_byte_gives_a_wrong_value(file, healthy):
    rng, refusals = random.Random(0), 0
    used = [at for at, byte in enumerate(healthy) if byte]
    for at in [*range(16, 100, 3), *rng.sample(used[:600], 40), *rng.sample(used, 80)]:
        raw = bytearray(healthy)
        raw[at] ^= 1 << rng.randrange(8)
        for path in file.parent.iterdir():
            path.unlink()
        file.write_bytes(raw)
        try:
            async with shardstore.open(counting.STORES, file.parent) as db:
                assert await counting.checked_head(db) == 12
        except StateError:
            refusals += 1
            assert file.read_bytes() == raw
    assert refusals > 60
