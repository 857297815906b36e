"""Every error that shardstore raises. All of them can be pickled."""

__all__ = [
    "BlockError",
    "DuplicateBlockError",
    "ForkError",
    "HistoryError",
    "InputError",
    "LimitError",
    "ShardstoreError",
    "StateError",
    "UnavailableError",
    "WriteError",
]


class ShardstoreError(Exception):
    """The base of all shardstore errors."""


class WriteError(ShardstoreError):
    """A write has the wrong verb, key, ordinal or value. The call had no effect."""


class LimitError(ShardstoreError):
    """A number overflowed, or something passed a documented limit."""


class BlockError(ShardstoreError):
    """A block does not fit the database, or was used at the wrong time."""


class DuplicateBlockError(ShardstoreError):
    """The block was applied before. It is safe to skip."""


class ForkError(ShardstoreError):
    """The block is on another branch than the head.

    `ancestor` is the block number to undo to, or `None` if no kept block is known to be shared.
    """

    def __init__(self, message: str, ancestor: int | None = None) -> None:
        super().__init__(message)
        self.ancestor = ancestor


class HistoryError(ShardstoreError):
    """The block or event position is not among those that are kept."""


class InputError(ShardstoreError):
    """A file, configuration, declaration, argument or name is wrong."""


class StateError(ShardstoreError):
    """The state is held by another writer, damaged, or made for other stores."""


class UnavailableError(ShardstoreError):
    """The database is closed, has stopped or cannot be reached. Open it again."""
