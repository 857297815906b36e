"""Memory holds what its budget allows, and the base the rest."""

import os
import threading
from unittest.mock import patch

import pytest

import shardstore
from shardstore import Clock, InputError, LimitError, Store, Window
from shardstore._model.sizes import size_in_bytes
from shardstore._storage.base.reading import Base
from shardstore._system.memory import default_memory_bytes
from support.blocks import commit, contents
from support.flushes import always_flushing
from support.waiting import until

ROWS = Store("rows", max_bytes=None)
POOLS = Store("pools", "set", "string")


def maps_of(db, store):
    return db._engine.backend.shards.group.maps[db.stores.index(store)]


def row(number):
    return f"row:{number * 7919 % 100_003:06}"


async def fill(db, count):
    await commit(db, 0, *[(0, "set", f"pool:{at}", "x") for at in range(50)], store=POOLS)
    for first in range(0, count, 100):
        await commit(db, first + 1, (0, "add_many", list(map(row, range(first, first + 100))), 1), wait=False)
    await db.drain()


@pytest.fixture
async def folder(tmp_path):
    with always_flushing():
        async with shardstore.open([ROWS, POOLS], tmp_path, undo_blocks=1) as db:
            await fill(db, 3000)
    return tmp_path


@pytest.fixture
def calls():
    """The thread of each read of the base, and how many keys it was for."""
    made, get_rows = [], Base.get_rows

    def noting(base, keys):
        made.append((threading.current_thread(), len(keys)))
        return get_rows(base, keys)

    with patch.object(Base, "get_rows", noting):
        yield made


async def test_the_large_store_leaves_memory_and_the_small_one_stays(tmp_path):
    async with shardstore.open([ROWS, POOLS], tmp_path, undo_blocks=1, memory_bytes=200_000) as db:
        await fill(db, 20_000)
        for first in range(0, 20_000, 500):
            assert await db[ROWS].get_many(map(row, range(first, first + 500))) == [1] * 500
            assert await db[ROWS].get_many(f"none:{at}" for at in range(first, first + 500)) == [None] * 500
        residence = db._engine.backend.shards.group.residences[0]
        assert maps_of(db, ROWS).inside()[0] + len(residence.absent) < 4000
        assert (maps_of(db, POOLS).outside_keys, (await db.stats())["keys"]) == (0, 20_050)
        assert await contents(db) == dict.fromkeys(map(row, range(20_000)), 1)


async def test_a_blocks_cold_keys_are_fetched_together_and_off_the_loop(folder, calls):
    async with shardstore.open([ROWS, POOLS], folder, memory_bytes=50_000) as db:
        calls.clear()
        block = await commit(db, 10**6, *[(at, "add", row(at), 1) for at in range(300)])
        assert {delta.old_value for delta in block.deltas(ROWS)} == {1}
    ((thread, count),) = calls
    assert (thread is threading.current_thread(), count) == (False, 300)


async def test_recovery_reads_no_key_whose_old_value_was_logged(folder, calls):
    async with shardstore.open([ROWS, POOLS], folder, memory_bytes=50_000, undo_blocks=5) as db:
        await commit(db, 10**6, (0, "add_many", [*map(row, range(1000)), "new"], 1))
        digest = await db.digest()
    calls.clear()
    async with shardstore.open([ROWS, POOLS], folder, memory_bytes=50_000) as db:
        assert sum(count for _, count in calls) < 300  # the blocks from before it was cold
        assert await db.digest() == digest
        await db.undo(10**6 - 1)
        assert await contents(db) == dict.fromkeys(map(row, range(3000)), 1)


async def test_a_state_that_fits_comes_back_into_memory(folder):
    with patch("shardstore._actors.durable.recovery._PAGES_WARMED_FIRST", 0):
        async with shardstore.open([ROWS, POOLS], folder) as db:
            await until(lambda: not (maps_of(db, ROWS).outside_keys or maps_of(db, POOLS).outside_keys))
            assert maps_of(db, ROWS).inside()[0] == 3000


