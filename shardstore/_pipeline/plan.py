"""Calls a pipeline's modules on one block, through a function that is written once for that pipeline.

With twenty modules and one event a block, a loop that looked up each module's inputs would cost more than
the handlers. For `async def volumes(trades, prices, out)`, the function has these lines:

    applied = seal(2)
    sealed = await block.sealed(2) if applied is None else applied.merged()
    reader_2 = SealedReader(block, schema_2, sealed, lookups[2], present_2, job)
    batch = buffers[3] = Batch(schema_3, number)
    (a check of the decimal context)
    running = 4
    result = await function_4(result_0, reader_2, BatchWriter(block, schema_3, batch))
    running = None

Only numbers go into that text. Names and all else that users chose are values in its namespace.
"""

from collections.abc import Awaitable, Callable
from decimal import getcontext, setcontext
from typing import Any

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

Plan = Callable[[OpenBlock, Inputs], Awaitable[None]]  # the inputs are what the source and any worker gave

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


def planned(steps: list[Step], schemas: dict[str, Schema]) -> Plan:
    """`schemas` are those of the store modules by name."""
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
        )
    }
    space.update(steps=steps, context=SharedContext(), changes=True, TRAPS=FOR_HANDLERS.traps)
    for schema in schemas.values():
        space[f"schema_{schema.index}"] = schema
        space[f"present_{schema.index}"] = schema.present
    writing = _Lines(schemas, space)
    for number, step in enumerate(steps):
        writing.call(number, step)
    source = _FUNCTION.format(lines="\n".join(" " * 8 + line for line in writing.lines))
    exec(compile(source, f"{__file__} (generated)", "exec"), space)  # so that tracebacks know it as ours
    plan: Plan = space["run_modules"]
    return plan


class _Lines:
    def __init__(self, schemas: dict[str, Schema], space: dict[str, Any]) -> None:
        self.lines: list[str] = []
        self._schemas = schemas
        self._space = space
        self._results: dict[str, str] = {}  # the variable that holds each map's result or given input
        self._readers: set[str] = set()

    def call(self, number: int, step: Step) -> None:
        self._space[f"function_{number}"] = by_position(step)
        arguments = ", ".join([self._argument(name, step) for name in step.inputs])
        self.lines += [
            *_RESET_CONTEXT,
            f"running = {number}",
            f"result = {'await ' * step.is_async}function_{number}({arguments})",
            "if result is not None:" if step.module.store else "if type(result) is not list:",
            f"    result = checked_result(steps[{number}], result)",
            "running = None",
        ]
        if step.module.store is None:
            self._results[step.module.name] = f"result_{number}"
            self.lines.append(f"result_{number} = result")

    def _argument(self, name: str, step: Step) -> str:
        if name == "out":
            return self._writer(self._schemas[step.module.name], step.is_async)
        if name in self._schemas:
            return self._reader(self._schemas[name].index, step.is_async)
        if name not in self._results:
            given = self._results[name] = f"given_{len(self._results)}"
            self._space[f"name_of_{given}"] = name
            self.lines.append(f"{given} = inputs[name_of_{given}]")
        return self._results[name]

    def _writer(self, schema: Schema, is_async: bool) -> str:
        store = schema.index
        if schema.store.keep_closed:
            self.lines.append(f"batch = block.buffer({store}, schema_{store})")
        else:
            self.lines.append(f"batch = buffers[{store}] = Batch(schema_{store}, number)")
        return f"{'BatchWriter' if is_async else 'WriteOnly'}(block, schema_{store}, batch)"

    def _reader(self, store: int, is_async: bool) -> str:
        """A store is sealed just before the first module that takes it."""
        variable, kind = (
            (f"reader_{store}", "SealedReader") if is_async else (f"deltas_{store}", "DeltasOnly")
        )
        if variable not in self._readers:
            self._readers.add(variable)
            self.lines += [
                f"applied = seal({store})",
                f"sealed = await block.sealed({store}) if applied is None else applied.merged()",
                f"{variable} = {kind}(block, schema_{store}, sealed, lookups[{store}], present_{store}, job)",
            ]
        return variable
