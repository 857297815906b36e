"""What accompanies a run of the command line. The plain attendant only shows its progress."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from shardstore._api.database import Database, engine_of
from shardstore._cli.progress import showing_progress
from shardstore._node.health.progress import Progress
from shardstore._node.outputs import SinkPlan
from shardstore._pipeline.change.rebuilding import Rebuild
from shardstore._pipeline.pipeline import Pipeline
from shardstore._pipeline.runner import Run
from shardstore._pipeline.sources import Source
from shardstore._system.source_report import SourceReport


class Attendant:
    def __init__(self) -> None:
        self._report = SourceReport()
        self._last_block: int | None = None

    def expect(
        self, pipeline: Pipeline, sinks: list[SinkPlan], last_block: int | None, has_workers: bool
    ) -> list[SinkPlan]:
        """Returns the sinks to open."""
        self._last_block = last_block
        return sinks

    @asynccontextmanager
    async def on_duty(self) -> AsyncIterator[None]:
        """Surrounds all that follows."""
        with self._report.collecting():
            yield

    @asynccontextmanager
    async def rebuilding(self, rebuild: Rebuild, folder: Path) -> AsyncIterator[None]:
        yield

    def opened(self, db: Database) -> None:
        pass

    @asynccontextmanager
    async def attending(self, db: Database, run: Run, source: Source) -> AsyncIterator[Source]:
        """Surrounds a run, and gives the source to draw from."""
        self._report.reach = None
        async with showing_progress(db, run, Progress(engine_of(db), self._report, source, self._last_block)):
            yield source

    def finished(self) -> None:
        """The source has ended by itself."""
