"""Calls a pipeline's modules on one block, through a function that is written once for that pipeline.

With twenty modules and one event a block, a loop that looked up each module's inputs would cost more than
the handlers. For `async def volumes(trades, prices, out)`, the function has these lines:

    applied = seal(2)
    sealed = await block.sealed(2) if applied is None else applied.merged()
    reader_2 = SealedReader(block, schema_2, sealed, lookups[2], present_2, job)
    batch = buffers[3] = Batch(schema_3, number)
    writer = BatchWriter(block, schema_3, batch)
    (a check of the decimal context)
    running = 4
    result = await function_4(result_0, reader_2, writer)
    running = None

Only numbers go into that text. Names and all else that users chose are values in its namespace.
"""

from collections.abc import Awaitable, Callable, Collection
from decimal import getcontext, setcontext
from time import perf_counter, thread_time
from typing import Any, NamedTuple

from shardstore._actors.open_block import OpenBlock
from shardstore._api.reader import SealedReader
from shardstore._api.writer import BatchWriter
from shardstore._core.schema import Schema
from shardstore._core.structures import Batch
from shardstore._pipeline.calling import (
    DeltasOnly,
    Inputs,
    WriteOnly,
    by_position,
    checked_result,
    note_place,
)
from shardstore._pipeline.decimals import FOR_HANDLERS, SharedContext, entered
from shardstore._pipeline.graph import Step
from shardstore._pipeline.profile import Cost, Costs


class Plan(NamedTuple):
    """`given` names the inputs that `run` needs: from the source, and from modules that are done."""

    run: Callable[[OpenBlock, Inputs], Awaitable[None]]
    given: frozenset[str]


_FUNCTION = """
async def run_modules(block, inputs):
    global context, changes, traps, clear_flags
    buffers, number, seal = block.buffers, block.number, block.seal
    job, lookups = block.job, block.engine.tip_lookups
    callers_context, running = getcontext(), None
    try:
        setcontext(context)
{lines}
    except Exception as error:
        if running is not None:
            note_place(error, steps[running], block.job.link.clock)
        raise
    finally:
        setcontext(callers_context)
"""
_RESET_CONTEXT = [
    "if changes or traps != TRAPS or getcontext() is not context:",
    "    context, changes, traps, clear_flags = entered(context)",
    "clear_flags()",
]


def planned(
    steps: list[Step],
    schemas: dict[str, Schema],
    done: Collection[str] = (),
    costs: Costs | None = None,
    kept: Collection[str] = (),
    times_cpu: bool = False,
) -> Plan:
    """`schemas` are those of the store modules by name.

    A step that is `done` is not called, but the stores that it takes are sealed in its turn, so that the
    same error comes first. Those in `costs` are timed, by the slower CPU clock too if `times_cpu`. The
    results of the `kept` maps go into the inputs.
    """
    space: dict[str, Any] = {
        helper.__name__: helper
        for helper in (
            Batch,
            BatchWriter,
            WriteOnly,
            DeltasOnly,
            SealedReader,
            entered,
            checked_result,
            note_place,
            getcontext,
            setcontext,
            perf_counter,
        )
    }
    space.update(steps=steps, context=SharedContext(), changes=True, TRAPS=FOR_HANDLERS.traps)
    space["cpu_time"] = thread_time if times_cpu else float
    for schema in schemas.values():
        space[f"schema_{schema.index}"] = schema
        space[f"present_{schema.index}"] = schema.present
    writing = _Lines(schemas, space)
    last_call = max((at for at, step in enumerate(steps) if step.module.name not in done), default=-1)
    for number, step in enumerate(steps):
        name = step.module.name
        if name in done:
            writing.pass_over(step, is_awaited=number < last_call)
        else:
            writing.call(number, step, costs.get(name) if costs else None, name in kept)
    source = _FUNCTION.format(lines="\n".join(" " * 8 + line for line in writing.lines))
    exec(compile(source, f"{__file__} (generated)", "exec"), space)  # so that tracebacks know it as ours
    return Plan(space["run_modules"], frozenset(writing.given))


