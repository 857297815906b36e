"""`import`."""

from pathlib import Path

import click

from shardstore._actors.startup import DEFAULT_UNDO_BLOCKS
from shardstore._api.opening import DEFAULT_SHARDS
from shardstore._cli.terminal import say
from shardstore._model.catalog import Catalog
from shardstore._model.store import Store
from shardstore._model.values.policies import POLICIES
from shardstore._model.values.value_types import VALUE_TYPES
from shardstore._pipeline.loading import load_pipeline
from shardstore._storage import substreams
from shardstore._storage.folders import create_from_entries
from shardstore._storage.records import Settings
from shardstore.errors import InputError


@click.command("import")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("snapshots", metavar="STORE=FILE...", nargs=-1, required=True)
@click.option(
    "--pipeline", metavar="FILE.py[:NAME]", help="Declares the stores. Those with no file start empty."
)
@click.option("--policy", type=click.Choice(POLICIES), help="Without a pipeline: the stores' policy.")
@click.option("--value-type", type=click.Choice(VALUE_TYPES), help="Without a pipeline: their value type.")
@click.option(
    "--block", type=click.IntRange(0, 2**63 - 1), help="The last block, if the files' names do not say."
)
def import_command(
    folder: Path,
    snapshots: tuple[str, ...],
    pipeline: str | None,
    policy: str | None,
    value_type: str | None,
    block: int | None,
) -> None:
    """Start a state folder from Substreams .kv or .kv.zst snapshots."""
    files = {name: Path(file) for name, _, file in (pair.partition("=") for pair in snapshots) if file}
    if len(files) != len(snapshots):
        raise InputError("give each snapshot as STORE=FILE, and each store once.")
    if pipeline is not None and not (policy or value_type):
        catalog = Catalog(load_pipeline(pipeline).stores)
    elif pipeline is None and policy and value_type:
        catalog = Catalog(Store(name, policy, value_type) for name in files)
    else:
        raise InputError(
            "a snapshot does not say what it holds. Give --pipeline, or --policy and --value-type."
        )
    entries = {
        name: substreams.read_store(file, catalog.stores[catalog.index(name)]) for name, file in files.items()
    }
    first, head = _blocks_covered(list(files.values()), block)
    counts = create_from_entries(
        folder, Settings(catalog, DEFAULT_SHARDS, DEFAULT_UNDO_BLOCKS), first, head, entries
    )
    for store in catalog.stores:
        count = f"{counts[store.name]:,} keys" if store.name in files else "no snapshot, so it starts empty"
        say(f"{store.name}: {count}")
    say(f"head {head}; indexing goes on from block {head + 1}")


def _blocks_covered(files: list[Path], block: int | None) -> tuple[int, int]:
    spans = [substreams.blocks_in_name(file) for file in files]
    if block is None and None in spans:
        raise InputError(
            f"{files[spans.index(None)]} is not named as <end>-<first>.kv, "
            "so its last block is unknown. Give --block."
        )
    lasts = {span[1] for span in spans if span} | ({block} if block is not None else set())
    if len(lasts) > 1:
        raise InputError(
            f"the snapshots end at different blocks: {sorted(lasts)}. Stores must advance together."
        )
    return min(span[0] if span else 0 for span in spans), lasts.pop()
