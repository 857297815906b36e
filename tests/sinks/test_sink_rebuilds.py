"""A rebuild of a store whose closed windows are only in a sink."""

import asyncio
import signal

import pytest

import shardstore
from shardstore import StateError, sinks
from shardstore._node.config import Config
from shardstore._node.node import Node
from shardstore._pipeline.loading import load_pipeline
from support.commands import COMMAND, cli, refused, start
from support.waiting import until

INDEXER = """
import pathlib
from shardstore import Clock, Pipeline, Window

def source(locations, history):
    for number in range({first}, 41):
        if number == 30 and pathlib.Path(__file__).with_name("broken").exists():
            raise ValueError
        yield Clock(number, number * 5), number

HOUR = Window("h", 10)
pipeline = Pipeline(source=source)

@pipeline.store("add", "{kind}", windows=[HOUR], keep_closed={keeps})
def sums(clock, events, out):
    out.add(0, HOUR.key(clock, "k"), {factor} * events)
    if {late} and clock.number == 20:
        out.add(0, "h:1:k", 1)
"""


def windows(factor, periods=range(20)):
    """The closed rows of a fresh run."""
    return {(f"h:{at}:k", 2 * at + 2): factor * (4 * at + 1) for at in periods}


class Project:
    def __init__(self, folder, target):
        self.folder, self.target, self.state = folder, target, folder / "state"
        self.edits = 0

    def edit(self, factor, kind="int64", keeps=False, first=1, late=False):
        self.edits += 1
        self.file = self.folder / f"{self.folder.name}_{self.edits}.py"
        self.file.write_text(INDEXER.format(factor=factor, kind=kind, keeps=keeps, first=first, late=late))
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
    project.edit(2, "bigint", late=True)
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
