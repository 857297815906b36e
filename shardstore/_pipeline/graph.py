"""Modules, and the order that their parameters put them in."""

import inspect
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from shardstore._model.store import Store
from shardstore.errors import InputError

GIVEN = ("clock", "events", "out")
CHAIN = "chain"  # given too, unless a module has that name


@dataclass(frozen=True)
class Module:
    """A map, or with a `store` the handler that writes it."""

    name: str
    function: Callable[..., Any]
    store: Store[Any] | None
    version: int | str | None = None

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)

    def place(self) -> str:
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        return f"module {self.name!r}" + (f" ({code.co_filename}:{code.co_firstlineno})" if code else "")


@dataclass(frozen=True)
class Step:
    """A module, and the names of what it is called with."""

    module: Module
    is_async: bool
    positional: tuple[str, ...]
    by_keyword: tuple[str, ...]

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.positional + self.by_keyword


def ordered_steps(modules: dict[str, Module]) -> list[Step]:
    """Each module after those that it names, and otherwise as declared."""
    steps = {name: _step(module, modules) for name, module in modules.items()}
    ordered: dict[str, Step] = {}

    def visit(name: str, path: list[str]) -> None:
        if name in path:
            cycle = " -> ".join([*path[path.index(name) :], name])
            raise InputError(
                f"{modules[name].place()} depends on itself: {cycle}. Remove one of those parameters; "
                "an async store module reads its own store with `await out.get(key)`."
            )
        if name in steps and name not in ordered:
            for needed in steps[name].inputs:
                visit(needed, [*path, name])
            ordered[name] = steps[name]

    for name in modules:
        visit(name, [])
    return list(ordered.values())


def upstream_of(steps: list[Step], names: Iterable[str], given: Collection[str] = ()) -> list[Step]:
    """The named modules and all that they need, but for what only the `given` ones need."""
    needed = set(names)
    for step in reversed(steps):
        if step.module.name in needed and step.module.name not in given:
            needed.update(step.inputs)
    return [step for step in steps if step.module.name in needed]


def split_early(steps: list[Step]) -> tuple[list[Step], list[Step]]:
    """The `def` modules that depend on no store, which can run ahead of the state; and the rest."""
    stateless = set(GIVEN)
    early, late = [], []
    for step in steps:
        if step.is_async or not stateless.issuperset(step.inputs):
            late.append(step)
            continue
        early.append(step)
        if step.module.store is None:
            stateless.add(step.module.name)
    return early, late


def first_taking_chain(steps: list[Step]) -> Step | None:
    if any(step.module.name == CHAIN for step in steps):
        return None
    return next((step for step in steps if CHAIN in step.inputs), None)


def overlapping(steps: list[Step]) -> set[str]:
    """The maps that take `chain` and depend on no store, and the maps that those need."""
    stateless = {*GIVEN, CHAIN}
    for step in steps:
        if step.module.store is None and stateless.issuperset(step.inputs):
            stateless.add(step.module.name)
    names: set[str] = set()
    for step in reversed(steps):
        if step.module.name in names or (step.module.name in stateless and CHAIN in step.inputs):
            names.update([step.module.name, *step.inputs])
    return names - {*GIVEN, CHAIN}


def _step(module: Module, modules: dict[str, Module]) -> Step:
    function = module.function
    if inspect.isasyncgenfunction(function) or (module.store and inspect.isgeneratorfunction(function)):
        raise InputError(f"{module.place()} is a generator, so its body would not run. Remove the `yield`.")
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise InputError(f"{module.place()} has no signature to read. Wrap it in a `def`.") from None
    known = [*GIVEN[: 3 if module.store else 2], *modules]
    if any(one.name == CHAIN and one.default is one.empty for one in parameters) and module.is_async:
        known.append(CHAIN)
    positional: list[str] = []
    by_keyword: list[str] = []
    by_position = True
    for parameter in parameters:
        if parameter.name in known and parameter.kind not in (
            parameter.VAR_POSITIONAL,
            parameter.VAR_KEYWORD,
        ):
            by_position = by_position and parameter.kind != parameter.KEYWORD_ONLY
            (positional if by_position else by_keyword).append(parameter.name)
        elif parameter.default is not parameter.empty:
            by_position = False
        else:
            raise _unknown_parameter(module, parameter.name, known)
    return Step(module, module.is_async, tuple(positional), tuple(by_keyword))


def _unknown_parameter(module: Module, name: str, known: list[str]) -> InputError:
    if name == "out":
        return InputError(f"{module.place()} is a map, so it has no `out`. Declare it with @pipeline.store.")
    if name == CHAIN and not module.is_async:
        return InputError(
            f"{module.place()} takes `chain`, whose calls must be awaited. Make it an `async def`."
        )
    known = [other for other in known if other != module.name]
    close = get_close_matches(name, known, 1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Use one of {', '.join(known)}."
    return InputError(f"{module.place()} has the parameter {name!r}, which names nothing. {hint}")
