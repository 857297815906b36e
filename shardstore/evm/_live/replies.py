"""Reads and merges the replies to `eth_getLogs`, keeping each block's logs in the node's order."""

from binascii import unhexlify
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain, groupby, repeat
from operator import itemgetter, lt
from typing import Any, NamedTuple

import msgspec
from eth_hash.auto import keccak

from shardstore.evm import _values
from shardstore.evm._live.json_bodies import UsualLog
from shardstore.evm._live.refusals import Unsettled
from shardstore.evm._log import Log

# Polygon's state-sync logs come last in their block, but claim transaction 0 and start again at index 0.
# Until `numbered`, their ordinals start from here.
_LATE = 2**62

_FIELDS: dict[str, Callable[[Any], Any]] = {
    "blockNumber": _values.integer,
    "blockHash": _values.word,
    "address": _values.address,
    "topics": _values.topics,
    "data": _values.data,
    "logIndex": _values.integer,
    "transactionIndex": _values.integer,
    "transactionHash": _values.word,
}
_OPTIONAL = ("blockHash", "transactionIndex", "transactionHash")
_NOT_LOGS = "the reply to eth_getLogs is not a list of logs"
_INDEXES = {hex(index): index for index in range(1024)}
_ordinal = itemgetter(0)
# Their fields are gone over several times, which is much quicker while the processor's cache holds them.
_LOGS_AT_ONCE = 256


class Found(NamedTuple):
    """A block as its logs tell of it. `timestamp` is 0 where they do not."""

    id: str
    timestamp: int
    logs: list[Log]


Finds = dict[int, Found]
"""By block number. A block without logs is left out."""


class _Rows(NamedTuple):
    """A reply's logs, each with its block's number, hash and time. The times are as they came."""

    logs: list[Log]
    numbers: list[int]
    ids: list[str | None]
    times: list[Any]

    def add(self, *columns: Sequence[Any]) -> None:
        """Takes each of `_FIELDS` in its normal form, and then the times."""
        numbers, ids, addresses, topics, data, indexes, places, hashes, times = columns
        ordinals = [index + 1 for index in indexes]
        fields = zip(ordinals, addresses, topics, data, indexes, places, hashes, strict=True)
        self.logs.extend(map(tuple.__new__, repeat(Log), fields))
        self.numbers.extend(numbers)
        self.ids.extend(ids)
        self.times.extend(times)


def _are_plain(texts: Sequence[str], size: int) -> bool:
    """Whether all are `0x` and lower-case hex, of `size` characters. It looks at a whole column at once."""
    joined, count = "".join(texts).encode(), len(texts)
    return (
        set(map(len, texts)) <= {size}
        and joined[::size] == b"0" * count
        and joined[1::size] == b"x" * count == joined.translate(None, b"0123456789abcdef")
    )


def _plain_numbers(texts: Sequence[str]) -> list[int]:
    with suppress(KeyError):
        return list(map(_INDEXES.__getitem__, texts))
    values = {text: int(text, 16) for text in set(texts) if text[:2] == "0x" and len(text) < 18}
    return list(map(values.__getitem__, texts))


def _plain_rows(reply: list[Any]) -> _Rows | None:
    """If all are in the spelling of nearly every node."""
    rows = _Rows([], [], [], [])
    with suppress(KeyError, TypeError, ValueError):
        usual = reply if type(reply[0]) is UsualLog else msgspec.convert(reply, list[UsualLog])
        for start in range(0, len(usual), _LOGS_AT_ONCE):
            numbers, ids, addresses, topics, data, indexes, places, hashes, times, removed = zip(
                *map(msgspec.structs.astuple, usual[start : start + _LOGS_AT_ONCE]), strict=True
            )
            if not (
                _are_plain([*set(ids), *hashes, *chain.from_iterable(topics)], 66)
                and _are_plain(addresses, 42)
                and max(map(len, topics)) <= _values.TOPICS_MAX
                and all(map(str.startswith, data, repeat("0x")))
                and not any(removed)
            ):
                return None
            rows.add(
                _plain_numbers(numbers),
                ids,
                addresses,
                topics,
                [unhexlify(text[2:]) for text in data],
                _plain_numbers(indexes),
                _plain_numbers(places),
                hashes,
                times,
            )
        return rows
    return None


def _any_rows(reply: list[Any]) -> _Rows:
    logs = [msgspec.to_builtins(log) if type(log) is UsualLog else log for log in reply]
    if not all(type(log) is dict and "topics" in log for log in logs):
        raise Unsettled(_NOT_LOGS)
    logs = [log for log in logs if log.get("removed") is not True]
    columns = [
        [_value(log.get(name), at, name, read) for at, log in enumerate(logs)]
        for name, read in _FIELDS.items()
    ]
    rows = _Rows([], [], [], [])
    rows.add(*columns, [log.get("blockTimestamp") for log in logs])
    return rows


def _value(value: object, at: int, name: str, read: Callable[[Any], Any]) -> Any:
    try:
        return None if name in _OPTIONAL and value in (None, "", "0x") else read(value)
    except _values.BadValue as error:
        problem = str(error).partition(". ")[0]
        raise Unsettled(
            f"the reply to eth_getLogs, log {at + 1}: {name} {_values.shown(value)} {problem}"
        ) from None


