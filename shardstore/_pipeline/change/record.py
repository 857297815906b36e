"""What a folder records of the pipeline that filled it, and what a run does where that differs."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardstore._actors.engine import Engine
from shardstore._pipeline.change.fingerprints import Fingerprints, Selection, changed_modules
from shardstore._pipeline.graph import Step
from shardstore._system.log import logger
from shardstore.errors import StateError

FINGERPRINTS_NOTE, STALE_NOTE, BUILDS_NOTE = "fingerprints", "stale", "builds"
COVERAGE_NOTE = "coverage"

_SCHEME = 1  # a release that computes fingerprints otherwise raises this, and folders then take its own
_CHOICES = (
    "Add --rebuild to the command to redo those stores (in Python, await pipeline.rebuild), "
    "or --accept-changes if the change leaves their past as it was."
)


class Difference(NamedTuple):
    """`stores` are those that changed or are stale, and `causes` says why."""

    stores: list[str]
    causes: list[str]


@dataclass(frozen=True)
class Comparison:
    """Today's pipeline, against the record of a state."""

    steps: list[Step]
    fingerprints: Fingerprints
    selection: Selection

    def first_block(self, notes: Mapping[str, Any]) -> int | str | None:
        """Where the state is meant to start. A flag that said so need not be repeated to resume."""
        _, old = _recorded(notes)
        new = self.selection
        if new.first_block is not None:
            return new.first_block
        is_redeclared = new.declared_first_block not in (None, old.declared_first_block)
        return new.declared_first_block if is_redeclared else old.first_block

    def difference(self, engine: Engine) -> Difference:
        if engine.published.head is None:
            return Difference([], [])
        (old, selection), new = _recorded(engine.notes), self.fingerprints
        stores = [name for name, own in new.stores.items() if old.stores.get(name, own) != own]
        causes = [f"module {name!r} changed" for name in changed_modules(self.steps, stores, old, new)]
        of_source = []
        if (
            None not in (selection.filters, self.selection.filters)
            and selection.filters != self.selection.filters
        ):
            of_source.append("the source's filters changed")
        first = self.first_block(engine.notes)
        began = engine.published.chain.first_number
        is_known = selection.first_block is not None or selection.filters is not None
        if is_known and first not in (selection.first_block, began, "latest"):
            of_source.append(f"the first block is now {first}, and the state began at {began}")
        stale = engine.notes.get(STALE_NOTE, ())
        stores = [name for name in new.stores if of_source or name in stores or name in stale]
        return Difference(stores, causes + of_source or ["an earlier run went on after a change"])

    def accepting(self, notes: Mapping[str, Any], dropped: Collection[str] = ()) -> dict[str, Any]:
        """The notes that take today's pipeline for the one that filled its stores."""
        old, selection = _recorded(notes)
        selection = Selection(
            self.selection.filters or selection.filters,
            selection.declared_first_block
            if self.selection.declared_first_block is None
            else self.selection.declared_first_block,
            self.first_block(notes),
        )
        # Another pipeline may write the other stores.
        others = {
            name: own for name, own in old.stores.items() if name not in (*dropped, *self.fingerprints.stores)
        }
        modules = old.modules if others else {}
        new = Fingerprints(modules | self.fingerprints.modules, others | self.fingerprints.stores)
        return {
            FINGERPRINTS_NOTE: {"scheme": _SCHEME, **new._asdict(), **selection._asdict()},
            STALE_NOTE: [
                name
                for name in notes.get(STALE_NOTE, ())
                if name not in (*dropped, *self.fingerprints.stores)
            ],
        }

    async def settle(self, engine: Engine, on_change: str) -> None:
        """Before a run. `on_change` is the pipeline's, or "accept"."""
        notes = engine.notes
        stores, causes = self.difference(engine)
        if not stores or on_change == "accept":
            # Without a block, nothing was made under the record.
            for name, note in self.accepting({} if engine.published.head is None else notes).items():
                if note or name in notes:
                    await engine.keep_note(name, note)
        elif on_change == "stop":
            raise StateError(
                f"the state of {', '.join(map(repr, stores))} was made by another version of the pipeline: "
                f"{'; '.join(causes)}. {_CHOICES}"
            )
        else:
            await engine.keep_note(STALE_NOTE, sorted({*notes.get(STALE_NOTE, ()), *stores}))
            logger("shardstore").warning(
                "the pipeline changed, so these stores are stale: they mix the results of two versions",
                stores=stores,
                cause="; ".join(causes),
                remedy=_CHOICES,
            )


def _recorded(notes: Mapping[str, Any]) -> tuple[Fingerprints, Selection]:
    note = notes.get(FINGERPRINTS_NOTE, {})
    if note.get("scheme") != _SCHEME:
        return Fingerprints({}, {}), Selection()
    return Fingerprints(note["modules"], note["stores"]), Selection(
        *(note[name] for name in Selection._fields)
    )
