"""JSON files: logs, and the replies, receipts and blocks that hold them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, repeat
from typing import Any

from shardstore.errors import InputError
from shardstore.evm._files.batch import Batch, Cells, Columns, File, Form, by_field
from shardstore.evm._files.columns import numbered, plain_integers
from shardstore.evm._files.content import CHUNK_BYTES, Content
from shardstore.evm._files.fields import Fields, are_of_blocks, fields_of, missing_for_logs, plain_name
from shardstore.evm._files.json_text import DECODER, JsonText
from shardstore.evm._files.lines import Chunk, Scanned, split_lines, unparsed
from shardstore.evm._values import BadValue, shown

_INHERITED = ("block_number", "block_hash", "block_timestamp", "transaction_index", "transaction_hash")
_CONTAINERS = ("result", "logs", "receipts", "params")
_HEADER_FIELDS = ("block_number", "block_hash", "parent_hash", "block_timestamp")
_DEPTH_MAX = 16


@dataclass(frozen=True, slots=True)
class _Shape:
    """What the keys of an object say about it."""

    fields: Fields
    key_of: dict[str, str]
    used_fields: tuple[str, ...]
    is_log: bool
    is_block: bool


@lru_cache(maxsize=256)
def _shape(keys: tuple[str, ...]) -> _Shape:
    fields = fields_of(keys)
    key_of = {field: key for field, key in zip(fields, keys, strict=True) if field}
    key_of |= {name: key for key in keys if (name := plain_name(key)) in (*_CONTAINERS, "error")}
    is_log = "topics" in fields or "topic0" in fields
    return _Shape(fields, key_of, tuple(key_of), is_log, are_of_blocks(fields))


def _check_log(fields: Fields) -> None:
    if missing := missing_for_logs(fields):
        raise BadValue(f"the log has no {' or '.join(missing)}. Export the logs with all their fields.")


def _not_a_log(value: object) -> BadValue:
    what = f"an object with the keys {shown(', '.join(value))}" if isinstance(value, dict) else shown(value)
    return BadValue(
        f"{what} is not a log, a receipt, a block or a JSON-RPC reply. A log has topics and data. "
        "Remove it, or leave the file out."
    )


@dataclass(frozen=True)
class JsonLines(Form):
    """Each line is one log, whose keys may differ from line to line."""

    fields: Fields = ("block_number", "block_hash")

    def columns(self, batch: Batch) -> Columns:
        logs = self._parse(batch)
        keys = list(map(tuple, logs))
        shapes: dict[tuple[str, ...], _Shape] = {}
        for one in dict.fromkeys(keys):
            try:
                shapes[one] = _shape(one)
                _check_log(shapes[one].fields)
            except BadValue as error:
                raise batch.error(keys.index(one), str(error)) from None
        if len(shapes) == 1:
            return by_field(shapes[keys[0]].fields, list(map(dict.values, logs)))  # type: ignore[arg-type]
        fields = {field for shape in shapes.values() for field in shape.fields if field}
        lookups = [shapes[one].key_of for one in keys]
        return {
            field: [log.get(key_of.get(field)) for log, key_of in zip(logs, lookups, strict=True)]
            for field in fields
        }

    def _parse(self, batch: Batch) -> list[dict[Any, Any]]:
        # One array parses faster than its lines, because the keys are made once.
        with suppress(ValueError, RecursionError):
            logs: list[Any] = DECODER.decode(f"[{b','.join(batch.records).decode(errors='replace')}]")
            if len(logs) == len(batch) and set(map(type, logs)) == {dict}:
                return logs
        logs = []
        for at, line in enumerate(batch.records):
            try:
                logs.append(DECODER.decode(line.decode(errors="replace")))
            except (ValueError, RecursionError) as error:
                problem = (
                    f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
                )
                raise batch.error(
                    at, f"this is not valid JSON ({problem}). Correct it, or export it again."
                ) from None
        return logs


def _line_numbers(chunk: Chunk) -> list[int] | None:
    """Each line's block number, or `None` unless each line is plainly one log with no object within."""
    lines = chunk.lines
    try:
        shape = _shape(tuple(DECODER.decode(lines[0].decode())))
    except (ValueError, TypeError, RecursionError):
        return None
    if missing_for_logs(shape.fields) or "parent_hash" in shape.fields:
        return None
    topics = (shape.key_of.get("topics") or shape.key_of["topic0"]).encode(errors="replace")
    if any(map(bytes.rfind, lines, repeat(b"{"))) or not all(map(bytes.endswith, lines, repeat(b"}"))):
        return None
    if -1 in map(bytes.find, lines, repeat(topics)):
        return None
    key = re.escape(json.dumps(shape.key_of["block_number"])[1:].encode())
    pattern = re.compile(key + rb'(?<="%b) ?: ?"?(\w+)"? ?[,}]' % key)
    with suppress(TypeError, ValueError):
        found = [match[1] for match in map(pattern.search, lines) if match]
        if len(found) == len(lines):
            return plain_integers(b"\n".join(found).decode().split("\n"))
    return None


