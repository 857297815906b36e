"""The fingerprints of a pipeline's modules and stores."""

from collections.abc import Iterable
from typing import NamedTuple

from shardstore._model.store import described
from shardstore._pipeline.change.describing import DataTexts, digest_of
from shardstore._pipeline.graph import Step, upstream_of


class Fingerprints(NamedTuple):
    """That of a module covers only itself. That of a store covers all modules upstream of it too."""

    modules: dict[str, str]
    stores: dict[str, str]


class Selection(NamedTuple):
    """What a run knows of which events it is given. `None` is for what nobody stated.

    `declared_first_block` is that of the pipeline's source, and `first_block` that of an option.
    """

    filters: str | None = None
    declared_first_block: int | str | None = None
    first_block: int | str | None = None


def fingerprints_of(steps: list[Step], known: dict[str, str]) -> Fingerprints:
    """`known` keeps each module's, since a run may change the data that handlers name."""
    chained: dict[str, str] = {}
    data: DataTexts = {}
    for step in steps:
        name = step.module.name
        if name not in known:
            known[name] = _own(step, data)
        chained[name] = digest_of(known[name], {one: chained.get(one) for one in step.inputs})
    stores = {step.module.name: chained[step.module.name] for step in steps if step.module.store is not None}
    return Fingerprints({name: known[name] for name in chained}, stores)


def changed_modules(
    steps: list[Step], stores: Iterable[str], old: Fingerprints, new: Fingerprints
) -> list[str]:
    names = [step.module.name for step in upstream_of(steps, stores)]
    return [name for name in names if old.modules.get(name) != new.modules[name]]


def _own(step: Step, data: DataTexts) -> str:
    module, store = step.module, step.module.store
    if store is None:
        return digest_of(module.function, module.version, data=data)
    windows = sorted(store.windows, key=lambda window: window.segment)
    return digest_of(module.function, module.version, described(store), windows, data=data)
