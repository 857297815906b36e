"""Brings the side folder to the live one's head, on the branch that the source is on."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace

from shardstore._api.database import Database, engine_of
from shardstore._model.clock import Clock, is_same_block
from shardstore._pipeline.change.stretch import Stretch
from shardstore._pipeline.courier import OnEvent
from shardstore._pipeline.runner import Run
from shardstore._pipeline.source_plan import SourcePlan
from shardstore._pipeline.sources import Source
from shardstore._system.log import logger
from shardstore.errors import ForkError, StateError, UnavailableError

Attending = Callable[[Database, Run, Source], AbstractAsyncContextManager[Source]]
"""Surrounds the run, and gives the source to draw from."""

_REORGS_MAX = 20


class OtherChain(StateError):
    """Nothing that the side folder holds is of use."""


@dataclass(frozen=True)
class CatchUp:
    """`plan` is of the modules that are needed, and its source starts where a fresh run's would."""

    live: Database
    plan: SourcePlan
    workers: object
    keeps_stores: bool
    attending: Attending
    on_event: OnEvent | None = None

    async def undo_orphans(self) -> None:
        """A node is asked first, as it will skip the empty blocks that would show where the branches part."""
        if not self.plan.follows_node or self.live.head is None:
            return
        chain = engine_of(self.live).published.chain
        async with self.plan.up_to(self.live.head.number).open(self.live) as source:
            async for clock, _ in source:  # type: ignore[union-attr]
                try:
                    chain.check(clock)
                except ForkError as fork:
                    if fork.ancestor is None:
                        raise
                    await self._undo_live(fork.ancestor)
                return

    async def bring(self, side: Database) -> None:
        for _ in range(_REORGS_MAX):
            head = self.live.head
            await self._undo_side(
                side, min([head.number if head else -1, *(number - 1 for number in self._rivals(side))])
            )
            if head is None or is_same_block(side.head, head):
                return
            stretch = await self._run(side, head)
            if is_same_block(side.head, head):
                return
            if not self.plan.follows_node:
                return await self._meet(side, head, stretch)
            await self.undo_orphans()
        raise UnavailableError("the node kept replacing the state's last blocks. Check it, and try again.")

    async def _run(self, side: Database, head: Clock) -> Stretch:
        engine = engine_of(self.live)
        stretch = Stretch(
            engine.published.chain.first_number,
            head,
            engine.queue.undo_blocks,
            keeps_stores=self.keeps_stores,
            is_begun=side.head is not None,
        )
        plan = self.plan.up_to(head.number)
        run = plan.prepare(side, self.workers, self.on_event)
        run.cut = stretch.of
        async with plan.open(side) as source, self.attending(side, run, source) as attended:
            await run.over(attended)
        return stretch

    async def _meet(self, side: Database, head: Clock, stretch: Stretch) -> None:
        """The source has not given the head."""
        rivals = self._rivals(side)
        if not (rivals or stretch.has_reached_head):
            end = "has no blocks" if side.head is None else f"ends at block {side.head.number}"
            raise StateError(
                f"the source {end}, before the state's head, {head.number}. "
                "Give a source that has all of the state's blocks; the rebuild then goes on."
            )
        if stretch.skips_head and side.head is not None and not rivals:
            logger("shardstore").warning(
                "the source lacks the state's last blocks, which are taken to have no events",
                after=side.head.number,
                head=head.number,
            )
            async with side.block(replace(head, parent_id=side.head.id)) as block:
                pass
            if self.on_event is not None:
                await self.on_event(await block.committed())
            return
        own = {clock.number: clock for clock in side.history}
        shared = [
            clock.number
            for clock in self.live.history
            if is_same_block(own.get(clock.number), clock) and clock.number < min(rivals, default=head.number)
        ]
        if not shared:
            raise OtherChain(
                f"the source has none of the state's last blocks, up to {head.number}: it is of another "
                "chain, or a reorg went deeper than the history. Check it, or index into a new folder."
            )
        await self._undo_side(side, shared[-1])
        await self._undo_live(shared[-1])

    def _rivals(self, side: Database) -> list[int]:
        """The numbers under which the two hold different blocks."""
        live = {clock.number: clock for clock in self.live.history}
        return [one.number for one in side.history if not is_same_block(live.get(one.number, one), one)]

    async def _undo_side(self, side: Database, to: int) -> None:
        undo = await side.undo(to)
        if self.on_event is not None:
            await self.on_event(undo)

    async def _undo_live(self, to: int) -> None:
        logger("shardstore").info("undoing orphaned blocks before the rebuild", to=to)
        await self.live.undo(to)
