"""What keeps modules in the parent. It costs only speed, so each is told once, as a warning."""

import pickle
import time

from shardstore._core.schema import Schema
from shardstore._pipeline.graph import Step
from shardstore._pipeline.workers.messages import Halt, StageSpec
from shardstore._system.log import logger

_TOP_LEVEL = "Define it at the top level of a module other than __main__."
_ON_IMPORT = "Set such globals on import, and leave them unchanged. For a cache, use functools.cache."


class Obstacles:
    """`staying` gives the reason for each module, and `unsendable` for each input that no parcel can hold.

    A store that is `too_cold` had its readers wait too long for its keys, so they stay until that time.
    """

    def __init__(self) -> None:
        self.staying: dict[str, str] = {}
        self.unsendable: dict[str, str] = {}
        self.reading_own: set[str] = set()
        self.too_cold: dict[str, float] = {}

    def keep(self, name: str, reason: str, remedy: str) -> None:
        if name not in self.staying:
            self.staying[name] = reason
            logger("shardstore").warning(
                "a module cannot run on workers, so it stays in this process with all that depends on it",
                module=name,
                reason=reason,
                remedy=remedy,
            )

    def keep_for_globals(self, name: str) -> None:
        reason = "its code, or a global that it names, is not as a worker finds it by importing its file"
        self.keep(
            name,
            reason,
            _ON_IMPORT,
        )

    def keep_for_change(self, name: str) -> None:
        reason = (
            "a global that it names has changed during the run. Unless a handler did that, blocks that were "
            "waiting for workers saw the new value too early, and their results may be wrong"
        )
        self.keep(name, reason, _ON_IMPORT)

    def refuse(self, name: str, reason: str) -> None:
        if name not in self.unsendable:
            self.unsendable[name] = reason
            logger("shardstore").warning(
                "the events cannot be sent to workers"
                if name == "events"
                else "a map's result cannot be sent, so it runs in one process with the modules that take it",
                **({} if name == "events" else {"module": name}),
                reason=reason,
                remedy="Give plain data without sets, or instances of top-level classes, and change neither.",
            )

    def learn(self, halt: Halt, stage: StageSpec) -> None:
        """From a stage's halt at a block that the parent has since done without trouble."""
        if halt.kind == "reads own store" and halt.name is not None:
            self.reading_own.add(halt.name)
        elif halt.kind == "changed a global" and halt.name is not None:
            self.keep_for_globals(halt.name)
        elif halt.kind == "unsendable" and halt.name is not None:
            self.refuse(halt.name, halt.reason)
        elif halt.kind == "raised":
            for name in stage.modules if halt.name is None else [halt.name]:
                reason = f"it failed on a worker but not here, with {halt.reason}"
                self.keep(name, reason, "A handler must depend only on its parameters.")

    def keep_readers(self, store: str, until: float) -> None:
        if store not in self.too_cold:
            logger("shardstore").warning(
                "workers waited too long for a store's keys, so its readers stay in this process for a while",
                store=store,
                remedy="A larger memory budget lets them keep more keys. Raise --memory or memory_bytes.",
            )
        self.too_cold[store] = until

    def is_cold(self, store: str) -> bool:
        return self.too_cold.get(store, 0) > time.monotonic()

    def pickled(self, step: Step, schema: Schema | None, is_loose: bool) -> bytes | None:
        """The module as a worker loads it, or `None` if it must stay.

        A store `is_loose` if the database holds its records to no class, so that reads must check them.
        """
        try:
            if "__main__" in homes_of(step, schema):
                raise pickle.PicklingError("it is defined in __main__")
            return pickle.dumps((step, schema and schema.store, schema and schema.index, is_loose))
        except Exception as error:
            self.keep(step.module.name, f"a worker cannot import it: {error}", _TOP_LEVEL)
            return None


def homes_of(step: Step, schema: Schema | None) -> set[str]:
    """The Python modules that define the handler and its store's records."""
    function, record_type = step.module.function, schema and schema.store.record_type
    home = getattr(getattr(function, "func", function), "__module__", None) or ""
    return {home, record_type.__module__} if isinstance(record_type, type) else {home}
