"""A rebuild of a store whose closed windows are only in a sink."""

import asyncio
import json
import signal
from functools import partial

import pytest

import shardstore
from shardstore import StateError, sinks
from shardstore._node.config import Config
from shardstore._node.node import Node
from shardstore._node.outputs import SinkPlan, archiving
from shardstore._pipeline.change.rebuilding import Rebuild
from shardstore._pipeline.loading import load_pipeline
from shardstore._pipeline.source_plan import SourcePlan
from support.commands import COMMAND, cli, refused, start
from support.waiting import until

INDEXER = """
import pathlib
from shardstore import Clock, Pipeline, Window

def source(locations, history):
    for number in range({first}, {last} + 1):
        if number == 30 and pathlib.Path(__file__).with_name("broken").exists():
            raise ValueError
        yield Clock(number, number * 5), number

HOUR = Window("h", 10)
pipeline = Pipeline(source=source)

@pipeline.store("add", "{kind}", windows=[HOUR], keep_closed={keeps})
def sums(clock, events, out):
    out.add(0, HOUR.key(clock, "k"), {factor} * events)
    if clock.number == {late}:
        out.add(0, "h:1:k", 1)
"""


def windows(factor, periods=range(20)):
    """The closed rows of a fresh run."""
    return {(f"h:{at}:k", 2 * at + 2): factor * (4 * at + 1) for at in periods}


class Project:
    def __init__(self, folder, target):
        self.folder, self.target, self.state = folder, target, folder / "state"
        self.edits = 0

    def edit(self, factor, kind="int64", keeps=False, first=1, last=40, late=None):
        self.edits += 1
        self.file = self.folder / f"{self.folder.name}_{self.edits}.py"
        self.file.write_text(
            INDEXER.format(factor=factor, kind=kind, keeps=keeps, first=first, last=last, late=late)
        )
        self.pipeline = load_pipeline(str(self.file))

    def flags(self, command="run"):
        return [command, self.file, "--state", self.state, "--sink", self.target.url, "--keep-closed"]

    async def run(self, keep_closed=True):
        async with (
            shardstore.open(self.pipeline.stores, self.state, undo_blocks=4) as db,
            sinks.open(self.target.url, db, keep_closed=keep_closed) as sink,
        ):
            await self.pipeline.run(db, self.pipeline.source([], []), on_event=sink.apply)
            await self.target.assert_mirrors(db)

    async def run_without_the_sink(self):
        async with shardstore.open(self.pipeline.stores, self.state, undo_blocks=4) as db:
            await self.pipeline.run(db, self.pipeline.source([], []))

    async def rebuild(self):
        """As `run --rebuild` does it, but in this process."""
        plan = SourcePlan(self.pipeline, (), (), {})
        sink = SinkPlan(self.target.url, True, (), "")
        await Rebuild(plan, self.state, 0, archiving=partial(archiving, [sink])).carry_out()
        await self.run()

    async def closed(self):
        return await self.target.closed(self.pipeline.stores[0])


async def indexed(folder, target):
    project = Project(folder, target)
    project.edit(1)
    await project.run()
    assert await project.closed() == windows(1)
    return project


@pytest.fixture
async def project(tmp_path, sqlite_target):
    return await indexed(tmp_path, sqlite_target)


async def test_run_renews_them_in_one_step_through_a_failure(tmp_path, target):
    project = await indexed(tmp_path, target)
    project.edit(2, "bigint", late=20)
    (tmp_path / "broken").touch()
    cli(*project.flags(), "--rebuild", status=1)
    assert await project.closed() == windows(1)
    (tmp_path / "broken").unlink()
    assert "warning" not in cli(*project.flags(), "--rebuild").stderr
    assert await project.closed() == windows(2) | {("h:1:k", 21): 1}
    await project.run()
    catalog = "sqlite_master" if target.url.startswith("sqlite") else "pg_class"
    column = "name" if target.url.startswith("sqlite") else "relname"
    assert not await target.query(f"SELECT 1 FROM {catalog} WHERE {column} LIKE 'rebuilding%'")


@pytest.mark.parametrize("undo_blocks", [0, 1])
async def test_workers_and_a_short_history_miss_none(project, undo_blocks):
    cli(*project.flags(), "--undo-blocks", undo_blocks)
    project.edit(2)
    cli(*project.flags(), "--rebuild", "--workers", 1)
    assert await project.closed() == windows(2)


async def test_a_rebuild_that_began_without_the_sink_starts_over(project):
    project.edit(2)
    (project.folder / "broken").touch()
    with pytest.raises(ValueError):
        await project.pipeline.rebuild(project.state)
    (project.folder / "broken").unlink()
    cli(*project.flags(), "--rebuild")
    assert await project.closed() == windows(2)


async def test_without_the_flag_nothing_changes(project):
    project.edit(2)
    assert "Pass keep_closed=True (--keep-closed)" in refused(*project.flags()[:-1], "--rebuild")
    with shardstore.read(project.state) as state:
        assert state["sums"].get("h:20:k") == 40
    await project.pipeline.rebuild(project.state)
    with pytest.raises(StateError, match="would leave a hole"):
        await project.run(keep_closed=False)
    assert await project.closed() == windows(1)


