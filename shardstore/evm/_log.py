"""One event that a contract emitted."""

from typing import NamedTuple


class Log(NamedTuple):
    """One EVM log. Hex text is lower case, with `0x`.

    `ordinal` is the log's place in its block, to pass to a store's verbs. It is `log_index + 1`, which
    keeps 0 for the block's start; where indexes restart in each transaction, it is the position in the
    block, counted from 1. The transaction's index and hash are `None` if the source does not give them.

    In a generated chain the first four fields are enough: `Log(1, token, (topic0, sender, recipient), data)`.
    """

    ordinal: int
    address: str
    topics: tuple[str, ...]
    data: bytes = b""
    log_index: int = 0
    transaction_index: int | None = None
    transaction_hash: str | None = None
