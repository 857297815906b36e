"""The run of a pipeline whose handlers take `chain`. A plain run pays for none of this."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from functools import partial
from typing import Any

from shardstore._api.database import Database
from shardstore._core.blocks.jobs import BlockJob
from shardstore._pipeline.chains import Chains, open_chains
from shardstore._pipeline.courier import OnEvent
from shardstore._pipeline.graph import CHAIN, Module, Step, overlapping
from shardstore._pipeline.overlap import Overlap
from shardstore._pipeline.runner import Run
from shardstore._pipeline.sources import Drawn, Foreseen, Source
from shardstore.errors import HistoryError


class ChainRun(Run):
    _chains: Chains  # while it is fed

    def __init__(
        self,
        steps: list[Step],
        db: Database,
        workers: object,
        on_event: OnEvent | None,
        rpc: object,
        rpc_options: dict[str, Any],
    ) -> None:
        super().__init__(steps, db, workers, on_event)
        self._open_chains = partial(open_chains, rpc=rpc, options=rpc_options)
        names = overlapping(steps)
        self._overlapping = [step for step in self.steps if step.module.name in names]
        self._last_steps = [Step(Module("(orphan check)", self._refuse_orphan, None), False, (CHAIN,), ())]

    def _refuse_orphan(self, chain: object) -> None:
        """A handler may have caught the error, and gone on with a made-up answer."""
        if self._chains.is_orphaned(chain):
            raise HistoryError("the block was orphaned.")

    async def _feed(self, source: Source) -> None:
        async with self._open_chains(source) as self._chains:
            await super()._feed(source)

    async def _blocks(self, source: Source) -> AsyncGenerator[Drawn]:
        async with AsyncExitStack() as stack:
            while True:
                async for drawn in await stack.enter_async_context(aclosing(self._turns(source))):
                    yield drawn
                await self._catch_up()
                if (rest := self._chains.rest()) is None:
                    return
                source = await stack.enter_async_context(aclosing(rest))

    async def _with_chains(self, blocks: AsyncGenerator[Drawn]) -> AsyncGenerator[Drawn]:
        async with aclosing(blocks):
            async for drawn in blocks:
                yield drawn._replace(chain=self._chains.at(drawn.clock))

    def _turns(self, source: Source) -> AsyncGenerator[Drawn]:
        blocks = super()._blocks(source)
        if not self._overlapping:
            return self._with_chains(blocks)
        links = self._engine.published.chain.links
        head = links[-1].number if links else -1
        return Overlap(self._overlapping, self._chains.at, head, self.profile).over(blocks)

    async def _apply(self, drawn: Drawn, foreseen: Foreseen | None = None) -> BlockJob | None:
        if self._chains.is_dropped(drawn.clock):
            return None
        try:
            return await super()._apply(drawn, foreseen)
        except Exception:
            if not self._chains.is_orphaned(drawn.chain):
                raise
            self._chains.drop(drawn.clock)
            return None
