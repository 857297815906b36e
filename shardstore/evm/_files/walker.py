"""Finds logs and block headers by their shape, at any depth of nested lists and objects.

Most of a wrapper may be anything. But a value at the top of a file, and each item of `logs`, `receipts` or
a reply's `result`, is *expected* to be or hold logs, a header or an empty list of them. Else it is refused.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from shardstore.evm._files.batch import File, RawBatch
from shardstore.evm._files.fields import LOG_WORDS, LOGS_IN_TEXT, missing_for_logs
from shardstore.evm._files.frames import frame_of
from shardstore.evm._files.gatherer import Gatherer
from shardstore.evm._files.json_text import DECODER, LISTS
from shardstore.evm._files.replies import check_reply
from shardstore.evm._files.shapes import (
    BLOCK_NAME,
    OTHER_BLOCK_NAME,
    Shape,
    Whereabouts,
    cells_of_log,
    is_transaction,
    shape_of,
    whereabouts_of,
    within,
)
from shardstore.evm._values import BadValue, shown

_CONTAINERS = frozenset({dict, *LISTS})
_LOGS_NAME = re.compile("(log|event|receipt)s$")
_LIST_NAME = re.compile(
    rf"{_LOGS_NAME.pattern}|^(results?|items|data|rows|records|values?|nodes?|edges|blocks|[0-9]+)$"
)
_HASH = re.compile("[0-9a-fA-F]{64}|^[A-Za-z0-9+/_-]{43}=$")  # or in base64, as protobuf's JSON has it
_ADDRESS = re.compile("0x[0-9a-fA-F]{40}|[A-Za-z0-9+/_-]{27}=")
_UNNAMED_FIELDS_MAX = 16
_HASH_CHARACTERS = 66  # a list of hashes refers to logs, and holds none
_EMBEDDED_CHARACTERS_MAX = 8 * 2**20

_missing = lru_cache(maxsize=256)(missing_for_logs)


@lru_cache(maxsize=256)
def _is_flat(kinds: tuple[type, ...], has_list_of_topics: bool) -> bool:
    """Whether an object with members of these types has no more in it than a list of topics."""
    return [kind for kind in kinds if kind in _CONTAINERS] == [list] * has_list_of_topics


def _text_about_logs(cell: object) -> str | None:
    if type(cell) is bytes and cell.lstrip().startswith((b"[", b"{")):
        cell = cell.decode(errors="replace")
    return cell if type(cell) is str and not cell.startswith("0x") and LOG_WORDS.search(cell) else None


def _is_null_refused(name: str) -> bool:
    return name == "logs" or name.endswith(("receipts", "receipt"))


def _null(name: str) -> BadValue:
    return BadValue(f"{name} is null, so its logs are missing. Fetch them again.")


def incomplete_log(missing: list[str]) -> str:
    return f"the log has no {' or '.join(missing)}. Export the logs with all their fields."


def _not_a_log(value: object) -> str:
    if isinstance(value, dict) and isinstance(value.get("result"), str | int):
        value = value["result"]
    what = f"an object with the keys {shown(', '.join(value))}" if isinstance(value, dict) else shown(value)
    return (
        f"{what} is not a log or a block header, and holds none. A log has topics and data. "
        "Remove it, or leave the file out."
    )


def _is_address(cell: object) -> bool:
    return (
        len(cell) == 20
        if isinstance(cell, bytes)
        else isinstance(cell, str) and bool(_ADDRESS.fullmatch(cell))
    )


def _unnamed_log(items: object) -> dict[str, Any] | None:
    """The address and the data, if the items are those and the topics, as in a receipt's RLP."""
    if type(items) is not list or not 3 <= len(items) <= _UNNAMED_FIELDS_MAX:
        return None
    for at, topics in enumerate(items):
        if type(topics) is list and topics and all(type(one) is str and _HASH.search(one) for one in topics):
            address = next(filter(_is_address, items), None)
            texts = [one for one in items[at + 1 :] + items[:at] if type(one) is str and one is not address]
            if address and texts:
                return {"address": address, "data": texts[0]}
    return None


def _is_opaque(value: object) -> bool:
    """Whether it may be logs in some encoding: long text or bytes, or a row without names."""
    if type(value) is list:
        return any(map(_is_address, value)) or {list, str} <= set(map(type, value))
    return isinstance(value, str | bytes) and len(value) > _HASH_CHARACTERS


def _resembles_a_log(value: dict[str, Any], shape: Shape) -> bool:
    """A filter has topics too, and a contract's documentation any key."""
    cells = {field: value[key] for field, key in shape.key_of.items()}
    is_index_of_transaction = shape.is_transaction and shape.name_of("log_index") == "index"
    index = cells.get("log_index")
    if type(index) in (int, str) and str(index)[:1].isdigit() and not is_index_of_transaction:
        return True
    for topics in (value[key] for key, name in shape.names.items() if "topic" in name):
        first = topics[0] if type(topics) is list and topics else topics
        if isinstance(first, bytes) or (isinstance(first, str) and _HASH.search(first)):
            has_data = any(name.endswith("data") for name in shape.names.values())
            return has_data or "block_number" in cells or "transaction_hash" in cells
    is_data = isinstance(cells.get("data"), str | bytes)
    return is_data and _is_address(cells.get("address")) and not shape.is_transaction


