"""How many rows of a Parquet file can be read at once. A few stored bytes may stand for a vast batch."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow
import pyarrow.compute

from shardstore.evm._values import TOPICS_MAX, BadValue

BATCH_ROWS = 8192
_USUAL_BYTES = 4 * 2**20
_WORST_BYTES = 32 * 2**20
_CAUTIOUS_ROWS = 16
_INFLATION_MAX = 100
_ROW_BYTES_MAX = 64 * 2**20
_TOPIC_BYTES_MAX = 1024
_SPARE_TOPICS_MAX = 10_000


def _longest_entry(reader: Any, group: int, leaf: int) -> int:
    """Reading one row as a dictionary gives all of the dictionary."""
    (column,) = next(reader.reader.iter_batches(1, [group], [leaf], use_threads=False)).columns
    while not pyarrow.types.is_dictionary(column.type):
        if not pyarrow.types.is_nested(column.type):
            return 0
        column = column.field(0) if pyarrow.types.is_struct(column.type) else column.values
    return int(pyarrow.compute.max(pyarrow.compute.binary_length(column.dictionary)).as_py() or 0)


def _holds_vast_lists(chunk: Any, count: int, longest: int, is_topics: bool) -> bool:
    if is_topics:
        return longest > _TOPIC_BYTES_MAX or chunk.num_values > TOPICS_MAX * count + _SPARE_TOPICS_MAX
    return bool(chunk.num_values * max(longest, 64) > _ROW_BYTES_MAX * count)


def rows_at_once(
    metadata: Any, group: int, leaves: Sequence[int], as_dictionaries: Callable[[], Any], is_flat: bool
) -> int:
    """For these leaf columns of a row group that has rows.

    `as_dictionaries` gives a reader that leaves dictionaries packed. If `is_flat`, each row is one log.
    """
    row_group = metadata.row_group(group)
    count, chunks = row_group.num_rows, {leaf: row_group.column(leaf) for leaf in leaves}
    size = sum(chunk.total_uncompressed_size for chunk in chunks.values())
    rows = min(BATCH_ROWS, _USUAL_BYTES * count // max(size, 1))
    for leaf, chunk in chunks.items():
        column = metadata.schema.column(leaf)
        items, size = -(-chunk.num_values // count), chunk.total_uncompressed_size
        is_inflated = size > _INFLATION_MAX * chunk.total_compressed_size
        has_long_entries = chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
        longest = max(8, column.length)
        if "DELTA_BYTE_ARRAY" in chunk.encodings:
            # Any cell may repeat the one before it, and be as long as the whole chunk.
            rows = min(rows, max(_WORST_BYTES // max(size, 1), 1 if is_inflated else _CAUTIOUS_ROWS))
        elif has_long_entries and size * chunk.num_values > _WORST_BYTES:
            longest = max(longest, _longest_entry(as_dictionaries(), group, leaf))
        if is_inflated and size > _WORST_BYTES:
            # The large cells may all lie together.
            rows = min(rows, _CAUTIOUS_ROWS)
        if column.max_repetition_level and _holds_vast_lists(chunk, count, longest, is_flat):
            raise BadValue(
                f"the lists in {chunk.path_in_schema} unpack to more than logs can hold. Export them again."
            )
        rows = min(rows, _WORST_BYTES // max(items * longest, 1))
    return int(max(rows, 1))
