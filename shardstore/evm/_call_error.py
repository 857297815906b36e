"""The one error of a contract call that is the contract's doing."""

from shardstore.errors import ShardstoreError


class CallError(ShardstoreError):
    """A contract reverted, has no code, or gave an answer that does not decode. `default=` avoids it."""
