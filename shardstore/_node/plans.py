"""A pipeline's source and the node of its `chain`, as `shardstore run` and a node's `[source]` give them."""

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from shardstore import evm
from shardstore._api.database import Database
from shardstore._pipeline.courier import OnEvent
from shardstore._pipeline.graph import first_taking_chain
from shardstore._pipeline.pipeline import Pipeline
from shardstore._pipeline.runner import Run
from shardstore._pipeline.sources import Source, check_options, check_source, resumed_on, takes_option
from shardstore.errors import InputError

# These say how to use a node, so they hold for the one that answers calls too.
_NODE_OPTIONS = ("cache", "requests_per_second", "concurrency", "poll_seconds")


def needs_locations(pipeline: Pipeline) -> bool:
    """Any other source may know by itself where to read."""
    return pipeline.source is None or isinstance(pipeline.source, evm.Source)


class SourcePlan:
    """It is checked before any state is made. An option that is `None` was not given."""

    def __init__(
        self, pipeline: Pipeline, locations: Sequence[str], rpc: Sequence[str], options: Mapping[str, Any]
    ) -> None:
        self._pipeline = pipeline
        self._source = _by_options if pipeline.source is None else pipeline.source
        self._is_evm = needs_locations(pipeline)
        self._locations = list(locations)
        self._rpc = list(rpc) or None
        given = {name: value for name, value in options.items() if value is not None}
        self._rpc_options = {name: given[name] for name in _NODE_OPTIONS if rpc and name in given}
        self._options = {
            name: value for name, value in given.items() if name not in self._rpc_options or self._takes(name)
        }
        self._check()

    def _is_live(self) -> bool:
        return any("://" in location for location in self._locations)

    def _takes(self, option: str) -> bool:
        return self._is_live() if self._is_evm else takes_option(self._source, option)

    def _check(self) -> None:
        if not all(self._locations):
            raise InputError("a source is empty, as from a variable that is not set. Name files or a URL.")
        if "://" in (self._options | self._rpc_options).get("cache", ""):
            raise InputError("cache must name a folder, and this is a URL. Is a variable before it empty?")
        # Our own sources read nothing until they are iterated. A user's may, so it is called only once.
        if self._is_evm:
            self._source(self._locations, (), **self._options)
        else:
            check_options(self._source, self._options)
        if self._rpc is not None:
            evm.follow(self._rpc, **self._rpc_options)
        elif self._is_evm and not self._is_live() and (step := first_taking_chain(self._pipeline._steps())):
            raise InputError(
                f"{step.module.place()} takes `chain`, and files answer no calls. "
                "Name a node with --rpc URL, or with rpc in a config's [source]."
            )

    def prepare(self, db: Database, workers: object, on_event: OnEvent | None) -> Run:
        return self._pipeline._prepare(db, workers, on_event, self._rpc, **self._rpc_options)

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


def _by_options(locations: Sequence[str], history: Any, **options: Any) -> Source:
    """The source of a pipeline that declares none."""
    urls = [location for location in locations if "://" in location]
    if len(urls) == len(locations):
        return evm.follow(urls, history=history, **options)
    if urls:
        raise InputError("a URL cannot be combined with files. Run the files first, then the URL.")
    address = options.pop("address", None)
    if options.get("confirmations") == 0:
        del options["confirmations"]
    if options:
        verb = "is" if len(options) == 1 else "are"
        raise InputError(f"{' and '.join(options)} {verb} for a URL. Files are read whole.")
    addresses = [address] if isinstance(address, str) else address or [None]
    if len(addresses) > 1:
        raise InputError("for files, the address fills in for a missing column. Give one at most.")
    return evm.read_logs(*locations, address=addresses[0])
