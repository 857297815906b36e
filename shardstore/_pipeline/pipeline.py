"""`shardstore.Pipeline`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from shardstore._api.database import Database, engine_of
from shardstore._model.checks import shown
from shardstore._model.entities.declaration import Columns, Entity, Indexes, StoreName
from shardstore._model.entities.layout import layouts_of
from shardstore._model.store import DEFAULT_MAX_BYTES, Store
from shardstore._model.window import Window
from shardstore._pipeline.chain_run import ChainRun
from shardstore._pipeline.change.fingerprints import Selection, fingerprints_of
from shardstore._pipeline.change.record import Comparison
from shardstore._pipeline.courier import OnEvent
from shardstore._pipeline.graph import GIVEN, Module, Step, first_taking_chain, ordered_steps, upstream_of
from shardstore._pipeline.runner import Run, RunResult
from shardstore._pipeline.source_plan import SourcePlan, declared_selection
from shardstore._pipeline.sources import Source, SourceMaker, check_source, checked_maker, resumed_on
from shardstore.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

Handler = TypeVar("Handler", bound=Callable[..., Any])
Version = int | str | None


class Pipeline:
    """Handlers that run on every block, each after the modules that its parameters name.

    A parameter is `clock`, `events` (what the source gave for the block), `out` (a store module's own
    `Writer`) or another module's name. A map arrives as its result, and a store as a `Reader`.
    An `async def` handler may take `chain`, to call contracts.
    Handlers must be pure: they may run early, twice or in another process.

    `source` is what the command line and the node index: an `evm.Source`, or any callable that gives a source
    when called as `source(locations, history, **options)`, with only the options that were given.

    A folder knows which code filled each store. Where that has changed, a run with `on_change="warn"` marks
    the store as stale and goes on, and one with `"stop"` raises `StateError`. `rebuild` mends it.
    """

    def __init__(
        self, source: SourceMaker | None = None, *, on_change: Literal["warn", "stop"] = "warn"
    ) -> None:
        if on_change not in ("warn", "stop"):
            raise InputError(f'on_change must be "warn" or "stop", not {shown(on_change)}.')
        self.on_change = on_change
        self.source = None if source is None else checked_maker(source)
        self._modules: dict[str, Module] = {}
        self._fingerprints: dict[str, str] = {}  # of each module, as at its first run
        self._entities: dict[str, Entity] = {}

    @overload
    def map(self, function: Handler, /, *, name: str | None = None, version: Version = None) -> Handler: ...
    @overload
    def map(self, /, *, name: str | None = None, version: Version = None) -> Callable[[Handler], Handler]: ...
    def map(
        self, function: Handler | None = None, /, *, name: str | None = None, version: Version = None
    ) -> Any:
        """Declare a module that computes a value. The function is returned unchanged.

        Give another `version` after a change that the code does not show.
        """

        def declare(function: Handler) -> Handler:
            return self._add(Module(_name_of(function, name), function, None, version), function)

        return declare if function is None else declare(function)

    def store(
        self,
        policy: str = "set_sum",
        value_type: str | type = "bigint",
        *,
        name: str | None = None,
        windows: Iterable[Window] = (),
        max_bytes: int | None = DEFAULT_MAX_BYTES,
        keep_closed: bool = False,
        keep_history: bool = False,
        version: Version = None,
    ) -> Callable[[Handler], Handler]:
        """Declare a module that writes the store of its name. The function is returned unchanged.

        Give another `version` after a change that the code does not show.
        """
        if callable(policy):
            raise InputError('@pipeline.store needs its arguments, as in @pipeline.store("add", "bigint").')

        def declare(function: Handler) -> Handler:
            store = Store(
                _name_of(function, name),
                policy,
                value_type,
                windows=windows,
                max_bytes=max_bytes,
                keep_closed=keep_closed,
                keep_history=keep_history,
            )
            return self._add(Module(store.name, function, store, version), function)

        return declare

    def entity(
        self,
        name: str,
        pattern: str,
        *,
        columns: Columns | None = None,
        fields: Iterable[StoreName] = (),
        indexes: Indexes = (),
    ) -> Entity:
        """Declare a table made of the stores' keys, as `Entity` describes. They may be declared later."""
        entity = Entity(name, pattern, columns=columns, fields=fields, indexes=indexes)
        if entity.name in self._entities:
            raise InputError(f"two entities are named {shown(name)}. Give each its own name.")
        self._entities[entity.name] = entity
        return entity

    @property
    def entities(self) -> tuple[Entity, ...]:
        """The entities, in the order declared: what to open a sink with."""
        return tuple(self._entities.values())

    @property
    def stores(self) -> tuple[Store[Any], ...]:
        """The stores of the store modules, in the order declared: what to open a database with."""
        return tuple(module.store for module in self._modules.values() if module.store is not None)

    def __getitem__(self, name: str) -> Store[Any]:
        """The `Store` of a store module."""
        module = self._modules.get(name) if isinstance(name, str) else None
        if module is None or module.store is None:
            known = ", ".join(store.name for store in self.stores) or "none"
            raise InputError(f"the pipeline has no store module {shown(name)}. Its stores are: {known}.")
        return module.store

    async def run(
        self,
        db: Database,
        source: Source,
        *,
        workers: int | Client = 0,
        on_event: OnEvent | None = None,
        rpc: str | Sequence[str] | None = None,
    ) -> RunResult:
        """Apply each `(Clock, events)` of `source`, and return when all is committed.

        Blocks that were applied before are skipped. On a fork with a known ancestor, the run undoes to it
        and goes on. `workers`, a number of processes or an asynchronous Dask client, run the modules wherever
        that is faster. `on_event` is awaited with each `Commit` and `Undo` once that is on disk.
        `rpc` is the URL of the node that answers `chain`, or several; by default it is the source's own.

        If a handler raises, every block before it is committed. If the run is cancelled, the blocks that
        it queued still commit, but `on_event` may not hear of them.
        """
        run = self._prepare(db, workers, on_event, rpc)
        check_source(source)
        await self._comparison(declared_selection(self.source)).settle(engine_of(db), self.on_change)
        return await run.over(resumed_on(db, source))

    async def rebuild(
        self,
        path: str | os.PathLike[str],
        *locations: str | os.PathLike[str],
        workers: int | Client = 0,
        **options: Any,
    ) -> list[str]:
        """Make the folder at `path` fit this pipeline, and return the names of the stores that were built.

        Those are the new, changed and stale ones. Only they and the modules upstream run, over
        `source(locations, history, **options)` up to the folder's head; `rpc` among the options is as for
        `run`. Stores that are gone are dropped. The folder must not be open for writing.

        It takes effect in one step. If it fails or is cancelled, the old state is whole, and the next call
        goes on from where this one stopped. A source that lacks some of the blocks raises `StateError`.
        """
        from shardstore._pipeline.change.rebuilding import Rebuild

        for place in (path, *locations):
            if not isinstance(place, str | os.PathLike) or place == "":
                raise InputError(
                    f"rebuild needs a folder and the source's locations, and {shown(place)} is neither."
                )
        if not self.stores:
            raise InputError("the pipeline has no store, so a rebuild would drop them all. Declare one.")
        rpc = options.pop("rpc", None) or ()
        places = [os.fspath(place) for place in locations]
        plan = SourcePlan(self, places, [rpc] if isinstance(rpc, str) else rpc, options, runs_all=False)
        return await Rebuild(plan, Path(path), workers).carry_out()

    def _part_for(self, stores: Iterable[str]) -> Pipeline:
        part = Pipeline(self.source)
        part._modules = {step.module.name: step.module for step in upstream_of(self._steps(), stores)}
        return part

    def _comparison(self, selection: Selection) -> Comparison:
        steps = self._steps()
        return Comparison(steps, fingerprints_of(steps, self._fingerprints), selection)

    def _prepare(
        self, db: Database, workers: object, on_event: OnEvent | None, rpc: object, **rpc_options: Any
    ) -> Run:
        steps = self._steps()
        if first_taking_chain(steps) is None:
            run = Run(steps, db, workers, on_event)
        else:
            run = ChainRun(steps, db, workers, on_event, rpc, rpc_options)
        layouts_of(self.entities, db.stores)
        run.entities = self.entities
        return run

    def _steps(self) -> list[Step]:
        """Raises `InputError` if the modules do not fit together."""
        return ordered_steps(self._modules)

    def _add(self, module: Module, function: Handler) -> Handler:
        if module.name in GIVEN:
            raise InputError(
                f"{module.place()}: that name is taken by a parameter. Rename it, or pass name=."
            )
        if not isinstance(module.version, Version):
            raise InputError(
                f"{module.place()}: version must be an integer or text, not {shown(module.version)}."
            )
        if (earlier := self._modules.get(module.name)) is not None:
            raise InputError(
                f"{module.place()} repeats the name of {earlier.place()}. Rename it, or pass name=."
            )
        self._modules[module.name] = module
        return function


def _name_of(function: object, name: object) -> str:
    if not callable(function):
        raise InputError(f"a module must be a function, not {shown(function)}. To name one, pass name=.")
    name = getattr(function, "__name__", None) if name is None else name
    if not isinstance(name, str) or not name:
        raise InputError(f"the module {shown(function)} needs a name. Pass name= as text.")
    return name
