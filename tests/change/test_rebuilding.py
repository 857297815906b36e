"""`Pipeline.rebuild`, over sources that fit the state and sources that do not."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

import shardstore
from shardstore import Clock, HistoryError, InputError, Pipeline, StateError, evm, sinks
from shardstore._pipeline.change import stretch
from support.anvil import Transfer, anvil
from support.blocks import commit, whole_state
from support.commands import cli, refused
from support.mock_chain import Emitted, MockChain, address, word
from support.mock_node import MockNode
from support.paths import EXAMPLES
from support.transfers import write_transfers


class Feed:
    """A pipeline's source, which is no plain data."""

    def __init__(self, blocks):
        self.blocks = blocks
        self.calls = []
        self.handled = []
        self.fails_at = None

    def __call__(self, locations, history, first_block=0):
        self.calls.append((locations, [clock.number for clock in history], first_block))
        return (
            self.blocks()
            if callable(self.blocks)
            else [one for one in self.blocks if one[0].number >= first_block]
        )


def numbered(numbers):
    return [(Clock(number), number) for number in numbers]


def branch(text):
    """In "a1 a2 b2", a block follows the last one before it with a lower number."""
    blocks = []
    for name in text.split():
        number = int(name[1:])
        parent = next((clock.id for clock, _ in reversed(blocks) if clock.number < number), None)
        blocks.append((Clock(number, None, name, parent), number * (1 if name[0] == "a" else 100)))
    return blocks


def made(feed, factor, *, kept=True, extra=False):
    pipeline = Pipeline(source=feed, on_change="stop")

    @pipeline.store("add")
    def sums(clock, events, out):
        feed.handled.append(clock.number)
        if clock.number == feed.fails_at:
            raise ZeroDivisionError
        out.add(0, "k", factor * events)

    if kept:
        pipeline.store("add", name="blocks")(lambda out: out.add(0, "k", 1))
    if extra:
        pipeline.store("max", name="extra")(lambda events, out: out.max(0, "k", events))
    return pipeline


async def index(pipeline, path, source=None, **options):
    async with shardstore.open(pipeline.stores, path, **options) as db:
        await pipeline.run(db, pipeline.source.blocks if source is None else source)


async def found(pipeline, path):
    async with shardstore.open(pipeline.stores, path) as db:
        return db.head and db.head.number, {
            name: own.get("k") for name, own in (await whole_state(db)).items()
        }


@pytest.fixture
async def state(tmp_path):
    await index(made(Feed(numbered(range(3, 8))), 1), tmp_path / "state")
    return tmp_path / "state"


OLD, NEW = (7, {"sums": 25, "blocks": 5}), (7, {"sums": 50, "blocks": 5})


async def test_only_what_changed_is_built_and_only_up_to_the_head(state):
    pipeline = made(feed := Feed(numbered(range(3, 20))), 2)
    assert await pipeline.rebuild(state, "here") == ["sums"]
    assert (feed.calls, feed.handled) == ([(["here"], [], 0)], [3, 4, 5, 6, 7])
    assert await found(pipeline, state) == NEW
    assert await pipeline.rebuild(state) == []
    assert len(feed.calls) == 1
    await index(pipeline, state)
    assert await found(pipeline, state) == (19, {"sums": 374, "blocks": 17})


async def test_stores_are_added_and_dropped_and_old_positions_end(state):
    async with shardstore.open(made(Feed([]), 1).stores, state) as db, db.view(5) as view:
        position = view.position
    pipeline = made(feed := Feed(numbered(range(3, 8))), 1, extra=True)
    with pytest.raises(StateError, match="--rebuild"):
        await found(pipeline, state)
    assert await pipeline.rebuild(state) == ["extra"]
    assert feed.handled == []
    assert await made(unused := Feed([]), 1, kept=False, extra=True).rebuild(state) == unused.calls == []
    async with shardstore.open([pipeline["sums"], pipeline["extra"]], state) as db:
        with pytest.raises(HistoryError):
            await anext(db.subscribe(after=position))
        await db.undo(4)
        assert await whole_state(db) == {"sums": {"k": 7}, "extra": {"k": 4}}


