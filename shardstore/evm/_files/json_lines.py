"""JSON files. Lines that are each one log stay unparsed until a piece is read; all else is walked."""

import json
import re
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

from shardstore.evm._files.batch import Columns, File, Form, RawBatch, by_field
from shardstore.evm._files.columns import plain_integers
from shardstore.evm._files.content import Content
from shardstore.evm._files.fields import TOPIC_FIELDS, Fields, missing_for_logs
from shardstore.evm._files.json_text import JsonText
from shardstore.evm._files.lines import Chunk, split_lines, unparsed
from shardstore.evm._files.shapes import Shape, shape_of
from shardstore.evm._files.spool import Spool
from shardstore.evm._files.walker import Walker, incomplete_log

_FLAT_DECODER = json.JSONDecoder(parse_float=str)


@dataclass(frozen=True)
class JsonLines(Form):
    """Each line is one log, whose keys may differ from line to line."""

    fields: Fields = ("block_number", "block_hash")
    is_text = True

    def columns(self, batch: RawBatch) -> Columns:
        logs = self._parse(batch)
        keys = list(map(tuple, logs))
        shapes: dict[tuple[str, ...], Shape] = {}
        for one in dict.fromkeys(keys):
            shape = shapes[one] = shape_of(one)
            if (missing := missing_for_logs(shape.fields)) or shape.problem:
                raise batch.error(keys.index(one), shape.problem or incomplete_log(missing))
        if len(shapes) == 1:
            return by_field(shapes[keys[0]].fields, list(map(dict.values, logs)))  # type: ignore[arg-type]
        fields = {field for shape in shapes.values() for field in shape.fields if field}
        lookups = [shapes[one].key_of for one in keys]
        columns: dict[str, Any] = {
            field: [log.get(key_of.get(field)) for log, key_of in zip(logs, lookups, strict=True)]
            for field in fields
        }
        for at, key_of in enumerate(lookups if "topics" in fields else ()):
            if "topics" not in key_of:
                columns["topics"][at] = [logs[at].get(key_of.get(field)) for field in TOPIC_FIELDS]
        return columns

    def _parse(self, batch: RawBatch) -> list[dict[Any, Any]]:
        # One array parses faster than its lines, because the keys are made once.
        with suppress(ValueError, RecursionError):
            logs: list[Any] = _FLAT_DECODER.decode(f"[{b','.join(batch.records).decode(errors='replace')}]")
            if len(logs) == len(batch) and set(map(type, logs)) == {dict}:
                return logs
        logs = []
        for at, line in enumerate(batch.records):
            try:
                logs.append(_FLAT_DECODER.decode(line.decode(errors="replace")))
            except (ValueError, RecursionError) as error:
                problem = (
                    f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
                )
                raise batch.error(
                    at, f"this is not valid JSON ({problem}). Correct it, or export it again."
                ) from None
        return logs


def _line_numbers(file: File, chunk: Chunk) -> list[int] | None:
    """Each line's block number, or `None` unless each line is plainly one log with no object within."""
    lines = chunk.lines
    try:
        first = _FLAT_DECODER.decode(lines[0].decode())
    except (ValueError, RecursionError):
        return None
    shape = shape_of(tuple(first) if type(first) is dict else ())
    if missing_for_logs(shape.fields) or "parent_hash" in shape.fields or file.cells_beyond(shape.fields):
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


def scan_json(content: Content, add: Callable[..., None]) -> None:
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
        if not chunk.lines or not (numbers := _line_numbers(content.file, chunk)):
            break
        add(*unparsed(content, chunk, JsonLines(), numbers))
        line, offset, rest = line + len(numbers), offset + len(text), rest[len(text) :]
    with closing(Spool()) as spool:
        values = JsonText(content.file, chain([rest], blocks), line, spool)
        Walker(content.file, add, values.items).read(values.values())
