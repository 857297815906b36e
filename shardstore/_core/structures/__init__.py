"""The few hottest structures: native where they were compiled, and else their twins in Python.

The twins are the specification. SHARDSTORE_PURE_PYTHON=1 picks them even where there is a native build.
"""

from importlib.util import find_spec
from os import environ
from typing import TYPE_CHECKING

from shardstore._core.structures.hooks import ELSEWHERE, Counts, WriteFailed

COMPILED = environ.get("SHARDSTORE_PURE_PYTHON", "0") in ("", "0") and bool(find_spec(f"{__name__}._native"))

if TYPE_CHECKING or not COMPILED:
    from shardstore._core.shards.routing import shards_of
    from shardstore._core.structures.twin.batch import Batch
    from shardstore._core.structures.twin.changes import Changes
    from shardstore._core.structures.twin.fronts import ReaderFront, WriterFront
    from shardstore._core.structures.twin.overlay import Overlay
    from shardstore._core.structures.twin.settled import Settled
    from shardstore._core.structures.twin.shard_maps import ShardMaps
else:
    from shardstore._core.structures._native import (
        Batch,
        Changes,
        Overlay,
        ReaderFront,
        Settled,
        ShardMaps,
        WriterFront,
        shards_of,
    )

__all__ = [
    "COMPILED",
    "ELSEWHERE",
    "Batch",
    "Changes",
    "Counts",
    "Overlay",
    "ReaderFront",
    "Settled",
    "ShardMaps",
    "WriteFailed",
    "WriterFront",
    "shards_of",
]