@pytest.mark.parametrize("undo_blocks", [0, 2, 128])
async def test_a_sink_refills_only_the_tables_of_rebuilt_stores(tmp_path, caplog, undo_blocks):
    async def tables_after(pipeline):
        async with (
            shardstore.open(pipeline.stores, tmp_path / "state", undo_blocks=undo_blocks) as db,
            sinks.open(f"sqlite:///{tmp_path}/sink.db", db) as sink,
        ):
            await pipeline.run(db, pipeline.source.blocks, on_event=sink.apply)
        with closing(sqlite3.connect(tmp_path / "sink.db")) as connection, connection:
            found = [
                dict(connection.execute(f"SELECT key, value FROM {name}")) for name in ("sums", "blocks")
            ]
            for name in ("sums", "blocks") if len(found[1]) == 1 else ():  # a refill takes this away
                connection.execute(f"UPDATE {name} SET key = 'marked' WHERE key = 'k'")
        return found

    await tables_after(made(Feed(numbered(range(3, 8))), 1))
    await (pipeline := made(Feed(numbered(range(3, 9))), 2)).rebuild(tmp_path / "state")
    assert await tables_after(pipeline) == [{"k": "66"}, {"marked": "5", "k": "6"}]
    assert not caplog.text


async def test_a_stale_store_is_built_although_its_code_is_as_it_was(state):
    feed = Feed(numbered(range(3, 9)))
    (warning := made(feed, 5)).on_change = "warn"
    await index(warning, state)
    assert await made(feed, 1).rebuild(state) == ["sums"]
    await index(made(feed, 1), state)
    assert await found(warning, state) == (8, {"sums": 33, "blocks": 6})


async def test_a_folder_without_fingerprints_keeps_the_stores_that_are_declared_alike(tmp_path):
    pipeline = made(Feed(numbered([1])), 1, extra=True)
    async with shardstore.open(made(Feed([]), 1).stores, tmp_path) as db:
        await commit(db, 1, (0, "add", "k", 99))
    assert await pipeline.rebuild(tmp_path) == ["extra"]
    assert await found(pipeline, tmp_path) == (1, {"sums": 99, "blocks": None, "extra": 1})


async def test_a_folder_without_blocks_or_without_state_needs_no_source(tmp_path):
    pipeline = made(feed := Feed(numbered([1])), 1, extra=True)
    assert await pipeline.rebuild(tmp_path / "none") == []
    assert not (tmp_path / "none").exists()
    await index(made(Feed([]), 1), tmp_path)
    assert await pipeline.rebuild(tmp_path) == ["extra"]
    assert (await found(pipeline, tmp_path))[0] is None and not feed.calls


async def test_a_failed_rebuild_leaves_the_old_state_and_goes_on_where_it_stopped(state):
    pipeline = made(feed := Feed(numbered(range(3, 8))), 2)
    feed.fails_at = 6
    with pytest.raises(ZeroDivisionError):
        await pipeline.rebuild(state)
    assert await found(pipeline, state) == OLD
    feed.fails_at, feed.handled = None, []
    await pipeline.rebuild(state)
    assert (feed.calls[-1][1], feed.handled) == ([3, 4, 5], [6, 7])
    assert await found(pipeline, state) == NEW


@pytest.mark.parametrize("meanwhile", ["another edit", "damage", "an undo", "more blocks"])
async def test_a_half_built_state_is_used_only_if_it_still_fits(state, meanwhile):
    feed = Feed(numbered(range(3, 10)))
    feed.fails_at = 7
    with pytest.raises(ZeroDivisionError):
        await made(feed, 3 if meanwhile == "another edit" else 2).rebuild(state)
    feed.fails_at, expected = None, NEW
    if meanwhile == "damage":
        (state / "rebuild/state/state.sqlite").write_bytes(b"x" * 5000)
    elif meanwhile == "an undo":
        async with shardstore.open(made(feed, 1).stores, state) as db:
            await db.undo(4)
        expected = 4, {"sums": 14, "blocks": 2}
    elif meanwhile == "more blocks":
        await index(made(feed, 1), state)
        expected = 9, {"sums": 84, "blocks": 7}
    await made(feed, 2).rebuild(state)
    assert await found(made(feed, 2), state) == expected


@pytest.mark.parametrize(
    ("numbers", "message"),
    [
        (range(3, 7), "ends at block 6, before the state's head, 7"),
        ([], "has no blocks"),
        (range(4, 9), "starts at block 4, but the stores that are kept start at block 3"),
    ],
)
async def test_a_source_that_lacks_blocks_is_refused(state, numbers, message):
    with pytest.raises(StateError, match=message):
        await made(Feed(numbered(numbers)), 2).rebuild(state)
    pipeline = made(Feed(numbered(range(3, 8))), 2)
    assert await found(pipeline, state) == OLD
    await pipeline.rebuild(state)
    assert await found(pipeline, state) == NEW


