"""The run of a pipeline whose handlers take `chain`. A plain run pays for none of this."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from functools import partial
from typing import Any

from shardstore._api.database import Database
from shardstore._pipeline.chains import Chains, open_chains
from shardstore._pipeline.courier import OnEvent
from shardstore._pipeline.graph import CHAIN, Module, Step, overlapping
from shardstore._pipeline.overlap import Overlap
from shardstore._pipeline.plan import Plan, planned
from shardstore._pipeline.runner import Run
from shardstore._pipeline.sources import Drawn, Source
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
        self._chain: object = None  # of the block whose turn it is
        steps_here = self._early + self._late if self._workers == 0 else self._late
        names = overlapping(steps)
        self._overlapping = [step for step in steps_here if step.module.name in names]
        self._whole_plan = self._plan_of(self._early + self._late)
        self._plan_after_workers = self._plan_of(self._late)
        self._plan_after_overlap = self._plan_of(
            [step for step in steps_here if step.module.name not in names]
        )

    def _plan_of(self, steps: list[Step]) -> Plan:
        first = Step(Module(CHAIN, lambda: self._chain, None), False, (), ())
        last = Step(Module("(orphan check)", self._refuse_orphan, None), False, (), ())
        return planned([first, *steps, last], self._schemas)

    def _refuse_orphan(self) -> None:
        """A handler may have caught the error, and gone on with a made-up answer."""
        if self._chains.is_orphaned(self._chain):
            raise HistoryError("the block was orphaned.")

    async def _feed(self, source: Source) -> None:
        async with self._open_chains(source) as self._chains:
            await super()._feed(source)

    async def _blocks(self, source: Source) -> AsyncGenerator[Drawn]:
        async with AsyncExitStack() as stack:
            while True:
                blocks = await stack.enter_async_context(aclosing(self._turns(source)))
                async for drawn, self._chain in blocks:
                    if not self._chains.is_dropped(drawn.clock):
                        yield drawn
                if (rest := self._chains.rest()) is None:
                    return
                source = await stack.enter_async_context(aclosing(rest))

    async def _with_chains(self, blocks: AsyncGenerator[Drawn]) -> AsyncGenerator[tuple[Drawn, object]]:
        async with aclosing(blocks):
            async for drawn in blocks:
                yield drawn, self._chains.at(drawn.clock)

    def _turns(self, source: Source) -> AsyncGenerator[tuple[Drawn, object]]:
        blocks = super()._blocks(source)
        if not self._overlapping:
            return self._with_chains(blocks)
        links = self._engine.published.chain.links
        return Overlap(self._overlapping, self._chains.at, links[-1].number if links else -1).over(blocks)

    async def _apply(self, drawn: Drawn) -> None:
        has_overlapped = drawn.ahead is not None and CHAIN in drawn.ahead.results
        self._late_plan = self._plan_after_overlap if has_overlapped else self._plan_after_workers
        try:
            await super()._apply(drawn)
        except Exception:
            if not self._chains.is_orphaned(self._chain):
                raise
            self._chains.drop(drawn.clock)
