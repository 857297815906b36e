"""A sink says what it lacks or replaces, once, and says nothing otherwise."""

import logging
import sqlite3

import pytest
from sink_targets import commit

import shardstore
from shardstore import Store, Window, sinks

HOURS = Store("hours", "add", "bigint", windows=[Window("h", 3600)])


@pytest.fixture
def warnings(caplog):
    def taken():
        found = [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
        caplog.clear()
        return found

    return taken


async def index(db, *hours):
    for hour in hours:
        number = db.head.number + 1 if db.head else 1
        await commit(db, number, hour * 3600, hours=[("add", 1, f"h:{hour}", 1)])


async def attach(target, db, **options):
    async with sinks.open(target.url, db, **options):
        await target.assert_mirrors(db)


@pytest.mark.parametrize("undo_blocks", [1, 128])
@pytest.mark.parametrize("had_plain_tables", [False, True])
async def test_an_archive_that_starts_late_says_so(target, warnings, undo_blocks, had_plain_tables):
    async with shardstore.open([HOURS], undo_blocks=undo_blocks) as db:
        await index(db, *range(24), 23, 23)
        if had_plain_tables:
            await attach(target, db)
        assert warnings() == []
        await attach(target, db, keep_closed=True)
        (warning,) = warnings()
        assert "lacks any window that has closed" in warning and "index the chain again" in warning
        await attach(target, db, keep_closed=True)
        assert warnings() == []


@pytest.mark.parametrize("hours", [(), (5, 5, 5)])
async def test_an_archive_that_has_missed_nothing_is_quiet(target, warnings, hours):
    async with shardstore.open([HOURS]) as db:
        await index(db, *hours)
        await attach(target, db, keep_closed=True)
    assert warnings() == []


@pytest.mark.parametrize(
    ("store", "words"), [(HOURS, "replaces its rows"), (Store("hours", "set", "string"), "replacing tables")]
)
async def test_taking_over_another_databases_tables_says_so(target, warnings, store, words):
    async with shardstore.open([HOURS]) as first:
        await index(first, 1)
        await attach(target, first)
    async with shardstore.open([store]) as second:
        await attach(target, second)
    (warning,) = warnings()
    assert words in warning and "another database" in warning and "hours" in warning


async def test_a_running_sink_that_refills_and_loses_nothing_is_quiet(target, warnings):
    async with shardstore.open([HOURS], undo_blocks=1) as db, sinks.open(target.url, db) as sink:
        await sink.apply(await commit(db, 1, 0))
        await index(db, *[0] * 300)
        await sink.apply(await commit(db, 999, 0))
        await target.assert_mirrors(db)
    assert warnings() == []


async def test_sqlite_is_told_to_sync_to_the_medium(sqlite_target, monkeypatch):
    connect, files = sqlite3.connect, []

    def shared_connect(*given, **more):
        files.append(connect(*given, **more, check_same_thread=False))
        return files[-1]

    monkeypatch.setattr(sqlite3, "connect", shared_connect)
    async with shardstore.open([HOURS]) as db, sinks.open(sqlite_target.url, db):
        (file,) = files
        assert [file.execute(f"PRAGMA {name}").fetchone() for name in ("fullfsync", "synchronous")] == [
            (1,),
            (2,),
        ]
