"""Logs that have a decoder's topic and do not decode."""

import logging
from collections import Counter

from shardstore._omissions import OF_THIS_BLOCK, Omission
from shardstore.evm._log import Log
from shardstore.evm._logging import report

TRANSFER = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
_APPROVAL = "0x8c5be1e5ebec7d5bd14f71427d1e84f3dd0314c0f7b2291e5b200ac8c7c3b925"
# The topics and the bytes of data of these two events, in ERC-20 and in ERC-721.
_TOKEN_LAYOUTS = {3: (4, 0), 4: (3, 32)}
_REMEDY = (
    "If they matter, declare an evm.Event as their contract does, or read their topics and data by hand."
)

_outside_runs: Counter[str] = Counter()


def note_malformed(signature: str, log: Log, problem: str) -> bool:
    """Counts a log that is left out. Returns `False`, to end a comprehension's condition."""
    subject = f"malformed logs of {signature}"
    where = "" if log.transaction_hash is None else f" in transaction {log.transaction_hash}"
    cause = f"the log of {log.address} with ordinal {log.ordinal}{where} {problem}"
    if (omissions := OF_THIS_BLOCK.get()) is not None:
        omissions.append(Omission(subject, (log.ordinal, log.address, log.transaction_hash), cause, _REMEDY))
        return False
    _outside_runs[subject] += 1
    if str(count := _outside_runs[subject]).rstrip("0") == "1":
        level = logging.WARNING if count == 1 else logging.INFO
        report(level, f"left out {subject}", count=count, cause=cause, remedy=_REMEDY)
    return False


def note_other_topics(signature: str, log: Log, topic_count: int) -> bool:
    """For a log with another number of topics, unless it is the other token standard's."""
    layout = len(log.topics), len(log.data)
    if log.topics[0] in (TRANSFER, _APPROVAL) and layout == _TOKEN_LAYOUTS.get(topic_count):
        return False
    problem = f"has {layout[0]} topics, not {topic_count}, so other parameters are indexed"
    return note_malformed(signature, log, problem)
