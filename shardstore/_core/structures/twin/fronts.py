"""The bases that hold a writer's and a reader's fields.

The native ones also answer the commonest calls themselves. Here the methods of `Writer` and `Reader` do.
`_reads` counts the keys that were read, for a profile.
"""

from typing import Any


class WriterFront:
    __slots__ = ("_batch", "_block", "_reads", "_schema")

    def __init__(self, block: Any, schema: Any, batch: Any, /) -> None:
        self._block = block
        self._schema = schema
        self._batch = batch
        self._reads = 0


class ReaderFront:
    __slots__ = ("_block", "_changes", "_job", "_lookup", "_present", "_reads", "_schema")

    def __init__(self, block: Any, schema: Any, changes: Any, lookup: Any, present: Any, job: Any, /) -> None:
        self._block = block
        self._schema = schema
        self._changes = changes
        self._lookup = lookup
        self._present = present
        self._job = job
        self._reads = 0
