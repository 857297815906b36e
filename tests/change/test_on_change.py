"""What a run does on a state that another version of its pipeline made."""

import json

import pytest
from projects import write

import shardstore
from shardstore import Clock, Pipeline, StateError, evm
from shardstore._pipeline.source_plan import SourcePlan
from support.blocks import commit, whole_state
from support.commands import cli, refused
from support.mock_chain import address
from support.nodes import node_here
from support.transfers import write_transfers

URL = "http://127.0.0.1:1"  # never asked


def versioned(factor, **options):
    pipeline = Pipeline(**options)
    pipeline.map(name="amount")(lambda events: events * factor)
    pipeline.store("add", name="sums")(lambda amount, out: out.add(0, "k", amount))
    pipeline.store("add", name="moves")(lambda sums, out: out.add(0, "k", len(sums.deltas)))
    pipeline.store("add", name="blocks")(lambda out: out.add(0, "k", 1))
    return pipeline


async def stale_in(db):
    return [name for name, store in (await db.stats())["stores"].items() if store["stale"]]


async def stale_after(pipeline, path, *numbers):
    async with shardstore.open(pipeline.stores, path) as db:
        await pipeline.run(db, [(Clock(number), 1) for number in numbers])
        return await stale_in(db)


async def test_a_run_warns_of_a_change_and_its_stores_stay_stale(tmp_path, caplog):
    assert await stale_after(versioned(1), tmp_path, 1) == await stale_after(versioned(1), tmp_path, 2) == []
    assert not caplog.text
    assert await stale_after(versioned(10), tmp_path, 3) == ["sums", "moves"]
    for part in ("module 'amount' changed", "['sums', 'moves']", "--rebuild", "--accept-changes"):
        assert part in caplog.text
    assert "module 'sums'" not in caplog.text
    caplog.clear()
    assert await stale_after(versioned(1), tmp_path, 4) == ["sums", "moves"]
    assert "an earlier run went on after a change" in caplog.text
    async with shardstore.open(versioned(1).stores, tmp_path) as db:
        assert await whole_state(db) == {"sums": {"k": 13}, "moves": {"k": 4}, "blocks": {"k": 4}}


async def test_stop_raises_before_any_block_and_leaves_no_mark(tmp_path):
    await stale_after(versioned(1), tmp_path, 1)
    with pytest.raises(StateError, match=r"'sums', 'moves' was made.*module 'amount' changed.*--rebuild"):
        await stale_after(versioned(10, on_change="stop"), tmp_path, 2)
    async with shardstore.open(versioned(1).stores, tmp_path) as db:
        assert db.head.number == 1
    assert await stale_after(versioned(1, on_change="stop"), tmp_path, 2) == []


async def test_a_folder_without_fingerprints_or_blocks_takes_todays(tmp_path):
    await stale_after(versioned(1), tmp_path)
    async with shardstore.open(versioned(1).stores, tmp_path / "by hand") as db:
        await commit(db, 1)
    for path in (tmp_path, tmp_path / "by hand"):
        assert await stale_after(versioned(2), path, 2) == []
        assert await stale_after(versioned(3), path, 3) == ["sums", "moves"]


async def test_data_counts_as_at_the_pipelines_first_run(tmp_path):
    def caching():
        pipeline, seen = Pipeline(on_change="stop"), []
        pipeline.store(name="s")(lambda clock, out: seen.append(clock.number))
        return pipeline

    pipeline = caching()
    assert await stale_after(pipeline, None, 1) == await stale_after(pipeline, tmp_path, 1) == []
    assert await stale_after(pipeline, tmp_path, 2) == await stale_after(caching(), tmp_path, 3) == []


async def test_nothing_is_recorded_over_a_connection():
    async with node_here(versioned(1).stores) as place:
        for number in (1, 2):
            async with shardstore.connect(place) as db:
                await versioned(number, on_change="stop").run(db, [(Clock(number), 1)])
                assert (db.head.number, await stale_in(db)) == (number, [])


def declared(*contracts, **options):
    return evm.Source([evm.Filter(address(number)) for number in contracts], **options)


def own_source(locations, history, address=None, first_block=0, cache=None):
    return []


A, B = address(10), address(11)


@pytest.mark.parametrize(
    ("before", "after", "changes"),
    [
        ((None, URL, {"address": A}), (None, URL, {"address": [A, B]}), True),
        ((None, URL, {"address": A}), (None, URL, {}), True),
        ((None, URL, {}), (None, URL, {"topics": [[A]]}), True),
        ((None, URL, {"address": [A, B]}), (None, URL, {"address": [B.replace("b", "B"), A]}), False),
        ((None, URL, {"first_block": 5}), (None, URL, {"first_block": 3}), True),
        ((None, URL, {}), (None, URL, {"first_block": 3}), True),
        ((None, URL, {"first_block": 5}), (None, URL, {"last_block": 9, "confirmations": 2}), False),
        ((None, URL, {"first_block": "latest"}), (None, URL, {"first_block": "latest"}), False),
        ((None, __file__, {}), (None, URL, {"address": A, "first_block": 6}), False),
        ((declared(1), URL, {}), (declared(1, 2), URL, {}), True),
        ((declared(1, 2), __file__, {}), (declared(2, 1, transactions=True), URL, {}), False),
        ((declared(1, first_block=5), URL, {}), (declared(1, first_block=4), URL, {}), True),
        ((declared(1), URL, {"first_block": 5}), (declared(1), URL, {}), False),
        (
            (None, URL, {"address": address(1), "first_block": 5}),
            (declared(1, first_block=5), URL, {}),
            False,
        ),
        ((own_source, "a", {"address": "x"}), (own_source, "a", {"address": "y"}), True),
        ((own_source, "a", {}), (own_source, "b", {"cache": "c"}), False),
    ],
)
async def test_the_filters_and_the_first_block_count(before, after, changes):
    async with shardstore.open(versioned(1).stores) as db:
        for number, (source, location, options) in enumerate([before, after], 5):
            await SourcePlan(versioned(1, source=source), [location], [], options).settle_changes(db, False)
            await commit(db, number)
        assert await stale_in(db) == (["sums", "moves", "blocks"] if changes else [])


def test_the_commands_show_stale_stores_until_the_change_is_accepted(tmp_path):
    def run(step, *flags, on_change="warn", command=cli):
        text = f"import shardstore\npipeline = shardstore.Pipeline(on_change={on_change!r})\n"
        text += f"@pipeline.store()\ndef logs(events, out): out.add(0, 'n', {step} * len(events))\n"
        return command(
            "run", write(tmp_path, indexer=text), tmp_path / "logs.jsonl", "--state", state, *flags
        )

    state = tmp_path / "state"
    write_transfers(tmp_path / "logs.jsonl", blocks=3)
    run(1)
    assert "module 'logs' changed" in run(2, on_change="stop", command=refused)
    assert json.loads(run(2).stderr)["stores"] == ["logs"]
    assert "\nstale: logs." in cli("verify", state).stdout
    assert "\nstale: logs." in cli("stats", state).stdout
    assert not run(2, "--accept-changes", on_change="stop").stderr
    assert "stale" not in cli("verify", state).stdout