class _Walker:
    """Finds the logs and block headers in JSON values, and gathers them into batches."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._rows: dict[Fields, tuple[list[Any], list[int]]] = {}
        self._has_address: set[bool] = set()
        self._line = self._log = 0

    def batches(self, text: JsonText) -> Iterator[Batch]:
        flushed = 0
        for value, line in text.values():
            if line != self._line:
                self._line, self._log = line, 0
            try:
                self._walk(value, {}, 0)
            except BadValue as error:
                raise self._error(error) from None
            if text.characters_read - flushed > CHUNK_BYTES:
                yield from self._flush(text.characters_read - flushed)
                flushed = text.characters_read
        yield from self._flush(text.characters_read - flushed)

    def _error(self, error: BadValue) -> InputError:
        return self._file.error(str(error), self._line, self._log and self._log + 1)

    def _flush(self, size: int) -> Iterator[Batch]:
        gathered, self._rows = self._rows, {}
        count = sum(len(places) for _, places in gathered.values())
        for fields, (rows, places) in gathered.items():
            yield numbered(Batch(Cells(fields), rows, [], places, self._file.labels, size / count))

    def _add(self, fields: Fields, cells: tuple[Any, ...], log: int) -> None:
        gathered = self._rows.get(fields) or self._rows.setdefault(fields, ([], []))
        gathered[0].append(cells)
        gathered[1].append(self._file.place(self._line, log))

    def _walk(self, value: Any, inherited: dict[str, Any], depth: int) -> None:
        if isinstance(value, list) and depth < _DEPTH_MAX:
            for item in value:
                self._walk(item, inherited, depth + 1)
            return
        if not isinstance(value, dict) or depth >= _DEPTH_MAX:
            raise _not_a_log(value)
        shape = _shape(tuple(value))
        fields, values = shape.used_fields, tuple(map(value.__getitem__, shape.key_of.values()))
        if shape.is_log:
            if inherited and (absent := tuple(field for field in inherited if field not in shape.key_of)):
                fields, values = fields + absent, (*values, *map(inherited.get, absent))
            self._add_log(fields, values, is_nested=depth > 0)
            return
        cells = dict(zip(fields, values, strict=True))
        _check_reply(cells, value)
        if shape.is_block:
            self._add(_HEADER_FIELDS, tuple(map(cells.get, _HEADER_FIELDS)), 0)
        contents = [cells[name] for name in _CONTAINERS if name in cells]
        if isinstance(cells.get("block_number"), dict):
            # The key is `block`, and holds the header of the logs beside it.
            contents.append(cells.pop("block_number"))
        if isinstance(transactions := value.get("transactions"), list):
            receipts = (one.get("receipt", one) for one in transactions if isinstance(one, dict))
            contents += [one for one in receipts if isinstance(one, dict) and "logs" in one]
        if not contents and not shape.is_block:
            raise _not_a_log(value)
        inherited = inherited | {field: cells[field] for field in _INHERITED if field in cells}
        for content in contents:
            self._walk(content, inherited, depth + 1)

    def _add_log(self, fields: Fields, cells: tuple[Any, ...], is_nested: bool) -> None:
        if fields not in self._rows:
            _check_log(fields)
            self._has_address.add("address" in fields)
            if len(self._has_address) > 1:
                raise BadValue("some logs of this file have an address, and some do not. Fill it in.")
        self._log += 1
        self._add(fields, cells, self._log if is_nested or self._log > 1 else 0)


def _check_reply(cells: dict[str, Any], reply: dict[str, Any]) -> None:
    error = cells.get("error")
    # Etherscan puts its errors where the logs would be.
    if error is None and reply.get("status") == "0" and "result" in cells and cells["result"] != []:
        error = f"{reply.get('message')}: {cells['result']}"
    if error is not None:
        if isinstance(error, dict):
            error = f"{error.get('message')} (code {error.get('code')})"
        raise BadValue(f"this is an error reply, not logs: {str(error)[:300]}. Fetch these logs again.")
    if cells.get("result", ()) is None:
        raise BadValue(
            "the reply's result is null: the node did not have the block or receipt. Fetch it again."
        )


def scan_json(content: Content) -> Iterator[Scanned]:
    """Takes lines unparsed for as long as each is one log, and walks through all that follows."""
    blocks, line, offset, rest = content.blocks(), 1, 0, b""
    for block in blocks:
        if not offset and block.startswith(b"\xef\xbb\xbf"):
            block, offset = block[3:], 3
        rest += block
        text = rest[: rest.rfind(b"\n") + 1]
        # Blank lines at the end wait for the next round, so that they do not spoil this one.
        text = text[: text.find(b"\n", len(text.rstrip())) + 1]
        chunk = Chunk(text, split_lines(text), line, offset)
        if not chunk.lines or not (numbers := _line_numbers(chunk)):
            break
        yield unparsed(content, chunk, JsonLines(), numbers)
        line, offset, rest = line + len(numbers), offset + len(text), rest[len(text) :]
    for batch in _Walker(content.file).batches(JsonText(content.file, chain([rest], blocks), line)):
        yield batch, None
