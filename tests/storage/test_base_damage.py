"""A damaged base gives an error, and never a wrong value, a missing key or a short scan."""

import asyncio
import random
import shutil
from collections import Counter

import pytest

import shardstore
from shardstore import Clock, StateError, Store, Window
from shardstore._actors.durable.inspecting import inspecting
from support.blocks import commit, contents
from support.commands import refused
from support.flushes import always_flushing, never_flushing
from support.folders import files_of

STORE = Store("s", windows=[Window("h", 10)], keep_closed=True, keep_history=True)
PLAIN = Store("s")
KEYS = [f"k:{random.Random(at).getrandbits(64):016x}" for at in range(900)]
CLOSED = [f"h:0:{key}" for key in KEYS[:200]]


async def build(folder, store=STORE):
    with always_flushing():
        async with shardstore.open([store], folder, undo_blocks=0) as db:
            await commit(db, Clock(1, 0), (0, "add_many", KEYS + CLOSED, 1))
            for number in range(2, 7):
                await commit(db, Clock(number, 10), (0, "add_many", KEYS * (number == 2), 1))


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("healthy")
    asyncio.run(build(folder))
    return folder


@pytest.fixture
def folder(healthy, tmp_path):
    return shutil.copytree(healthy, tmp_path / "state")


def largest_table(folder):
    return max(folder.glob("state.base-1/*.sst"), key=lambda file: file.stat().st_size)


def flip(file, at):
    raw = bytearray(file.read_bytes())
    raw[at] ^= 0x10
    file.write_bytes(raw)


def readings():
    """Each is the block to read at, a read, and its right answer."""
    live = [(key, 2) for key in sorted(KEYS)]
    yield None, lambda table: list(table.scan()), live
    yield None, lambda table: list(table.scan(reverse=True)), live[::-1]
    yield None, lambda table: table.get_many(KEYS), [2] * len(KEYS)
    yield None, lambda table: [table.get(key) for key in KEYS[::30]], [2] * 30
    yield None, lambda table: list(table.scan("h", closed=True)), [(key, 1) for key in sorted(CLOSED)]
    yield None, lambda table: [len(list(table.versions(key))) for key in KEYS[::30]], [2] * 30
    yield 1, lambda table: table.get_many(KEYS), [1] * len(KEYS)
    for reverse in (False, True):
        yield (
            1,
            lambda table, reverse=reverse: dict(table.scan(reverse=reverse)),
            dict.fromkeys(KEYS + CLOSED, 1),
        )


def test_no_flipped_byte_gives_a_wrong_answer_and_verify_finds_each(folder):
    rng, errors = random.Random(0), Counter()
    files = [
        *folder.glob("state.base-1/*.sst"),
        *folder.glob("state.base-1/MANIFEST*"),
        folder / "state.base-1/CURRENT",
    ]
    largest = largest_table(folder)
    size = largest.stat().st_size
    places = [(largest, at) for at in [*range(0, size, size // 8), *range(size - 60, size, 20)]]
    places += [(file, rng.randrange(file.stat().st_size)) for file in files]
    for file, at in places:
        flip(file, at)
        for number, (block, reading, wanted) in enumerate(readings()):
            try:
                with shardstore.read(folder, block=block) as state:
                    assert reading(state["s"]) == wanted, (file, at, number)
            except StateError as error:
                assert "state.base-1 is damaged" in str(error)
                errors[number] += 1
        with pytest.raises(StateError, match="damaged"), inspecting(folder, thorough=True):
            pass
        flip(file, at)
    assert len(errors) == 9
    assert min(errors.values()) < len(places)  # some were found by the read itself, and not on opening


@pytest.mark.parametrize("pattern", ["*.sst", "MANIFEST-*", "CURRENT", ""])
async def test_a_missing_file_is_refused_and_nothing_is_changed(folder, pattern):
    if pattern:
        min(folder.glob(f"state.base-1/{pattern}")).unlink()
    else:
        shutil.rmtree(folder / "state.base-1")
    before = files_of(folder)
    with pytest.raises(StateError, match=r"state\.base-1 is damaged: .*No such file"):
        await shardstore.open([STORE], folder).__aenter__()
    assert files_of(folder) == before


async def test_a_base_without_its_log_is_no_fresh_start(folder):
    (folder / "state.sqlite").unlink()
    with pytest.raises(StateError, match=r"state\.sqlite is missing"):
        await shardstore.open([STORE], folder).__aenter__()


@pytest.mark.parametrize("which", ["cut off", "another's", "older", "newer"])
async def test_a_base_that_does_not_go_with_the_log(folder, tmp_path, which):
    other = tmp_path / "other"
    if which == "cut off":
        (manifest,) = folder.glob("state.base-1/MANIFEST-*")
        manifest.write_bytes(manifest.read_bytes()[: manifest.stat().st_size // 2])
    elif which == "another's":
        await build(other)
    else:
        shutil.copytree(folder, other)
        with always_flushing():
            async with shardstore.open([STORE], other if which == "newer" else folder) as db:
                for number in (7, 8):
                    await commit(db, Clock(number, 10))
    if other.exists():
        shutil.rmtree(folder / "state.base-1")
        shutil.copytree(other / "state.base-1", folder / "state.base-1")
    with pytest.raises(StateError, match=r"state\.base-1 is damaged"):
        await shardstore.open([STORE], folder).__aenter__()


@pytest.fixture
async def damaged(tmp_path):
    """In a block of its keys, which opening does not read."""
    await build(tmp_path / "state", PLAIN)
    for file in tmp_path.glob("state/state.base-1/*.sst"):
        if (size := file.stat().st_size) > 10_000:
            flip(file, size // 2)
    return tmp_path / "state"


@pytest.mark.parametrize("placement", ["tasks", "processes"])
@pytest.mark.parametrize("use", ["write", "get", "scan", "delete_prefix"])
async def test_a_running_database_raises_on_a_damaged_block_of_cold_keys(damaged, placement, use):
    with never_flushing():
        async with shardstore.open([PLAIN], damaged, placement=placement, memory_bytes=1) as db:
            with pytest.raises(StateError, match="damaged: Corruption"):
                if use in ("get", "scan"):
                    await (db[PLAIN].get_many(KEYS) if use == "get" else contents(db))
                else:
                    await commit(
                        db, Clock(7, 10), (0, "add_many", KEYS, 1) if use == "write" else (0, use, "k")
                    )
            assert db.head.number == 6
            if use in ("get", "scan"):  # a read stops nothing
                assert await db[PLAIN].get(min(KEYS)) == 2


def test_the_commands_refuse_it(damaged, tmp_path):
    for command in (["verify"], ["backup", tmp_path / "copy"], ["export", "-o", tmp_path / "out.csv"]):
        assert "state.base-1 is damaged" in refused(command[0], damaged, *command[1:])
    assert [path.name for path in tmp_path.iterdir()] == ["state"]
