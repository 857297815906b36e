"""Sizes, and costs that must stay in step with the job."""

from contextlib import suppress

import pytest

import shardstore
from shardstore import Clock, InputError, LimitError, Store, Window
from shardstore._core.shards.past import Past
from shardstore._core.wire import lists
from shardstore._system.frames import FrameProtocol
from support.blocks import commit, contents, mirror
from support.waiting import until


@pytest.mark.parametrize("empty", ["", b""])
async def test_an_empty_item_counts(open_db, empty):
    store = Store("s", "append", "string" if empty == "" else "bytes", max_bytes=11)
    async with open_db([store]) as db:
        await commit(db, 1, (0, "append_many", ["k"] * 10, empty))
        assert (await db.stats())["bytes"] == 11
        with pytest.raises(LimitError, match="max_bytes"):
            await commit(db, 2, (0, "append", "k", empty))


@pytest.mark.parametrize("placement", ["tasks", "processes"])
async def test_a_store_above_a_lowered_limit_may_do_all_but_grow(tmp_path, placement):
    async with shardstore.open([Store("s", "set", "string")], tmp_path) as db:
        await commit(db, 1, *[(0, "set", f"k{at}", "x" * 8) for at in range(5)])
    store = Store("s", "set", "string", max_bytes=30)
    async with shardstore.open([store], tmp_path, placement=placement, shards=2) as db:
        async with db.block(Clock(2)) as block:
            await block.seal(store)
        await commit(db, 3, (0, "set", "k0", "y" * 8))
        await commit(db, 4, (0, "delete", "k0"))
        with pytest.raises(LimitError, match="41 bytes"):
            await commit(db, 5, (0, "set", "k1", "x" * 9))
        await commit(db, 5, (0, "delete", "k1"), (0, "delete", "k2"))
        await commit(db, 6, (0, "set", "k0", "x" * 8))
        assert (await db.stats())["bytes"] == 30
        with pytest.raises(LimitError, match="31 bytes"):
            await commit(db, 7, (0, "set", "k0", "x" * 9))


@pytest.mark.parametrize("reverse", [False, True])
async def test_a_small_limit_takes_no_more_pages_than_a_large_one(monkeypatch, reverse):
    pages, page = [], Past.page
    monkeypatch.setattr(Past, "page", lambda *arguments: pages.append(1) or page(*arguments))
    async with shardstore.open([Store("s")]) as db:
        await commit(db, 1, (0, "add", "k:5", 1))
        async with db.view() as view:
            await commit(db, 2, (0, "add_many", [f"k:{9 * reverse}{at}" for at in range(30_000)], 1))
            for limit in (1, 1000):
                pages.clear()
                assert [entry async for entry in view["s"].scan(reverse=reverse, limit=limit)] == [("k:5", 1)]
                assert len(pages) == 2


@pytest.mark.parametrize("place", ["processes", "client", "node"])
async def test_a_growing_list_travels_only_once(open_db, monkeypatch):
    received, data_received = [], FrameProtocol.data_received
    monkeypatch.setattr(
        FrameProtocol,
        "data_received",
        lambda self, data: received.append(len(data)) or data_received(self, data),
    )
    async with open_db([Store("s", "append", "string")]) as db:
        events, items = db.subscribe(), []
        for number in range(100):
            items += [f"{number:0100}"] * 10
            async with db.block(Clock(number)) as block:
                block["s"].append_many(0, ["k"] * 10, items[-1])
                assert await block["s"].get("k") == items
            assert block.deltas("s")[-1].new_value == (await anext(events)).deltas("s")[-1].new_value == items
        assert sum(received) < 10 * 100 * len(items)  # whole lists would take fifty times their size


@pytest.mark.parametrize("place", ["client", "node"])
async def test_lists_stay_right_through_undos_failures_and_forgetting(open_db, monkeypatch):
    monkeypatch.setattr(lists, "_KEPT_BYTES_MAX", 4000)
    store = Store("s", "append", "bigint")
    async with open_db([store]) as db:
        events, copy = db.subscribe(), {}
        for number in range(1, 40):
            keys = [f"k{number % 3}", "k0"] * 9
            with suppress(ZeroDivisionError):
                async with db.block(Clock(number)) as block:
                    block[store].append_many(0, keys, -number)
                    await (block.seal(store) if number % 2 else block[store].get("k0"))
                    raise ZeroDivisionError
            block = await commit(db, number, (0, "append_many", keys, number))
            own = [block.deltas(store)] + (
                [(await db.undo(number - 1)).deltas(store)] if number % 4 == 0 else []
            )
            for deltas in own:
                assert (await anext(events)).deltas(store) == deltas
                mirror(copy, deltas)
        assert copy == await contents(db)
        assert set(copy["k0"]) == {number for number in range(1, 40) if number % 4}


async def test_a_list_whose_key_is_gone_is_not_kept_for_its_shard():
    store = Store("s", "append", "bigint", windows=[Window("w", 1)])
    async with shardstore.open([store], placement="processes", shards=1) as db:
        for number in range(20):
            await commit(
                db,
                Clock(number, number),
                (1, "append_many", [f"w:{number}", "k"] * 20, 1),
                (2, "delete", "k"),
            )
        (receiver,) = db._engine.backend.shards._lists
        assert len(receiver._lists) <= 3


async def test_a_table_forgets_what_it_read_beside_an_abandoned_block(open_db):
    store = Store("s")
    async with open_db([store]) as db:
        await commit(db, 1, (0, "add", "a", 1))
        for key in ("a", "b", "a"):
            with suppress(ZeroDivisionError):
                async with db.block(Clock(2)) as block:
                    block[store].add(0, key, 5)
                    await block.seal(store)
                    assert await db[store].get_many(["a", "b"]) == [1, None]
                    assert (await db[store].get("a"), await db[store].has("b")) == (1, False)
                    raise ZeroDivisionError
        await commit(db, 2, (0, "add", "b", 2))
        assert await db[store].get_many(["a", "b"]) == [1, 2]
        assert (await db.stats())["writes"] == 2


async def test_names_in_an_error_hold_no_control_characters():
    async with shardstore.open([Store("a\x1b[2J\n")]) as db:
        with pytest.raises(InputError) as raised:
            db["b\x07"]
    assert str(raised.value).isprintable()
    assert r"a\x1b[2J\n" in str(raised.value)


async def test_a_scan_ends_as_an_async_generator_does():
    async with shardstore.open([Store("s")]) as db:
        await commit(db, 1, (0, "add_many", ["a", "b", "c"], 1))
        closed, thrown = db["s"].scan(), db["s"].scan()
        assert await closed.asend(None) == await anext(thrown) == ("a", 1)
        await closed.aclose()
        with pytest.raises(KeyError):
            await thrown.athrow(KeyError())
        assert [entry async for entry in closed] == [entry async for entry in thrown] == []
        await anext(db["s"].scan())  # and dropped
        await until(lambda: not db._engine.backend.shards.group.pins)
