"""What `stats` and `digest` give."""

import hashlib
from collections.abc import Mapping
from typing import Any

from shardstore._actors.interfaces import Pin, Reads
from shardstore._core.blocks.history import Published
from shardstore._core.digest import digest_bytes
from shardstore._core.schema import Schema
from shardstore._core.shards import ledger
from shardstore._core.shards.ranges import KeyRange
from shardstore._core.structures import Counts
from shardstore._model.values.codec import pack


def stats_of(
    published: Published,
    schemas: list[Schema],
    counts: list[list[Counts]],
    depths: list[int],
    queued: int,
    notes: Mapping[str, Any],
) -> dict[str, Any]:
    """`depths` are those of the shards' mailboxes."""
    head, report = published.head, ledger.report(schemas, counts, depths)
    for name, store in report["stores"].items():
        store["stale"] = name in notes.get("stale", ())
    return {
        "head": None if head is None else head.number,
        "position": published.position,
        "undoable_blocks": published.chain.depth(),
        "queued_blocks": queued,
        **report,
    }


async def digest_of(reads: Reads, pin: Pin, schemas: list[Schema]) -> str:
    """It ends the pin."""
    whole = hashlib.sha256()
    try:
        for schema in sorted(schemas, key=lambda schema: schema.name):
            own = hashlib.sha256()
            async for keys, values in reads.pages(pin.number, schema.index, KeyRange()):
                own.update(digest_bytes(schema, keys, values))
            whole.update(pack([schema.name, own.digest()]))
    finally:
        reads.unpin(pin.number)
    return whole.hexdigest()
