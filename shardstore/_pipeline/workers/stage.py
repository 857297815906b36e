"""Runs some of a pipeline's modules on block after block, in a worker."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, NoReturn

from shardstore._actors.bundling import Net, batch_of_parcel
from shardstore._actors.open_block import ENDED, NO_CHANGES, SEALED, OpenBlock
from shardstore._core.blocks.chain import Link, clock_to_wire
from shardstore._core.blocks.forecast import Turn
from shardstore._core.blocks.jobs import Applied, BlockJob
from shardstore._core.schema import Schema
from shardstore._model.clock import Clock
from shardstore._omissions import OF_THIS_BLOCK, Omission
from shardstore._pipeline.calling import Inputs, module_that_raised
from shardstore._pipeline.graph import Step
from shardstore._pipeline.plan import planned
from shardstore._pipeline.profile import Cost
from shardstore._pipeline.workers.copies import Ask, Copies
from shardstore._pipeline.workers.messages import (
    Done,
    Halt,
    Made,
    Parcels,
    PieceTask,
    Question,
    RunTask,
    StageSpec,
)
from shardstore._pipeline.workers.netting import Netting
from shardstore._pipeline.workers.parcels import Unsendable, Wrapper, opened
from shardstore._system.compression import Deflater

_OUT_OF_TURN = Turn(0, {}, {})


class Halting(BaseException):
    """A handler may still catch it, so the stage notes its cause first."""


class _Layout(NamedTuple):
    schemas: dict[int, Schema]


class _StageBlock(OpenBlock):
    """Its engine is the stage, which has only `layout` and `tip_lookups`."""

    __slots__ = ("_copies",)

    def __init__(self, stage: "Stage", job: BlockJob) -> None:
        super().__init__(stage, job)  # type: ignore[arg-type]
        self._copies = stage.copies.by_store

    def seal(self, store: int) -> Applied:
        job = self.job
        if store not in job.applied:
            batch, drops = self.buffer(store), job.drops.get(store)
            is_idle = not batch.close(SEALED) and drops is None
            job.applied[store] = NO_CHANGES if is_idle else self._copies[store].apply(batch, drops)
        return job.applied[store]

    async def read_tip(self, store: int, keys: list[str]) -> list[object]:
        self.check_open(store)
        return self._copies[store].read(keys)


class Stage:
    """`schemas` are those of all store modules by name. After a halt, its copies are of no use."""

    def __init__(
        self, spec: StageSpec, steps: list[Step], schemas: dict[str, Schema], wrapper: Wrapper, ask: Ask
    ) -> None:
        self._spec = spec
        self._wrapper = wrapper
        self._ask_parent = ask
        self._written = {name: schemas[name] for name in spec.modules if name in schemas}
        self._received = {name: schemas[name] for name in spec.copies if name not in self._written}
        self._costs = {name: Cost() for name in spec.modules}
        self._plan = planned(steps, schemas, kept=spec.exports)
        self._timed_plan = planned(steps, schemas, costs=self._costs, kept=spec.exports, times_cpu=True)
        self._deflater = Deflater()
        self._nettings: dict[int, Netting] = {}
        self._nets: dict[int, Net] = {}
        self._block_count = 0
        self._halt: Halt | None = None
        self.layout = _Layout({schema.index: schema for schema in schemas.values()})
        self.copies = Copies(
            [schemas[name] for name in spec.copies], spec.shards, self._ask, spec.memory_bytes
        )
        self.tip_lookups: dict[int, Callable[[object], object]] = {
            schema.index: partial(self._lack_copy, name) for name, schema in self._written.items()
        }
        self.tip_lookups.update({store: copy.maps.get for store, copy in self.copies.by_store.items()})

    async def run(self, task: RunTask | PieceTask) -> Done:
        started, made = time.perf_counter(), list[Made]()
        try:
            if self._halt is None or not self._spec.copies:
                self._halt = None
                await (self._run_blocks(task, made) if isinstance(task, RunTask) else self._read(task, made))
        except Unsendable as error:
            self._halt = Halt(0, "unsendable", error.name, str(error))
        except BaseException as error:
            reason = f"{type(error).__name__}: {error}"
            self._halt = self._halt or Halt(
                0, "raised", module_that_raised(error, self._spec.modules), reason
            )
        waits = {}
        for store, copy in self.copies.by_store.items():
            waits[self.layout.schemas[store].name], copy.shelf.seconds = copy.shelf.seconds, 0.0
        costs = {name: cost.take() for name, cost in self._costs.items()}
        halt = self._halt and self._halt._replace(at=len(made))
        return Done(made, halt, self._nets, costs, time.perf_counter() - started, waits, self.copies.memory())

    async def _run_blocks(self, task: RunTask, made: list[Made]) -> None:
        copies = self.copies.by_store
        self.copies.tidy(task.published_seq)
        for copy in copies.values() if self._block_count == 0 else ():
            copy.warm()
        for name, schema in self._received.items():
            if copies[schema.index].maps.outside_keys:
                packed = [parcels[name] for _, _, parcels in task.blocks if name in parcels]
                copies[schema.index].expect([batch_of_parcel(schema, 0, one) for one in packed])
        given = self._plan.given - {"clock"}
        netted = [self._written[name] for name in self._spec.netted]
        self._nettings = {one.index: Netting(one, copies[one.index].maps, self._deflater) for one in netted}
        for clock, turn, parcels in task.blocks:
            inputs = {name: opened(name, parcels[name]) for name in given}
            made.append(Made(*await self._run_block(Clock(*clock), turn, inputs, parcels)))
        changed = {store: copy.end_run(turn.seq) for store, copy in copies.items()}
        self._nets = {store: netting.net(changed[store]) for store, netting in self._nettings.items()}

    async def _read(self, task: PieceTask, made: list[Made]) -> None:
        piece: Iterable[tuple[Clock, Any]] = opened("events", task.piece)  # type: ignore[assignment]
        for clock, events in piece:
            if clock.number < task.skip_below:
                made.append(Made(None, [], clock_to_wire(clock)))
            else:
                results = await self._run_block(clock, _OUT_OF_TURN, {"events": events}, {})
                made.append(Made(*results, clock_to_wire(clock)))

    async def _run_block(
        self, clock: Clock, turn: Turn, inputs: Inputs, given: Parcels
    ) -> tuple[Parcels, list[Omission]]:
        job = BlockJob(Link(turn.seq, "", clock, None, 0), turn.drops, turn.closed)
        block, omissions = _StageBlock(self, job), list[Omission]()
        OF_THIS_BLOCK.set(omissions)
        for name, schema in self._received.items():
            if name in given:
                block.buffers[schema.index] = batch_of_parcel(schema, clock.number, given[name])
        inputs["clock"] = clock
        is_timed = self._block_count % self._spec.timed_one_in == 0
        self._block_count += 1
        try:
            await (self._timed_plan if is_timed else self._plan).run(block, inputs)
            for store in self.copies.by_store:
                block.seal(store)
        finally:
            job.is_open = False
        if self._halt is not None:
            raise Halting
        parcels = {name: self._wrapper.parcel(name, inputs[name]) for name in self._spec.exports}
        for name, schema in self._written.items():
            batch = block.buffers[schema.index]
            if (netting := self._nettings.get(schema.index)) is None:
                parcel = batch.packed() if batch.close(ENDED) else None
            else:
                parcel = netting.parcel(job, batch)
            if parcel is not None:
                parcels[name] = parcel
        return parcels, omissions

    def _ask(self, question: Question) -> object:
        if (answer := self._ask_parent(question)) is None:
            self._halt = Halt(0, "unanswered", None, "the parent could not read a store")
            raise Halting
        return answer

    def _lack_copy(self, name: str, key: object) -> NoReturn:
        self._halt = Halt(0, "reads own store", name, "")
        raise Halting
