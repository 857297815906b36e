"""`testing.run`: the real runner on the real engine, behind a plain call."""

import asyncio
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from tempfile import TemporaryDirectory
from typing import Any

import shardstore
from shardstore import Clock, Commit, Database, Pipeline, Undo
from shardstore._model.checks import shown
from shardstore._model.entities.layout import layouts_of
from shardstore._pipeline.change.fingerprints import Selection
from shardstore._pipeline.graph import CHAIN, Module, Step, first_taking_chain, upstream_of
from shardstore._pipeline.runner import Run
from shardstore.errors import InputError
from shardstore.evm import Log
from shardstore.testing._answers import AnsweredChain, Answers, Calls, Transactions
from shardstore.testing._result import BlockResult, Result

FIRST_TIME = 1_704_067_200  # the start of 2024, and so of an hour and a day
BLOCK_SECONDS = 12

_VERBS = {"set_sum": "set"}  # any other policy is its own verb


def run(
    pipeline: Pipeline,
    blocks: Iterable[Any],
    *,
    module: str | None = None,
    state: Mapping[str, Mapping[str, Any]] | None = None,
    outputs: Mapping[str, Any] | None = None,
    calls: Calls | None = None,
    transactions: Transactions | None = None,
) -> Result:
    """Run a pipeline over `blocks`, each of which is `(Clock, events)` or only its events.

    `state` has, by store, the keys and values from before the first block. `outputs` has results that
    stand in for maps. With `module`, only that one runs, and what it needs that neither of those gives.

    `calls` maps `(address, function, *arguments)` to what `chain.call` gives: a value, `evm.CallError`, or a
    function of the block's clock. `transactions` maps a hash to some of its transaction's fields.
    """
    if not isinstance(pipeline, Pipeline):
        raise InputError(
            f"run needs a Pipeline, not {shown(pipeline)}. For one of its modules, pass module=."
        )
    layouts_of(pipeline.entities, pipeline.stores)
    pipeline._comparison(Selection())  # handlers may change the data that their fingerprints cover
    state = {pipeline[getattr(name, "name", name)].name: values for name, values in (state or {}).items()}
    answers = Answers(calls or {}, transactions or {})
    steps = _steps(pipeline._steps(), getattr(module, "__name__", module), state, outputs or {}, answers)
    source = _clocked(blocks)

    def on_its_own_loop() -> Result:
        needs_folder = any(store.keep_closed or store.keep_history for store in pipeline.stores)
        with (
            TemporaryDirectory() if needs_folder else nullcontext() as folder,
            asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner,
        ):
            return runner.run(_run(pipeline, steps, source, state, folder))

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        is_in_loop = False
    else:
        is_in_loop = True
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(on_its_own_loop).result() if is_in_loop else on_its_own_loop()
    if answers.unanswered is not None:
        raise answers.unanswered
    return result


def _steps(
    steps: list[Step], module: object, state: Mapping[str, Any], outputs: Mapping[str, Any], answers: Answers
) -> list[Step]:
    maps = [step.module.name for step in steps if step.module.store is None]
    for name in outputs:
        if name not in maps:
            raise InputError(
                f"outputs names {shown(name)}, which is no map. The maps are: {', '.join(maps) or 'none'}."
            )
    given = set(outputs)
    if module is not None:
        names = [step.module.name for step in steps]
        if not isinstance(module, str) or module not in names:
            raise InputError(
                f"the pipeline has no module {shown(module)}. Its modules are: {', '.join(names)}."
            )
        given |= state.keys() - {module}
        steps = upstream_of(steps, [module], given)
    takes_chain = first_taking_chain(steps) is not None
    steps = [_standing_in(step.module, outputs) if step.module.name in given else step for step in steps]
    chain = Step(Module(CHAIN, lambda clock: AnsweredChain(answers, clock), None), False, ("clock",), ())
    return [chain, *steps] if takes_chain else steps


def _standing_in(module: Module, outputs: Mapping[str, Any]) -> Step:
    return Step(Module(module.name, lambda: outputs.get(module.name), module.store), False, (), ())


def _clocked(blocks: Iterable[Any]) -> list[tuple[Clock, Any]]:
    if not isinstance(blocks, Iterable) or isinstance(blocks, str | Log):
        raise InputError(f"blocks must be a list, not {shown(blocks)}. Write [[event, ...], ...].")
    clocked: list[tuple[Clock, Any]] = []
    clock = Clock(0, FIRST_TIME - BLOCK_SECONDS)
    for block in blocks:
        if isinstance(block, Log):
            raise InputError("blocks holds a log where a block belongs. Write [[log, ...]] for one block.")
        if isinstance(block, tuple | list) and len(block) == 2 and isinstance(block[0], Clock):
            clock, events = block
        else:
            time = None if clock.timestamp is None else clock.timestamp + BLOCK_SECONDS
            clock, events = Clock(clock.number + 1, time), block
        if isinstance(events, Log):
            raise InputError(f"block {clock.number} has a log where its events belong. Write [log].")
        if type(events) is list:
            events = [_placed(event, index) for index, event in enumerate(events)]
        clocked.append((clock, events))
    return clocked


def _placed(event: object, index: int) -> object:
    is_unplaced = isinstance(event, Log) and event.ordinal == 0
    return event._replace(ordinal=index + 1, log_index=index) if is_unplaced else event  # type: ignore[attr-defined]


async def _run(
    pipeline: Pipeline,
    steps: list[Step],
    source: list[tuple[Clock, Any]],
    state: Mapping[str, Mapping[str, Any]],
    folder: str | None,
) -> Result:
    maps = tuple(step.module.name for step in steps if step.module.store is None)
    outputs: dict[Clock, dict[str, Any]] = {}
    blocks: dict[int, BlockResult] = {}

    def note_outputs(clock: Clock, *results: Any) -> None:
        outputs[clock] = dict(zip(maps, results, strict=True))

    async def on_event(event: Commit | Undo) -> None:
        if isinstance(event, Commit):
            deltas = {store.name: event.deltas(store) for store in pipeline.stores}
            blocks[event.clock.number] = BlockResult(deltas, outputs[event.clock])
        for number in [number for number in blocks if event.clock is None or number > event.clock.number]:
            del blocks[number]

    noting = Step(Module("(outputs)", note_outputs, None), False, ("clock", *maps), ())
    async with shardstore.open(pipeline.stores, folder) as db:
        if state:
            await _fill(db, state, source[0][0] if source else Clock(1))
        await Run([*steps, noting], db, 0, on_event).over(source)
        values = {one.name: {key: value async for key, value in db[one].scan()} for one in db.stores}
        with_closed = {
            one.name: {key: value async for key, value in db[one].scan(closed=True)}
            for one in db.stores
            if one.keep_closed
        }
    return Result(pipeline.stores, pipeline.entities, values, values | with_closed, blocks)


async def _fill(db: Database, state: Mapping[str, Mapping[str, Any]], first: Clock) -> None:
    """In a block of its own, whose time closes no window."""
    if first.number == 0:
        raise InputError("state is from before the first block, so that cannot be block 0. Start at 1.")
    async with db.block(Clock(first.number - 1, 0, first.parent_id)) as block:
        for store in db.stores:
            write = getattr(block[store], _VERBS.get(store.policy, store.policy))
            for key, value in state.get(store.name, {}).items():
                if store.policy == "append" and (
                    not isinstance(value, list | tuple) or hasattr(value, "_fields")
                ):
                    raise InputError(f"store {store.name!r} holds lists. Give key {shown(key)} one.")
                for item in value if store.policy == "append" else [value]:
                    write(0, key, item)