@pytest.mark.parametrize(
    ("numbers", "kept", "total", "warning"),
    [
        (range(5, 8), False, 36, "starts later than the state did"),
        (range(1, 8), False, 56, ""),
        (range(1, 8), True, 50, "its earlier blocks are left out"),
        ([3, 4, 5, 9], True, 24, "lacks the state's last blocks"),
    ],
)
async def test_a_source_with_other_bounds_is_used_with_a_warning(
    state, caplog, numbers, kept, total, warning
):
    await (pipeline := made(Feed(numbered(numbers)), 2, kept=kept)).rebuild(state)
    head, values = await found(pipeline, state)
    assert (head, values["sums"]) == (7, total)
    assert warning in caplog.text if warning else not caplog.text


async def test_another_first_block_rebuilds_all_and_is_remembered(state):
    feed = Feed(numbered(range(1, 8)))
    await made(feed, 1).rebuild(state, first_block=3)
    assert await made(feed, 1).rebuild(state, first_block=5) == ["sums", "blocks"]
    assert await made(feed, 2).rebuild(state) == ["sums"]
    assert await found(made(feed, 2), state) == (7, {"sums": 36, "blocks": 3})
    with pytest.raises(StateError, match="starts at block 8, after the state's head"):
        await made(feed, 2).rebuild(state, first_block=8)


@pytest.mark.parametrize(
    ("before", "after", "head", "total"),
    [
        ("a1 a2 a3", "a1 b2 b3 b4", 1, 1),
        ("a1 a2 a3", "a1 b2", 1, 1),
        ("a1 a2 a3", "a1 a2 b4", 2, 3),
        ("a1 a2 b2", "a1 a2 b2 b3", 2, 201),
        ("a1 a2 a3 a4 b2 b3", "a1 a2 a3 a4 b2 b3", 3, 501),
    ],
)
async def test_orphans_are_undone_and_replayed_reorgs_followed(tmp_path, before, after, head, total):
    await index(made(Feed(branch(before)), 1), tmp_path)
    await (pipeline := made(Feed(branch(after)), 2)).rebuild(tmp_path)
    assert await found(pipeline, tmp_path) == (head, {"sums": 2 * total, "blocks": head})


async def test_a_state_from_blocks_without_ids_is_rebuilt_from_blocks_with_them(state):
    await (pipeline := made(Feed(branch("a3 a4 a5 a6 a7")), 2)).rebuild(state)
    assert await found(pipeline, state) == NEW


async def test_a_live_source_on_another_branch_is_not_waited_for(tmp_path, monkeypatch):
    async def live():
        for block in branch("a1 b2"):
            yield block
        await asyncio.Event().wait()

    monkeypatch.setattr(stretch, "_PATIENCE_SECONDS", 0.01)
    await index(made(Feed(branch("a1 a2")), 1), tmp_path)
    await (pipeline := made(Feed(live), 2)).rebuild(tmp_path)
    assert await found(pipeline, tmp_path) == (1, {"sums": 2, "blocks": 1})


async def test_a_source_of_another_chain_undoes_nothing(tmp_path):
    await index(made(Feed(branch("a1 a2")), 1), tmp_path)
    with pytest.raises(StateError, match="another chain"):
        await made(Feed(branch("b1 b2 b3")), 2).rebuild(tmp_path)
    assert await found(made(Feed([]), 1), tmp_path) == (2, {"sums": 3, "blocks": 2})


async def test_nobody_else_writes_meanwhile_and_the_old_state_can_be_read(state):
    reached = asyncio.Event()

    async def stuck():
        yield Clock(3), 3
        reached.set()
        await asyncio.Event().wait()

    task = asyncio.create_task(made(Feed(stuck), 2).rebuild(state))
    await reached.wait()
    with pytest.raises(StateError, match="is being written"):
        await made(Feed([]), 3).rebuild(state)
    with shardstore.read(state) as old:
        assert old["sums"].get("k") == 25
    task.cancel()
    await asyncio.wait([task])
    assert await found(made(Feed([]), 1), state) == OLD


