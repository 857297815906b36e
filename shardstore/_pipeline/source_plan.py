"""A pipeline's source and the node of its `chain`, as flags, a config or `rebuild` give them."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from copy import copy
from typing import TYPE_CHECKING, Any

from shardstore._api.database import Database, engine_of
from shardstore._pipeline.change.describing import digest_of
from shardstore._pipeline.change.fingerprints import Selection
from shardstore._pipeline.change.record import Comparison
from shardstore._pipeline.courier import OnEvent
from shardstore._pipeline.evm_side import evm_side
from shardstore._pipeline.graph import first_taking_chain
from shardstore._pipeline.runner import Run
from shardstore._pipeline.sources import Source, check_options, check_source, resumed_on, takes_option
from shardstore.errors import InputError, StateError

if TYPE_CHECKING:
    from shardstore._pipeline.pipeline import Pipeline

# These say how to use a node, so they hold for the one that answers calls too.
_NODE_OPTIONS = ("cache", "requests_per_second", "concurrency", "poll_seconds")


def needs_locations(pipeline: Pipeline) -> bool:
    """Any other source may know by itself where to read."""
    return pipeline.source is None or evm_side().is_source(pipeline.source)


def declared_selection(source: Any) -> Selection:
    """What a pipeline's `source` says by itself."""
    if source is None or not evm_side().is_source(source):
        return Selection()
    return Selection(digest_of(frozenset(source.filters)), source.first_block)


class SourcePlan:
    """It is checked before any state is made. An option that is `None` was not given."""

    def __init__(
        self,
        pipeline: Pipeline,
        locations: Sequence[str],
        rpc: Sequence[str],
        options: Mapping[str, Any],
        *,
        runs_all: bool = True,
    ) -> None:
        self.pipeline = pipeline
        self._source = evm_side().by_options if pipeline.source is None else pipeline.source
        self._is_evm = needs_locations(pipeline)
        self._locations = list(locations)
        self._rpc = list(rpc) or None
        given = {name: value for name, value in options.items() if value is not None}
        self._rpc_options = {name: given[name] for name in _NODE_OPTIONS if rpc and name in given}
        self._options = {
            name: value for name, value in given.items() if name not in self._rpc_options or self._takes(name)
        }
        if runs_all or locations or not self._is_evm:  # a rebuild that only drops stores reads nothing
            self._check()
        if runs_all:
            self._check_calls()

    @property
    def follows_node(self) -> bool:
        return self._is_evm and self._is_live()

    def _is_live(self) -> bool:
        return any("://" in location for location in self._locations)

    def _takes(self, option: str) -> bool:
        return self._is_live() if self._is_evm else takes_option(self._source, option)

    def _check(self) -> None:
        if not all(self._locations):
            raise InputError("a source is empty, as from a variable that is not set. Name files or a URL.")
        if "://" in str((self._options | self._rpc_options).get("cache", "")):
            raise InputError("cache must name a folder, and this is a URL. Is a variable before it empty?")
        # Our own sources read nothing until they are iterated. A user's may, so it is called only once.
        if self._is_evm:
            self._source(self._locations, (), **self._options)
        else:
            check_options(self._source, self._options)
        if self._rpc is not None:
            evm_side().check_node(self._rpc, self._rpc_options)

    def _check_calls(self) -> None:
        has_no_node = self._rpc is None and self._is_evm and not self._is_live()
        if has_no_node and (step := first_taking_chain(self.pipeline._steps())):
            raise InputError(
                f"{step.module.place()} takes `chain`, and files answer no calls. "
                "Name a node with --rpc URL, or with rpc in a config's [source]."
            )

    def for_rebuilding(self, stores: list[str], first: int | str | None, spanned: range) -> SourcePlan:
        """Of the modules that these stores need. The state was to start at `first`, and has `spanned`."""
        if self._is_evm and not self._locations:
            raise InputError(
                f"rebuilding {', '.join(stores)} needs the state's blocks. After the folder, name log files "
                "or a URL; or give the Pipeline a source function."
            )
        last = self._options.get("last_block")
        if spanned and isinstance(last, int) and last < spanned[-1]:
            raise StateError(
                f"the source ends at block {last}, before the state's head, {spanned[-1]}. Raise last_block."
            )
        if spanned and isinstance(first, int) and first > spanned[-1]:
            raise StateError(
                f"the source starts at block {first}, after the state's head, {spanned[-1]}. "
                "Index into a new folder."
            )
        plan = copy(self)
        plan.pipeline = self.pipeline._part_for(stores)
        plan._check_calls()
        takes_first = self.follows_node or (
            self.pipeline.source is not None and takes_option(self._source, "first_block")
        )
        if spanned and takes_first and (first is not None or self._is_evm):
            plan._options = self._options | {"first_block": first if isinstance(first, int) else spanned[0]}
        return plan

    def up_to(self, head: int) -> SourcePlan:
        """A node's source would go on for ever, and skip the head if that has no logs."""
        plan = copy(self)
        if self.follows_node:
            plan._options = self._options | {"last_block": head, "confirmations": 0}
        return plan

    def comparison(self) -> Comparison:
        selection = declared_selection(self.pipeline.source)
        # Files that no source filters are read whole, whatever the options say.
        if selection.filters is None and (self._is_live() or not self._is_evm):
            filters: Any = self._options.get("address"), self._options.get("topics")
            with suppress(InputError, TypeError):  # another kind of source may have other addresses
                filters = self._options.get("filters") or evm_side().filters_of(*filters)
                filters = frozenset(filters)
            selection = Selection(digest_of(filters))
        return self.pipeline._comparison(selection._replace(first_block=self._options.get("first_block")))

    async def settle_changes(self, db: Database, accepts: bool) -> None:
        await self.comparison().settle(engine_of(db), "accept" if accepts else self.pipeline.on_change)

    def prepare(self, db: Database, workers: object, on_event: OnEvent | None) -> Run:
        return self.pipeline._prepare(db, workers, on_event, self._rpc, **self._rpc_options)

    @asynccontextmanager
    async def open(self, db: Database) -> AsyncIterator[Source]:
        source = self._source(list(self._locations), db.history, **self._options)
        check_source(source)
        async with AsyncExitStack() as stack:
            if isinstance(source, AsyncGenerator):
                stack.push_async_callback(source.aclose)
            elif isinstance(source, Generator):
                stack.callback(_close_unless_running, source)
            yield resumed_on(db, source)


def _close_unless_running(source: Generator[Any]) -> None:
    """A thread that still waits inside it closes it afterwards."""
    if not getattr(source, "gi_running", False):
        source.close()