@pytest.mark.parametrize("placement", ["tasks", "processes"])
async def test_counts_and_errors_do_not_depend_on_the_budget_or_the_shards(tmp_path, placement):
    stores, answers = [Store("s", windows=[Window("h", 10)], max_bytes=9000)], []
    for name, budget, shards in (("warm", None, 3), ("cold", 1, 2)):
        with always_flushing():
            async with shardstore.open(stores, tmp_path / name, undo_blocks=0, shards=shards) as db:
                keys = [f"{segment}:{at % 3}:{at}" for at in range(150) for segment in ("h", "é", str(at))]
                await commit(db, Clock(1, 0), (0, "add_many", keys, 2**70))
                await commit(db, Clock(2, 0))
        async with shardstore.open(
            stores, tmp_path / name, shards=3, placement=placement, memory_bytes=budget
        ) as db:
            with pytest.raises(LimitError) as raised:
                await commit(db, Clock(3, 0), (0, "add_many", [f"b:{at}" for at in range(300)], 1))
            deltas = list((await commit(db, Clock(3, 20), (0, "delete_prefix", "1"))).deltas("s"))
            stats = (await db.stats())["stores"]["s"]
            answers.append((str(raised.value), deltas, stats, await db.digest()))
    assert answers[0] == answers[1]
    assert len(answers[0][1]) == 100 + 61


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        (
            {
                "proc/self/cgroup": "0::/a/b\n",
                "sys/fs/cgroup/a/memory.max": "4000\n",
                "sys/fs/cgroup/a/b/memory.max": "max",
            },
            4000,
        ),
        (
            {
                "proc/self/cgroup": "3:cpu:/x\n4:memory:/x\n",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "800\n",
            },
            800,
        ),
    ],
)
def test_the_default_is_a_quarter_of_the_containers_memory(tmp_path, files, limit):
    machine = default_memory_bytes(tmp_path)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine > default_memory_bytes(tmp_path) == limit // 4


def test_sizes_as_people_write_them():
    written = {
        "1000": 1000,
        "2k": 2048,
        "1.5 GiB": 3 << 29,
        "512M": 512 << 20,
        "2GB": 2 * 10**9,
        "4Gi": 4 << 30,
        "9b": 9,
    }
    assert {text: size_in_bytes(text) for text in written} == written
    for text in ("", "0", "-1", "1.5", "1,024", "lots", "1e9", "MiB", "9" * 19 + "T", "٣"):
        with pytest.raises(InputError, match="is not a size"):
            size_in_bytes(text)
    for wrong in (0, 1.5, "1GiB", True):
        with pytest.raises(InputError, match="memory_bytes"):
            shardstore.open([ROWS], "folder", memory_bytes=wrong)


@pytest.mark.parametrize("option", ["keep_closed", "keep_history"])
async def test_what_final_blocks_removed_does_not_pile_up_in_memory(tmp_path, option):
    store, most = Store("s", windows=[Window("h", 1)], **{option: True}), 0
    async with shardstore.open([store], tmp_path, undo_blocks=1, memory_bytes=1 << 20) as db:
        for number in range(60):
            await commit(
                db, Clock(number, number), (0, "add_many", [f"h:{number}:{at}" for at in range(500)], 1)
            )
            history = db._engine.backend.history
            most = max(most, len(history.archive.moment(history.chain.head).blocks()))
    assert most < 20


async def test_a_folders_name_need_not_be_utf_8(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    for number in (1, 2):
        with always_flushing():
            async with shardstore.open([ROWS], folder, undo_blocks=0, memory_bytes=1) as db:
                for at in range(3):
                    await commit(db, 10 * number + at, (0, "add", f"k{at}", 1))
    with shardstore.read(folder) as state:
        assert (dict(state[ROWS].scan()), len(list(folder.glob("state.base-1")))) == (
            {"k0": 2, "k1": 2, "k2": 2},
            1,
        )