async def test_wrong_arguments_and_a_users_own_folder_are_refused(state):
    pipeline = made(Feed(numbered(range(3, 8))), 2)
    with pytest.raises(InputError, match="does not take cache"):
        await pipeline.rebuild(state, cache="c")
    with pytest.raises(InputError, match="rebuild needs a folder"):
        await pipeline.rebuild(None)
    with pytest.raises(InputError, match="would drop them all"):
        await Pipeline(source=Feed([])).rebuild(state)
    (sourceless := made(Feed([]), 2)).source = None
    with pytest.raises(InputError, match="rebuilding sums needs the state's blocks"):
        await sourceless.rebuild(state)
    (state / "rebuild").mkdir()
    (state / "rebuild/notes.txt").write_text("mine")
    with pytest.raises(StateError, match="is in the way"):
        await pipeline.rebuild(state)
    assert (state / "rebuild/notes.txt").read_text() == "mine"


def calling(version):
    pipeline = Pipeline(source=evm.Source([evm.Filter()], first_block="latest"))

    @pipeline.map
    async def answers(events, chain):
        return [await chain.call(log.address, "f() returns (uint256)") for log in events]

    pipeline.store("add", name="sums", version=version)(
        lambda answers, out: out.add(0, "k", len(answers) * version)
    )
    pipeline.store("add", name="logs")(lambda events, out: out.add(0, "k", len(events)))
    return pipeline


async def test_a_reorg_during_the_rebuild_from_a_node_is_undone_too(tmp_path):
    log = [Emitted(address(1), (word(1),))]
    async with MockNode(chain := MockChain().mine(log, log)) as node:
        await index(
            calling(1), tmp_path, evm.follow(node.url, first_block=2, last_block=chain.mine(log, log).head)
        )
        answer = node.eth_call

        def after_a_reorg(*arguments):
            node.eth_call = answer
            chain.reorg(1, log * 2, log)
            return answer(*arguments)

        node.eth_call = after_a_reorg
        assert await calling(10).rebuild(tmp_path, node.url, confirmations=50, poll_seconds=0.01) == ["sums"]
        assert await found(calling(10), tmp_path) == (3, {"sums": 20, "logs": 2})
        with pytest.raises(StateError, match="ends at block 2, before the state's head, 3"):
            await calling(11).rebuild(tmp_path, node.url, last_block=2)


INDEXER = """
import shardstore
pipeline = shardstore.Pipeline(on_change="stop")
@pipeline.store("add")
def logs(events, out): out.add(0, "k", {} * len(events))
@pipeline.store("add")
def blocks(out): out.add(0, "k", 1)
"""


def test_run_rebuilds_with_workers_and_then_goes_on(tmp_path):
    def run(factor, blocks, *flags):
        write_transfers(tmp_path / "logs.jsonl", blocks=blocks)
        (tmp_path / "indexer.py").write_text(INDEXER.format(factor))
        return cli(
            "run", "indexer.py", "logs.jsonl", "--state", "state", "--deltas", "deltas", *flags, cwd=tmp_path
        )

    run(1, 5, "--rebuild")
    done = run(3, 8, "--rebuild", "--workers", 1)
    assert "3 blocks applied, 5 skipped" in done.stdout
    assert done.stderr.count("the earlier deltas may lack the history of rebuilt stores") == 1
    with shardstore.read(tmp_path / "state") as state:
        assert (state["logs"].get("k"), state["blocks"].get("k")) == (96, 8)
    assert "Add --state" in refused("run", "indexer.py", "logs.jsonl", "--rebuild", cwd=tmp_path)


def test_a_contract_that_is_added_by_a_flag_gets_its_past_through_a_reorg(tmp_path):
    one, two, alice, bob = "0x" + "11" * 20, "0x" + "22" * 20, address(0xA), address(0xB)
    with anvil() as chain:
        run = ["run", EXAMPLES / "erc20_balances.py", chain.url, "--state", tmp_path, "--address", one]
        head = chain.mine(
            [Transfer(one, alice, bob, 1), Transfer(two, alice, bob, 10)], [Transfer(one, alice, bob, 2)]
        )
        cli(*run, "--last-block", head)
        head = chain.reorg(1, [Transfer(one, alice, bob, 4)], [Transfer(two, bob, alice, 3)])
        cli(*run, "--address", two, "--last-block", head, "--rebuild")
    with shardstore.read(tmp_path) as state:
        assert state["balances"].get_many([f"{one}:{bob}", f"{two}:{bob}"]) == [5, 7]
