import asyncio
import decimal
import traceback
from decimal import Decimal

import pytest

import shardstore
from shardstore import Clock, Commit, ForkError, InputError, LimitError, Pipeline, Store, Undo
from support.blocks import contents, mirror
from support.handlers import chain_with_reorgs, every_policy


def blocks(count):
    return [(Clock(number), number) for number in range(1, count + 1)]


def counting_pipeline(fail_at=None, **options):
    pipeline = Pipeline()

    @pipeline.store("add", **options)
    def counts(events, out):
        out.add(0, f"k{events % 2}" if events != fail_at else str(1 // 0), 1)

    return pipeline


async def test_modules_run_after_what_they_name_under_a_fixed_context():
    pipeline = Pipeline()

    @pipeline.store("set", "bigdecimal")
    async def doubled(thirds, *, out, clock, factor=2):
        out.set(0, "k", await thirds.get_last("k") * factor + clock.number)

    @pipeline.store("set", "bigdecimal", name="thirds")
    def anything(third, out):
        out.set(0, "k", third)

    @pipeline.map(name="third")
    def divide(events):
        result = Decimal(events) / 3
        decimal.getcontext().prec = 3
        return result

    async with shardstore.open(pipeline.stores) as db:
        with decimal.localcontext(prec=5):
            await pipeline.run(db, blocks(1))
            assert decimal.getcontext().prec == 5
        assert await db[pipeline["thirds"]].get("k") == Decimal("0." + "3" * 100)
        assert await db["doubled"].get("k") == Decimal("1." + "6" * 98 + "7")
    assert pipeline.stores == (Store("doubled", "set", "bigdecimal"), Store("thirds", "set", "bigdecimal"))
    assert divide.__name__ == "divide"


def generator(out):
    yield


@pytest.mark.parametrize(
    ("maps", "handler", "words"),
    [
        ({"a": lambda b: 0, "b": lambda a: 0}, lambda out: 0, "a -> b -> a"),
        ({}, lambda s, out: 0, "s -> s"),
        ({"swaps": lambda: 0}, lambda swap, out: 0, r"test_pipelines.py:\d+.*'swap'.*Did you mean 'swaps'"),
        ({"a": lambda out: 0}, lambda out: 0, "has no `out`"),
        ({"s": lambda: 0}, lambda out: 0, "repeats the name"),
        ({"clock": lambda: 0}, lambda out: 0, "taken by a parameter"),
        ({}, generator, "generator"),
    ],
)
async def test_a_wrong_graph_is_refused_before_the_first_block(maps, handler, words):
    pipeline, source = Pipeline(), iter(blocks(1))
    async with shardstore.open([Store("s")]) as db:
        with pytest.raises(InputError, match=words):
            for name, function in maps.items():
                pipeline.map(function, name=name)
            pipeline.store(name="s")(handler)
            await pipeline.run(db, source)
    assert len(list(source)) == 1


@pytest.mark.parametrize("read", [lambda counts, out: counts.get_last("k"), lambda out: out.get("k")])
async def test_a_forgotten_await_cannot_pass(read):
    pipeline = counting_pipeline()
    pipeline.store(name="reads")(read)
    async with shardstore.open(pipeline.stores) as db:
        with pytest.raises(InputError, match="async def"):
            await pipeline.run(db, blocks(1))
        assert db.head is None


async def test_a_handlers_error_names_its_place_and_earlier_blocks_commit(open_db):
    pipeline, seen = counting_pipeline(fail_at=5), []

    async def note(event):
        seen.append(event.clock.number)

    async with open_db(pipeline.stores) as db:
        with pytest.raises(ZeroDivisionError) as raised:
            await pipeline.run(db, blocks(9), on_event=note)
        assert raised.value.__notes__ == ["In module 'counts', at block 5."]
        assert traceback.extract_tb(raised.tb)[-1].name == "counts"
        assert (db.head.number, seen) == (4, [1, 2, 3, 4])


async def test_the_earliest_failure_is_the_one_raised_and_the_database_goes_on():
    pipeline = counting_pipeline(fail_at=4, max_bytes=10)
    async with shardstore.open(pipeline.stores) as db:
        with pytest.raises(LimitError, match="block 2"):
            await pipeline.run(db, blocks(9))
        assert (await pipeline.run(db, [(Clock(3), 3)])).applied == 1


@pytest.mark.parametrize("source", ["logs.csv", 5, [(1, [])], [Clock(1)]])
async def test_a_wrong_source(source):
    pipeline = counting_pipeline()
    async with shardstore.open(pipeline.stores) as db:
        with pytest.raises(InputError, match=r"\(Clock, events\)"):
            await pipeline.run(db, source)


async def test_a_fork_with_no_known_ancestor_ends_the_run():
    pipeline = counting_pipeline()
    async with shardstore.open(pipeline.stores) as db:
        with pytest.raises(ForkError):
            await pipeline.run(db, [(Clock(1, id="a"), 1), (Clock(2, parent_id="other"), 2)])
        assert await contents(db) == {"k1": 1}


async def test_on_event_hears_everything_in_order_and_holds_the_run_back(open_db):
    copy, kinds, drawn, leads = {}, [], [], []

    def source():
        for block in chain_with_reorgs(60):
            drawn.append(block)
            yield block

    async def slow(event):
        await asyncio.sleep(0.002)  # a slow consumer
        mirror(copy, event.deltas("volumes"))
        kinds.append(type(event))
        leads.append(len(drawn) - kinds.count(Commit))

    async with open_db(every_policy.stores, undo_blocks=6) as db:
        result = await every_policy.run(db, source(), on_event=slow)
        assert copy == await contents(db, "volumes")
        assert (result.applied, result.applied - result.undid) == (60, db.head.number)
    assert Undo in kinds
    assert max(leads) <= 7


async def test_a_live_block_is_delivered_at_once_and_on_events_error_ends_the_wait(tmp_path):
    async def live():
        yield Clock(1), 1
        await asyncio.Event().wait()

    async def refuse(event):
        raise KeyError(event.clock.number)

    pipeline = counting_pipeline()
    async with shardstore.open(pipeline.stores, tmp_path) as db:
        with pytest.raises(KeyError, match="1"):
            await pipeline.run(db, live(), on_event=refuse)


async def test_a_store_module_that_returns_instead_of_writing_is_refused():
    pipeline = Pipeline()
    pipeline.store(name="s")(lambda events: {"a": 1})
    async with shardstore.open(pipeline.stores) as db:
        with pytest.raises(InputError, match="Take the parameter `out`"):
            await pipeline.run(db, [(Clock(1), [])])
        assert db.head is None