async def test_serve_renews_them(project):
    project.edit(2)
    (project.folder / "node.toml").write_text(
        f'listen = "tcp://127.0.0.1:0"\npath = "state"\nplacement = "tasks"\npipeline = "{project.file}"\n'
        f'sinks = [{{url = "{project.target.url}", keep_closed = true}}]'
    )
    stopping = asyncio.Event()
    serving = asyncio.create_task(Node(Config(project.folder / "node.toml"), rebuilds=True).serve(stopping))
    try:
        assert await until(lambda: changed(project)) == windows(2)
    finally:
        stopping.set()
        await serving


async def changed(project):
    return (closed := await project.closed()) != windows(1) and closed


async def test_dev_renews_them(project):
    project.edit(2)
    with start(*COMMAND, *project.flags("dev"), "--http", "127.0.0.1:0") as process:
        try:
            assert await until(lambda: changed(project)) == windows(2)
        finally:
            process.send_signal(signal.SIGINT)


@pytest.mark.parametrize("keeps_later", [False, True])
async def test_a_sink_that_missed_the_rebuild_keeps_its_own_and_says_so(project, caplog, keeps_later):
    project.edit(2)
    await project.pipeline.rebuild(project.state)
    project.edit(2, keeps=keeps_later)
    await project.run()
    assert await project.closed() == windows(1) and "outdated_closed_windows" in caplog.text

    caplog.clear()
    project.edit(3, keeps=True)
    await project.pipeline.rebuild(project.state)
    await project.run()
    assert await project.closed() == windows(3) and "outdated_closed_windows" not in caplog.text


async def test_one_that_cannot_keep_them_refuses(project):
    project.edit(2, "bigint")
    await project.pipeline.rebuild(project.state)
    with pytest.raises(StateError, match="Rename or drop the table"):
        await project.run()
    assert await project.closed() == windows(1)


@pytest.mark.parametrize("keeps", [False, True])
async def test_windows_that_closed_before_the_new_first_block_stay(project, keeps):
    project.edit(2, keeps=keeps, first=10)
    assert "outdated_closed_windows" in cli(*project.flags(), "--rebuild").stderr
    assert await project.closed() == windows(1, range(5)) | windows(2, range(5, 20))


@pytest.mark.parametrize("sees_it", [False, True])
async def test_a_write_into_a_closed_period_at_the_head_is_kept_once(project, sees_it):
    project.edit(2, late=40)
    await project.rebuild()
    project.edit(3, late=40)
    await (project.rebuild() if sees_it else project.pipeline.rebuild(project.state))
    project.edit(3, late=40, last=41)
    await project.run()
    assert await project.closed() == windows(3 if sees_it else 2) | {("h:1:k", 41): 1}


async def test_a_sink_that_missed_the_rebuild_and_later_blocks_says_both(project, caplog):
    project.edit(2, last=50)
    await project.pipeline.rebuild(project.state)
    await project.run_without_the_sink()
    await project.run()
    assert "outdated_closed_windows" in caplog.text and "may_miss_closed_windows" in caplog.text


@pytest.mark.parametrize("keeps", [False, True])
async def test_windows_that_a_new_state_has_yet_to_reach_stay(tmp_path, target, caplog, keeps):
    project = await indexed(tmp_path, target)
    project.state = tmp_path / "another"
    project.edit(1, last=20)
    await (project.run_without_the_sink() if keeps else project.run())
    project.edit(2, keeps=keeps, last=20)
    await project.rebuild()
    assert "outdated_closed_windows" in caplog.text
    assert await project.closed() == windows(2, range(10)) | windows(1, range(11, 20))
    project.edit(2, keeps=keeps)
    await project.run()
    assert await project.closed() == windows(2)


@pytest.mark.parametrize("last", [40, 42])
async def test_deltas_that_missed_the_rebuild_are_warned_of_once_and_go_on(project, last):
    deltas = project.folder / "deltas"

    def run():
        return cli(*project.flags()[:4], "--deltas", deltas).stderr

    project.state = project.folder / "another"
    project.edit(1)
    run()
    before = deltas.read_text()
    project.edit(1, late=20, last=last)
    await project.pipeline.rebuild(project.state)
    await project.run_without_the_sink()
    project.edit(1, late=20, last=43)
    warnings = run()
    assert "rebuilt" in warnings and "may be missing" not in warnings
    assert "warning" not in run()
    added = deltas.read_text().removeprefix(before).splitlines()
    assert [json.loads(line)["block"] for line in added] == [41, 42, 42, 43]


async def test_a_window_that_an_orphan_closed_is_open_again(project, caplog):
    async with shardstore.open(project.pipeline.stores, project.state) as db:
        await db.undo(to=39)
    project.edit(2, "bigint", last=39)
    await project.rebuild()
    assert await project.closed() == windows(2, range(19)) and "WARNING" not in caplog.text
