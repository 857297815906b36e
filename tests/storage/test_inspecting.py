"""What the reader of a folder holds in memory."""

import gc
import weakref

import shardstore
from shardstore import Clock, Store
from shardstore._actors.durable import inspecting
from shardstore._api.database import Database

SUMS = Store("sums", "add", "int64")


async def test_reading_every_block_holds_two_replays_of_a_store(tmp_path, monkeypatch):
    alive, made = weakref.WeakSet(), []

    class Watched(inspecting.Replay):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            alive.add(self)
            made.append(self._wanted)

    monkeypatch.setattr(inspecting, "Replay", Watched)
    async with shardstore.open([SUMS], tmp_path / "state") as db:
        for number in range(1, 21):
            async with db.block(Clock(number)) as block:
                block[SUMS].add_many(0, ["all", f"k:{number}"], 1)
    with inspecting.inspecting(tmp_path / "state") as engine:
        db = Database(engine)
        for number in range(1, 21):
            async with db.view(number) as view:
                assert await view["sums"].get("all") == number
        assert inspecting.EVERY_KEY not in made
        async with db.view(3) as early:
            for number in range(1, 21):
                async with db.view(number) as view:
                    for _ in range(5):
                        assert len([key async for key, _ in view["sums"].scan()]) == number + 1
            assert made.count(inspecting.EVERY_KEY) == 20
            assert await early["sums"].get("all") == 3
            gc.collect()
            assert 1 <= len(alive) <= 2