def finds_of(reply: Any, first: int, last: int) -> Finds:
    """The logs of a reply for the blocks from `first` to `last`."""
    if not isinstance(reply, list):
        raise Unsettled(_NOT_LOGS)
    if not reply:
        return {}
    logs, numbers, ids, times = _plain_rows(reply) or _any_rows(reply)
    finds: Finds = {}
    stop = 0
    for (number, block_id), run in groupby(zip(numbers, ids, strict=True)):
        start, stop = stop, stop + len(list(run))
        if (found := finds.get(number)) is None:
            # Newer nodes put the time on each log. Some of them give zero.
            has_time = times[start] not in (None, "", "0x0")
            time = _value(times[start], start, "blockTimestamp", _time) if has_time else 0
            found = finds[number] = tuple.__new__(Found, (block_id, time, logs[start:stop]))
        else:
            found.logs.extend(logs[start:stop])
        if block_id is None or block_id != found.id or not first <= number <= last:
            raise Unsettled(f"the logs given for block {number} do not fit its header or the range")
    for found in finds.values():
        if len(found.logs) > 1 and not _is_in_order(found.logs):
            found.logs[:] = _repaired(found.logs)
    return finds


def _time(value: object) -> int:
    if type(value) is str and len(value) == 10 and _are_plain([value], 10):
        return int(value, 16)
    return _values.timestamp(value)


def _rise(logs: Sequence[Log]) -> bool:
    ordinals = list(map(_ordinal, logs))
    return all(map(lt, ordinals, ordinals[1:]))


def _is_in_order(logs: Sequence[Log]) -> bool:
    return _rise(logs) and (logs[-1].transaction_index != 0 or not logs[-2].transaction_index)


def _place(log: Log) -> tuple[int, int]:
    return (log.ordinal, 0) if log.ordinal >= _LATE else (log.transaction_index or 0, log.log_index)


def _late(logs: Iterable[Log]) -> list[Log]:
    return [log._replace(ordinal=_LATE + at) for at, log in enumerate(logs)]


def _repaired(logs: list[Log]) -> list[Log]:
    """Logs that are shuffled, repeated, numbered anew in each transaction, or followed by late ones."""
    last, cut = logs[-1], len(logs)
    while last.transaction_index == 0 and cut and logs[cut - 1][5:] == last[5:]:
        cut -= 1
    early = logs[:cut]
    is_apart = last.transaction_hash is None or all(log[6] != last.transaction_hash for log in early)
    if 0 < cut < len(logs) and is_apart and early == sorted(early, key=_place):
        return [*dict.fromkeys(early), *_late(logs[cut:])]
    return sorted(dict.fromkeys(logs), key=_place)


def merged(answers: Sequence[Finds]) -> Finds:
    """The logs of several queries, each once."""
    if len(answers) == 1:
        return answers[0]
    finds: Finds = {}
    parts: dict[int, list[list[Log]]] = {}
    for answer in answers:
        for number, found in answer.items():
            known = finds.setdefault(number, found)
            if known.id != found.id:
                raise Unsettled(f"block {number} was replaced while its logs were fetched")
            if known is not found:
                parts.setdefault(number, [known.logs]).append(found.logs)
    for number, lists in parts.items():
        finds[number] = finds[number]._replace(logs=_union(number, finds[number].id, lists))
    return finds


def _union(number: int, block_id: str, lists: list[list[Log]]) -> list[Log]:
    logs = sorted(set(chain.from_iterable(lists)), key=_place)
    if logs[0].transaction_index != 0 and logs[-1].ordinal < _LATE and _rise(logs):
        return logs
    # A late log that is alone in its reply shows only by its transaction's hash, which bor derives so.
    derived = keccak(b"matic-bor-receipt-" + number.to_bytes(8) + bytes.fromhex(block_id[2:]))
    late_hashes = {log.transaction_hash for log in logs if log.ordinal >= _LATE} - {None} | {
        "0x" + derived.hex()
    }
    counts: Counter[tuple[bool, Log]] = Counter()
    for part in lists:
        counts |= Counter(
            (
                log.ordinal >= _LATE or log.transaction_hash in late_hashes,
                log._replace(ordinal=log.log_index + 1),
            )
            for log in part
        )
    ordered = sorted(counts.elements(), key=lambda pair: _place(pair[1]))
    return [log for is_late, log in ordered if not is_late] + _late(
        log for is_late, log in ordered if is_late
    )


def narrowed(finds: Finds, select: Callable[[list[Log]], list[Log]]) -> Finds:
    return {
        number: Found(found.id, found.timestamp, logs)
        for number, found in finds.items()
        if (logs := select(found.logs))
    }


def numbered(logs: list[Log]) -> list[Log]:
    """One block's logs with their final ordinals: by position, where indexes do not give the order."""
    if logs and logs[0].ordinal >= _LATE:
        logs = [log._replace(ordinal=log.log_index + 1) for log in logs]
    if len(logs) > 1 and (logs[-1].ordinal >= _LATE or not _rise(logs)):
        return [log._replace(ordinal=position) for position, log in enumerate(logs, 1)]
    return logs
