"""The order and the ordinals of one block's logs."""

from operator import itemgetter

from shardstore.evm._log import Log

_ordinal = itemgetter(0)
_transaction_index = itemgetter(5)
_transaction_and_index = itemgetter(5, 4)


def sort_by_index(logs: list[Log]) -> bool:
    """Sorts `logs` by log index, and says whether that settles it: no repeats, and transactions in order."""
    logs.sort(key=_ordinal)
    if len(set(map(_ordinal, logs))) < len(logs):
        return False
    transactions = [index for index in map(_transaction_index, logs) if index is not None]
    return transactions == sorted(transactions)


def renumbered(logs: list[Log]) -> list[Log]:
    """The logs of a block whose indexes restart in each transaction, numbered by position."""
    ordered = sorted(logs, key=_transaction_and_index)
    return [log._replace(ordinal=position) for position, log in enumerate(ordered, 1)]