class _Lines:
    def __init__(self, schemas: dict[str, Schema], space: dict[str, Any]) -> None:
        self.lines: list[str] = []
        self.given: set[str] = set()
        self._schemas = schemas
        self._space = space
        self._results: dict[str, str] = {}  # the variable that holds each map's result or given input
        self._readers: set[str] = set()
        self._sealed: set[int] = set()

    def call(self, number: int, step: Step, cost: Cost | None, is_kept: bool) -> None:
        self._space[f"function_{number}"] = by_position(step)
        arguments = [self._argument(name, step) for name in step.inputs]
        call = f"result = {'await ' * step.is_async}function_{number}({', '.join(arguments)})"
        self.lines += [
            *_RESET_CONTEXT,
            f"running = {number}",
            *["started, cpu_started = perf_counter(), cpu_time()"] * (cost is not None),
            call,
            "if result is not None:" if step.module.store else "if type(result) is not list:",
            f"    result = checked_result(steps[{number}], result)",
            "running = None",
        ]
        if cost is not None:
            self._space[f"cost_{number}"] = cost
            self._count(f"cost_{number}", arguments)
        if step.module.store is None:
            self._results[step.module.name] = f"result_{number}"
            self.lines.append(f"result_{number} = result")
            if is_kept:
                self.lines.append(f"inputs[steps[{number}].module.name] = result")

    def pass_over(self, step: Step, is_awaited: bool) -> None:
        for store in [self._schemas[name].index for name in step.inputs if name in self._schemas]:
            if store not in self._sealed:
                self._sealed.add(store)
                self.lines.append(
                    f"if seal({store}) is None: await block.sealed({store})"
                    if is_awaited
                    else f"seal({store})"
                )

    def _count(self, cost: str, arguments: list[str]) -> None:
        self.lines += [
            f"{cost}.cpu_seconds += cpu_time() - cpu_started",
            f"{cost}.seconds += perf_counter() - started",
            f"{cost}.blocks += 1",
        ]
        if "writer" in arguments:
            self.lines += [f"{cost}.writes += len(batch)", f"{cost}.own_reads += writer._reads"]
        for front in [one for one in arguments if one == "writer" or one in self._readers]:
            self.lines += [f"{cost}.reads += {front}._reads", f"{front}._reads = 0"]

    def _argument(self, name: str, step: Step) -> str:
        if name == "out":
            return self._writer(self._schemas[step.module.name], step.is_async)
        if name in self._schemas:
            return self._reader(self._schemas[name].index, step.is_async)
        if name not in self._results:
            given = self._results[name] = f"given_{len(self._results)}"
            self._space[f"name_of_{given}"] = name
            self.given.add(name)
            self.lines.append(f"{given} = inputs[name_of_{given}]")
        return self._results[name]

    def _writer(self, schema: Schema, is_async: bool) -> str:
        store = schema.index
        if schema.store.keep_closed:
            self.lines.append(f"batch = block.buffer({store}, schema_{store})")
        else:
            self.lines.append(f"batch = buffers[{store}] = Batch(schema_{store}, number)")
        self.lines.append(
            f"writer = {'BatchWriter' if is_async else 'WriteOnly'}(block, schema_{store}, batch)"
        )
        return "writer"

    def _reader(self, store: int, is_async: bool) -> str:
        """A store is sealed just before the first module that takes it."""
        variable, kind = (
            (f"reader_{store}", "SealedReader") if is_async else (f"deltas_{store}", "DeltasOnly")
        )
        if variable not in self._readers:
            self._readers.add(variable)
            self._sealed.add(store)
            self.lines += [
                f"applied = seal({store})",
                f"sealed = await block.sealed({store}) if applied is None else applied.merged()",
                f"{variable} = {kind}(block, schema_{store}, sealed, lookups[{store}], present_{store}, job)",
            ]
        return variable
