"""Entries and rows as lines of CSV or JSON."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any

from shardstore._api.json_form import json_value
from shardstore._api.sheets.cells import Batch
from shardstore._cli.output import value_text
from shardstore._cli.terminal import printable
from shardstore._model.entities.layout import Column
from shardstore._model.store import Store
from shardstore._model.values.value_types import NUMBER_TYPES

# What a spreadsheet leaves as text: hex, or a word that is no boolean and does not begin a date.
_STAYS_TEXT = re.compile(
    r"0x|(?!(?:true|false)\s*$|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/. ]*\d)[^\W\d]",
    re.I,
)

Page = Iterable[tuple[str, Any]]


def as_spreadsheet_text(text: str) -> str:
    """Dropping one leading apostrophe gives the text back."""
    return text if not text or _STAYS_TEXT.match(text) else "'" + text


def _hex(raw: bytes) -> str:
    return "0x" + raw.hex()


_CSV_CELLS: dict[str, Callable[[Any], str]] = {
    "string": as_spreadsheet_text,
    "bytes": _hex,
    "bool": json.dumps,
}
_JSON_CELLS: dict[str, Callable[[Any], str]] = {
    "record": lambda text: json.dumps(json.loads(text)),  # which escapes what a terminal would obey
    "bytes": lambda raw: f'"{_hex(raw)}"',
}


class CsvLines:
    """Of stores, or of one entity."""

    def __init__(self, stream: IO[bytes], columns: Sequence[Column] | None) -> None:
        self._stream = stream
        self._columns = columns or ()
        names = ["store", "key", "value"] if columns is None else [column.name for column in columns]
        self._write([list(map(as_spreadsheet_text, names))])

    def write_entries(self, store: Store[Any], page: Page) -> None:
        is_users_text = store.value_type not in (*NUMBER_TYPES, "record") and store.policy != "append"
        name, protected = as_spreadsheet_text(store.name), as_spreadsheet_text if is_users_text else str
        self._write(
            (name, as_spreadsheet_text(key), protected(value_text(store, value))) for key, value in page
        )

    def write_rows(self, batch: Batch) -> None:
        pairs = zip(self._columns, batch, strict=True)
        self._write(
            zip(*(_converted(_CSV_CELLS.get(one.kind, str), cells, "") for one, cells in pairs), strict=True)
        )

    def _write(self, rows: Iterable[Sequence[str]]) -> None:
        text = io.StringIO()
        csv.writer(text).writerows(
            (list(map(printable, row)) for row in rows) if self._stream.isatty() else rows
        )
        self._stream.write(text.getvalue().encode())


class JsonLines:
    """Of stores, or of one entity."""

    def __init__(self, stream: IO[bytes], columns: Sequence[Column] | None) -> None:
        self._stream = stream
        self._columns = columns or ()

    def write_entries(self, store: Store[Any], page: Page) -> None:
        entries = (
            {"store": store.name, "key": key, "value": json_value(store, value)} for key, value in page
        )
        self._stream.writelines(json.dumps(entry).encode() + b"\n" for entry in entries)

    def write_rows(self, batch: Batch) -> None:
        members = []
        for column, cells in zip(self._columns, batch, strict=True):
            name = json.dumps(column.name)
            texts = _converted(_JSON_CELLS.get(column.kind, json.dumps), cells, "null")
            members.append([f"{name}: {text}" for text in texts])
        self._stream.writelines(f"{{{', '.join(row)}}}\n".encode() for row in zip(*members, strict=True))


def _converted(convert: Callable[[Any], str], cells: Sequence[Any], missing: str) -> list[str]:
    return [missing if cell is None else convert(cell) for cell in cells]
