"""Carries runs of blocks from stage to stage. Each run goes to a stage once those that it needs are done."""

import itertools
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from shardstore._core.blocks.chain import clock_to_wire
from shardstore._core.blocks.forecast import Turn
from shardstore._omissions import Omission
from shardstore._pipeline.sources import Drawn
from shardstore._pipeline.workers.crew import Lost, Member
from shardstore._pipeline.workers.division import Group
from shardstore._pipeline.workers.messages import Done, Forget, Halt, Parcels, RunTask, StageSpec
from shardstore._pipeline.workers.workplace import Workplace
from shardstore._system.memory import default_memory_bytes

_SHARE_OF_MEMORY = 4  # for the copies, and again for the runs on their way
_RUN_BYTES_MIN, _RUN_BYTES_MAX = 256 << 10, 12 << 20
_LENDING_STEPS = 16


class _Stage(NamedTuple):
    """A stage without a `member` is spread over all. `after` are the numbers of the stages that it needs."""

    spec: StageSpec
    member: Member | None
    needs: frozenset[str]
    after: frozenset[int]


class BlockRun:
    """Consecutive blocks, and what the stages have made of them so far."""

    def __init__(self, blocks: list[Drawn], turns: list[Turn]) -> None:
        self.blocks, self.turns = blocks, turns
        self.clocks = [clock_to_wire(drawn.clock) for drawn in blocks]
        self.parcels: list[Parcels] = [dict(drawn.ahead.parcels) for drawn in blocks]
        self.omissions: dict[int, list[Omission]] = {}
        self.sent: set[int] = set()
        self.finished: dict[int, Done] = {}
        self.halts: list[tuple[Halt, StageSpec]] = []
        self.is_lost = False


class Conveyor:
    """Its stages' copies start from the parent's state, so nothing may be queued there when it is made.

    It serves only while the parent takes exactly the blocks of its runs, in order.
    """

    def __init__(self, place: Workplace, groups: list[Group], on_reply: Callable[[], None]) -> None:
        self.runs: deque[BlockRun] = deque()
        self.forecast = place.engine.queue.forecast()
        self._engine, self._crew, self._after_reply = place.engine, place.crew, on_reply
        self._budget = _share_of_memory(place)
        self._memory: dict[int, int] = {}
        self._lent = 0
        each = self._budget // max(1, sum(bool(group.copies) for group in groups))
        members = itertools.cycle(place.crew.members)
        self._stages = [
            _Stage(
                place.new_stage(group.modules, group.exports, group.copies, group.netted, each),
                None if group.is_spread else next(members),
                group.needs,
                frozenset(at for at, other in enumerate(groups) if group.needs.intersection(other.modules)),
            )
            for group in groups
        ]
        self.width = _width(place, groups)

    def add(self, run: BlockRun) -> None:
        self.runs.append(run)
        self._send_ready()

    def is_finished(self, run: BlockRun) -> bool:
        return len(run.finished) == len(self._stages)

    def done_ahead(self) -> Counter[str]:
        """How many of the blocks on their way each module has done."""
        counts = Counter[str]()
        for run in self.runs:
            for number in run.finished:
                counts.update(dict.fromkeys(self._stages[number].spec.modules, len(run.blocks)))
        return counts

    def dismantle(self) -> list[Drawn]:
        """Frees the copies, and returns the blocks that were on their way."""
        blocks = [drawn for run in self.runs for drawn in run.blocks]
        self.runs.clear()
        for stage in self._stages:
            for member in [stage.member] if stage.member else self._crew.members:
                member.give(Forget(stage.spec.id))
        self._lend(0)
        return blocks

    def _send_ready(self) -> None:
        for number, stage in enumerate(self._stages):
            for run in self.runs:
                if run.halts or run.is_lost or not stage.after <= run.finished.keys():
                    break
                if number not in run.sent:
                    run.sent.add(number)
                    given = [{name: own[name] for name in stage.needs if name in own} for own in run.parcels]
                    blocks = list(zip(run.clocks, run.turns, given, strict=True))
                    task = RunTask(stage.spec, blocks, self._engine.published.seq)
                    (stage.member or self._crew.least_busy()).give(task, partial(self._on_reply, run, number))

    def _on_reply(self, run: BlockRun, number: int, reply: Done | Lost) -> None:
        if run not in self.runs:
            return
        if isinstance(reply, Lost):
            run.is_lost = True
        elif reply.halt is not None:
            run.halts.append((reply.halt, self._stages[number].spec))
        else:
            run.finished[number] = reply._replace(blocks=[])
            for at, (parcels, omissions, _) in enumerate(reply.blocks):
                run.parcels[at].update(parcels or ())
                if omissions:
                    run.omissions.setdefault(at, []).extend(omissions)
            self._memory[number] = reply.memory_bytes
            if abs((used := sum(self._memory.values())) - self._lent) > self._budget // _LENDING_STEPS:
                self._lend(used)
            self._send_ready()
        self._after_reply()

    def _lend(self, size: int) -> None:
        if size != self._lent:
            self._lent = size
            self._engine.backend.lend_memory(size)


def run_bytes(place: Workplace, groups: list[Group]) -> int:
    """For a run's events and all that is made of them. Two runs for each worker may be on their way."""
    fitting = _share_of_memory(place) // (2 * _width(place, groups) + 2)
    return max(_RUN_BYTES_MIN, min(fitting, _RUN_BYTES_MAX))


def _width(place: Workplace, groups: list[Group]) -> int:
    """The runs that give every worker one."""
    return sum(len(place.crew.members) if group.is_spread else 1 for group in groups)


def _share_of_memory(place: Workplace) -> int:
    return (place.engine.layout.memory_bytes or default_memory_bytes()) // _SHARE_OF_MEMORY
