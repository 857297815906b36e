"""The attendant of `run --http` and `dev`, which serves a node's HTTP app as well."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from typing import cast

from shardstore._actors.coordinator import Coordinator
from shardstore._actors.startup import Running
from shardstore._api.database import Database, engine_of
from shardstore._cli.attendant import Attendant
from shardstore._cli.http_flags import HttpFlags
from shardstore._node.address import Address
from shardstore._node.health.monitor import Monitor
from shardstore._node.health.source import STALL_SECONDS
from shardstore._node.http_beside import HttpBeside, url_of
from shardstore._node.old_state import OldState
from shardstore._node.outputs import SinkPlan
from shardstore._pipeline.change.rebuilding import Rebuild, holds_state
from shardstore._pipeline.pipeline import Pipeline
from shardstore._pipeline.runner import Run
from shardstore._pipeline.sources import Source
from shardstore._system.log import logger
from shardstore.errors import ShardstoreError


def announce(address: Address) -> None:
    logger(__name__).info("serving", http=url_of(address))


class HttpAttendant(Attendant):
    def __init__(self, listener: socket.socket, flags: HttpFlags) -> None:
        super().__init__()
        self._monitor = Monitor(flags.stall_seconds or STALL_SECONDS)
        self._report = self._monitor.report
        self._http = HttpBeside(listener, self._monitor, flags.cors_origins)
        self._has_workers = False
        self._old_state: OldState | None = None
        self._held = ExitStack()

    def expect(
        self, pipeline: Pipeline, sinks: list[SinkPlan], last_block: int | None, has_workers: bool
    ) -> list[SinkPlan]:
        monitor, self._has_workers = self._monitor, has_workers
        monitor.steps, monitor.last_block = pipeline._steps(), last_block
        return super().expect(pipeline, [sink.watched_by(monitor) for sink in sinks], last_block, has_workers)

    @asynccontextmanager
    async def on_duty(self) -> AsyncIterator[None]:
        async with super().on_duty(), self._http.serving():
            with self._held:
                yield

    @asynccontextmanager
    async def rebuilding(self, rebuild: Rebuild, folder: Path) -> AsyncIterator[None]:
        """The old state is served until the new one has opened."""
        if holds_state(folder):
            old = self._old_state = self._held.enter_context(closing(OldState(folder)))
            if any(rebuild.work_for(old.engine)):
                with self._monitor.rebuilding():
                    self._http.show(await old.served())
                    yield
                return
        yield

    def opened(self, db: Database) -> None:
        engine = engine_of(db)
        self._http.show(Running(engine, cast(Coordinator, engine.backend)))
        if self._old_state is not None:
            self._old_state.close_soon()

    @asynccontextmanager
    async def attending(self, db: Database, run: Run, source: Source) -> AsyncIterator[Source]:
        async with (
            super().attending(db, run, source),
            self._monitor.attending(db, run, source, has_workers=self._has_workers) as attended,
        ):
            yield attended

    def finished(self) -> None:
        self._monitor.is_finished = True

    async def linger(self, folder: Path, error: Exception | None, stopping: asyncio.Event) -> None:
        """Once the run is over, serves what it left in the folder. That takes no lock."""
        if error is not None:
            self._monitor.crashed(error)
        async with self.on_duty():
            if holds_state(folder):
                with suppress(ShardstoreError):  # the run has met the same damage, and said so
                    self._http.show(await self._held.enter_context(closing(OldState(folder))).served())
            await stopping.wait()
