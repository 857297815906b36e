"""Runs the early modules over a run of blocks, in a worker.

Pickles pass only between a parent and its own workers, never over a node's sockets.
"""

import functools
import pickle
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardstore._actors.open_block import ENDED
from shardstore._core.blocks.chain import clock_to_wire
from shardstore._core.schema import Schema
from shardstore._core.shards.periods import Drop
from shardstore._core.structures import Batch
from shardstore._model.clock import Clock
from shardstore._pipeline import shipping
from shardstore._pipeline.calling import WriteOnly, call
from shardstore._pipeline.failures import Failure
from shardstore._pipeline.graph import Step
from shardstore.errors import InputError

_MEND_HANDLER = "Define it at the top level of a module other than __main__, or use workers=0."
_importing = threading.Lock()  # Dask runs tasks in threads


class Finished(NamedTuple):
    """Each block is `(clock, pickled results, batches, failure)`. `failure` ended the run early."""

    blocks: list[tuple[Any, bytes | None, dict[int, bytes] | None, Failure | None]]
    failure: Failure | None
    seconds: float


@dataclass
class Assignment:
    """`exports` are the names that later modules take. Blocks under `skip_below` are duplicates."""

    steps: list[Step]
    indexes: dict[str, int]
    exports: set[str]
    skip_below: int

    @functools.cached_property
    def _schemas(self) -> dict[str, Schema]:
        stores = [step.module.store for step in self.steps if step.module.store is not None]
        return {store.name: Schema(store, self.indexes[store.name]) for store in stores}

    def pickled(self) -> bytes:
        homes = set()
        for step in self.steps:
            function = step.module.function
            record_type = step.module.store and step.module.store.record_type
            homes.update([record_type.__module__] if record_type else [])
            homes.add(getattr(getattr(function, "func", function), "__module__", None) or "")
            try:
                if "__main__" in homes:
                    raise pickle.PicklingError("it is defined in __main__")
                pickle.dumps((function, record_type))
            except Exception as error:
                message = f"{step.module.place()} cannot be imported by a worker: {error}. {_MEND_HANDLER}"
                raise InputError(message) from None
        return pickle.dumps((shipping.source_files(homes), pickle.dumps(self)))

    def run(self, blocks: Iterable[tuple[Clock, Any]], parent_has_events: bool) -> Finished:
        finished = Finished([], None, time.perf_counter())
        exports = (
            self.exports - {"clock", "out", *self.indexes} - ({"events"} if parent_has_events else set())
        )
        failure = None
        try:
            for clock, events in blocks:
                finished.blocks.append((clock_to_wire(clock), *self._run_block(clock, events, exports)))
        except Exception as error:
            failure = Failure.of(error)
        return Finished(finished.blocks, failure, time.perf_counter() - finished.seconds)

    def _run_block(
        self, clock: Clock, events: object, exports: set[str]
    ) -> tuple[bytes | None, dict[int, bytes] | None, Failure | None]:
        """A failure does not end the run, since the block may turn out to be a duplicate."""
        if clock.number < self.skip_below:
            return None, None, None
        inputs = {"clock": clock, "events": events}
        batches = {}
        try:
            for step in self.steps:
                store = step.module.store
                if store is None:
                    inputs[step.module.name] = call(step, clock, inputs)
                    continue
                batch = Batch(self._schemas[store.name], clock.number)
                if store.keep_closed and clock.timestamp is not None:  # the parent may know of later ones
                    batch.refuse_periods(
                        tuple(Drop(one.segment, one.id(clock) - one.keep) for one in store.windows)
                    )
                inputs["out"] = WriteOnly(None, batch.schema, batch)
                call(step, clock, inputs)
                if batch.close(ENDED):
                    batches[batch.schema.index] = batch.packed()
            return (
                _pickled_results({name: inputs[name] for name in exports & inputs.keys()}, clock),
                batches,
                None,
            )
        except Exception as error:
            return None, {}, Failure.of(error)


def _pickled_results(results: dict[str, Any], clock: Clock) -> bytes | None:
    try:
        return pickle.dumps(results, pickle.HIGHEST_PROTOCOL) if results else None
    except Exception as error:
        if len(results) > 1:
            for name, value in results.items():
                _pickled_results({name: value}, clock)
        raise InputError(
            f"module {next(iter(results))!r}, block {clock.number}: its result cannot be pickled to "
            f"leave the worker: {error}. Return plain data or top-level classes, or use workers=0."
        ) from None


@functools.lru_cache(maxsize=1)
def _assignment(pickled: bytes) -> Assignment:
    files, inner = pickle.loads(pickled)
    try:
        shipping.install(files)
        assignment: Assignment = pickle.loads(inner)
    except Exception as error:
        raise InputError(
            f"a worker cannot import the pipeline: {error!r}. Install what its file imports on the workers."
        ) from error
    return assignment


def work(assignment: bytes, blocks: bytes, parent_has_events: bool) -> bytes:
    try:
        with _importing:
            assigned = _assignment(assignment)
        try:
            run = pickle.loads(blocks)
            if parent_has_events:
                run = [(clock, pickle.loads(events)) for clock, events in run]
        except Exception as error:
            raise InputError(f"a worker cannot unpickle the events: {error!r}. {_MEND_HANDLER}") from error
        finished = assigned.run(run, parent_has_events)
    except Exception as error:
        finished = Finished([], Failure.of(error), 0.0)
    return pickle.dumps(finished, pickle.HIGHEST_PROTOCOL)
