"""A run's way to its workers. Until they might pay, most of their code is not even loaded."""

from collections.abc import AsyncGenerator, Callable
from typing import TYPE_CHECKING

from shardstore._actors.engine import Engine
from shardstore._core.schema import Schema
from shardstore._model.sources import FileSource
from shardstore._pipeline.graph import Step
from shardstore._pipeline.profile import Profile
from shardstore._pipeline.sources import Apply, Drawn, Source, blocks_of
from shardstore._pipeline.workers.horizon import Horizon
from shardstore._pipeline.workers.lookout import Lookout

if TYPE_CHECKING:
    from shardstore._pipeline.workers.sharing import Sharing


class Standby:
    """`stop` ends the run's drawing of blocks. Then `close` raises why.

    It `may_bundle` blocks if nobody wants each one's deltas.
    """

    def __init__(
        self,
        steps: list[Step],
        schemas: dict[str, Schema],
        engine: Engine,
        workers: object,
        profile: Profile,
        apply: Apply,
        stop: Callable[[], None],
        *,
        may_bundle: bool,
    ) -> None:
        self.sharing: Sharing | None = None
        self._steps, self._schemas, self._engine, self._workers = steps, schemas, engine, workers
        self._profile, self._apply, self._stop, self._may_bundle = profile, apply, stop, may_bundle
        self._lookout = Lookout(profile, Horizon(engine.queue))

    def blocks_of(self, source: Source) -> AsyncGenerator[Drawn]:
        """Parsing files is work for workers whatever the modules cost."""
        self._lookout.horizon.source = source
        return self._call_up().blocks_of(source) if isinstance(source, FileSource) else blocks_of(source)

    async def take(self, drawn: Drawn) -> None:
        if self.sharing is not None:
            await self.sharing.take(drawn)
            return
        await self._apply(drawn, None)
        if self._lookout.sees_a_chance():
            self._call_up().start_measuring()

    async def catch_up(self) -> None:
        """Waits until the blocks that are with workers have had their turn."""
        if self.sharing is not None:
            await self.sharing.catch_up()

    async def close(self) -> None:
        if self.sharing is not None:
            await self.sharing.close()

    def _call_up(self) -> "Sharing":
        from shardstore._actors.bundling import Bundler
        from shardstore._pipeline.workers.crew import Crew
        from shardstore._pipeline.workers.obstacles import Obstacles
        from shardstore._pipeline.workers.pools import pool_of
        from shardstore._pipeline.workers.sharing import Sharing
        from shardstore._pipeline.workers.workplace import Workplace

        if self.sharing is None:
            engine, obstacles, pool = self._engine, Obstacles(), pool_of(self._workers)
            crew = Crew(pool, self._steps, self._schemas, engine, obstacles)
            bundler = Bundler.of(engine) if self._may_bundle else None
            place = Workplace(engine, crew, obstacles, self._profile, self._apply, bundler)
            self.sharing = Sharing(place, self._steps, self._schemas, self._lookout, self._stop)
        return self.sharing