class Walker:
    """`items` iterates over a list of either kind. Methods that walk say whether they found anything."""

    def __init__(
        self, file: File, add: Callable[[RawBatch], None], items: Callable[[Any], Iterable[Any]] = iter
    ) -> None:
        self._gatherer = Gatherer(file, add)
        self._from_path = dict(file.cells)
        self._items = items
        self._top: object = None
        self._is_within_log = False
        self._is_text_of_log = False

    def read(self, values: Iterable[tuple[Any, int]]) -> None:
        """Takes each value of a file, with its line."""
        gatherer = self._gatherer
        for self._top, line in values:
            gatherer.start_line(line)
            try:
                self._walk(self._top, "", self._from_path, True)
            except BadValue as error:
                raise gatherer.error(error) from None
            except RecursionError:
                raise gatherer.error("this value is nested too deeply. Export the logs alone.") from None
            gatherer.end_value()
        gatherer.finish()

    def _walk(self, value: Any, name: str, around: Whereabouts, is_expected: bool) -> bool:
        """`name` is the plain name of the nearest key above the value."""
        kind, near_misses = type(value), self._gatherer.near_miss_count
        if (
            kind in _CONTAINERS
            and not len(value)
            and (_LIST_NAME.search(name) or (is_expected and kind is list))
        ):
            return True
        if kind is dict:
            found = self._object(value, name, around, is_expected)
        elif kind in LISTS:
            found = self._list(value, name, around, is_expected)
        elif text := _text_about_logs(value):
            found = self._text(text, name, around, is_expected)
        else:
            found = False
        if is_expected and not found:
            raise BadValue(_not_a_log(value))
        is_unnoticed = not (found or self._is_within_log) and near_misses == self._gatherer.near_miss_count
        if is_unnoticed and "block_number" in around and _LOGS_NAME.search(name) and _is_opaque(value):
            self._gatherer.add_near_miss({}, None)
        return found

    def _list(self, items: Any, name: str, around: Whereabouts, is_expected: bool) -> bool:
        if not self._is_within_log and (unnamed := _unnamed_log(items)):
            # Elsewhere it may well be the arguments of a call.
            is_error = is_expected or bool(_LOGS_NAME.search(name))
            problem = incomplete_log(["names for its fields"]) if is_error else None
            self._gatherer.add_near_miss(unnamed, problem)
            return is_error
        found = False
        for item in self._items(items):
            if item is None and name.endswith("receipts") and not (is_expected or self._is_within_log):
                raise _null(f"one of {name}")
            found |= self._walk(item, name, around, is_expected)
        return found

    def _text(self, text: str, name: str, around: Whereabouts, is_expected: bool) -> bool:
        """Queues and webhooks carry JSON as a string."""
        if self._is_within_log and not self._is_text_of_log:
            self._is_text_of_log, path = True, self._gatherer.path
            try:
                self._text(text, name, around, False)
            except (BadValue, RecursionError):
                self._gatherer.add_near_miss({}, None)
            self._is_text_of_log, self._gatherer.path = False, path
            return False
        value = None
        if len(text) <= _EMBEDDED_CHARACTERS_MAX:
            with suppress(ValueError):
                value = DECODER.decode(text)
        if value is not None:
            return self._walk(value, name, around, is_expected)
        if LOGS_IN_TEXT.search(text.encode(errors="replace")):
            raise BadValue(
                f"the text {shown(text)} holds logs, but is not JSON or is too long. Save them as JSON."
            )
        return False

    def _add_log(self, fields: tuple[str, ...], cells: tuple[Any, ...], value: object) -> None:
        if self._is_text_of_log:
            # A contract chooses the text of its arguments, so what that spells must never become a log.
            self._gatherer.add_near_miss(dict(zip(fields, cells, strict=True)), None)
        else:
            self._gatherer.add_log(fields, cells, value is not self._top)

    def _member(self, member: Any, name: str, around: Whereabouts, is_expected: bool) -> bool:
        gatherer = self._gatherer
        above = gatherer.path
        # The keys of a map of rows tell no more than the places in a list.
        gatherer.path = above if name.isdigit() or name.startswith("0x") else (*above, name)
        found = self._walk(member, name, around, is_expected)
        gatherer.path = above
        return found

    def _object(self, value: dict[str, Any], name: str, around: Whereabouts, is_expected: bool) -> bool:
        shape = shape_of(tuple(value))
        is_listed = "topics" in shape.key_of and type(value[shape.key_of["topics"]]) is list
        if shape.has_topics and not shape.problem and _is_flat(tuple(map(type, value.values())), is_listed):
            fields, cells = shape.used_fields, tuple(map(value.__getitem__, shape.key_of.values()))
            if not around.keys() <= shape.key_of.keys():
                whole = within(around, dict(zip(fields, cells, strict=True)))
                fields, cells = tuple(whole), tuple(whole.values())
            if not _missing(fields):
                self._add_log(fields, cells, value)
                for key in shape.unused_keys:
                    if _text_about_logs(value[key]):
                        self._within_log(value, shape, dict(zip(fields, cells, strict=True)))
                        break
                return True
        if frame := frame_of(value, shape, self._items):
            found = not len(value[frame.keys[-1]])
            for row in frame.rows:
                found |= self._walk(row, name or "rows", around, is_expected)
            rest = {key: member for key, member in value.items() if key not in frame.keys}
            return self._wrapper(rest, shape_of(tuple(rest)), name, around, is_expected) or found
        if (shape.has_topics or "log_index" in shape.key_of) and self._nested_log(value, shape, around):
            return True
        found = self._wrapper(value, shape, name, around, is_expected)
        # An empty list among a decoded log's arguments does not make it a wrapper.
        if found and shape.name_of("log_index") in (None, "index"):
            return True
        return self._near_miss(value, shape, around, is_expected) or found

    def _nested_log(self, value: dict[str, Any], shape: Shape, around: Whereabouts) -> bool:
        cells = within(around, cells_of_log(value, shape))
        if _missing(tuple(cells)):
            return False
        if shape.problem:
            raise BadValue(shape.problem)
        for field, cell in cells.items():
            if type(cell) in _CONTAINERS and (field != "topics" or type(cell) is not list):
                raise BadValue(f"{field} {shown(cell)} is not a single value. Correct it.")
        self._add_log(tuple(cells), tuple(cells.values()), value)
        self._within_log(value, shape, cells)
        return True

    def _within_log(self, log: dict[str, Any], shape: Shape, cells: dict[str, Any]) -> None:
        """Its transaction may list other logs, but its decoded arguments may have any names."""
        block = {field: cells[field] for field in cells if field.startswith("block")}
        was_within_log, self._is_within_log = self._is_within_log, True
        for key, member in log.items():
            if (type(member) in _CONTAINERS or _text_about_logs(member)) and key != shape.key_of.get(
                "topics"
            ):
                self._member(member, shape.names[key], block, False)
        self._is_within_log = was_within_log

    def _near_miss(self, value: dict[str, Any], shape: Shape, around: Whereabouts, is_expected: bool) -> bool:
        """An object with no log in it may be a part of one, such as its decoded form."""
        if (self._is_within_log and not self._is_text_of_log) or not (
            (is_near := _resembles_a_log(value, shape)) or is_expected
        ):
            return False
        cells = within(around, {field: value[key] for field, key in shape.key_of.items()})
        if shape.has_topics and not self._is_text_of_log:
            self._gatherer.add_near_miss(cells, shape.problem or incomplete_log(_missing(tuple(cells))))
            return True
        if is_near:
            self._gatherer.add_near_miss(cells, _not_a_log(value) if is_expected else None)
        return is_near and is_expected

    def _wrapper(
        self, value: dict[str, Any], shape: Shape, name: str, around: Whereabouts, is_expected: bool
    ) -> bool:
        own = shape
        if "data" in shape.key_of and type(value[shape.key_of["data"]]) in _CONTAINERS:
            own = shape_of(tuple(key for key in value if key != shape.key_of["data"]))
        is_of_transaction = is_transaction(own, name)
        is_reply = (is_expected and not is_of_transaction) or name == "params" or "jsonrpc" in value
        if is_reply or (_LOGS_NAME.search(name) and value.keys() <= {"id", "error"}):
            check_reply(value, shape)
        members = [
            (shape.names[key], member)
            for key, member in value.items()
            if type(member) in _CONTAINERS
            or (_LOGS_NAME.search(shape.names[key]) and _is_opaque(member))
            or (_is_null_refused(shape.names[key]) if member is None else _text_about_logs(member))
        ]
        found = False
        if members:
            around = within(around, whereabouts_of(value, own, name))
        for inner_name, member in members:
            if member is None:
                # Go writes null for a transaction's empty list.
                if not (self._is_within_log or (is_of_transaction and inner_name == "logs")):
                    raise _null(inner_name)
                found = True
                continue
            is_for_logs = inner_name in ("logs", "receipts") and (is_expected or "block_number" in around)
            is_for_logs |= inner_name == "result" and is_reply
            if inner_name in ("header", "block", "result") and OTHER_BLOCK_NAME.search(name):
                inner_name, is_for_logs = name, False
            found |= self._member(member, inner_name, around, is_for_logs and not self._is_within_log)
        if own.is_header and self._is_header_of_chain(own, name, is_expected, found):
            if own.problem:
                raise BadValue(own.problem)
            self._gatherer.add_header({field: value[key] for field, key in own.key_of.items()})
            return True
        return found

    def _is_header_of_chain(self, shape: Shape, name: str, is_expected: bool, has_logs: bool) -> bool:
        """An uncle, or the node's latest block, would change the branch or move the state past the files."""
        if is_transaction(shape, name) and (shape.name_of("block_hash") == "hash" or not is_expected):
            return False
        if self._is_within_log or OTHER_BLOCK_NAME.search(name):
            return False
        return is_expected or has_logs or bool(BLOCK_NAME.search(name) or _LIST_NAME.search(name))
