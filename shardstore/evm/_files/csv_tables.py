"""CSV files. Regular lines are split by hand, which is several times faster than the `csv` module."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, repeat

from shardstore.evm._files.batch import Cells, Columns, File, Form, RawBatch, by_field
from shardstore.evm._files.columns import numbered, plain_integers
from shardstore.evm._files.content import RECORD_BYTES_MAX, Content
from shardstore.evm._files.fields import (
    LOGS_IN_TEXT,
    TOPIC_FIELDS,
    Fields,
    are_of_blocks,
    fields_of,
    table_fields,
)
from shardstore.evm._files.lines import Chunk, Scanned, chunks_of, too_long, unparsed
from shardstore.evm._values import BadValue, shown

TITLE_LINES_MAX = 100
_DELIMITERS = ",;\t|"
_HEADER_BYTES_MAX = 2**16
_MARKS_MAX = 2**20
_PLAIN_BYTES = bytes(set(range(256)) - set(b'"\r\n'))
_ENDS_TO_SPACES = bytes.maketrans(b"\r\n", b"  ")
_NUMBER = re.compile("[0-9]+|0x[0-9a-fA-F]+")
_WORD = re.compile("[0-9a-fA-F]{64}")


def _text(line: bytes) -> str:
    # Only columns that are not used can hold other than ASCII, so their encoding does not matter.
    return line.decode(errors="replace").lstrip("\ufeff")


def _split(record: str, delimiter: str) -> list[str]:
    if len(record) > _MARKS_MAX and record.count(delimiter) + record.count('"') > _MARKS_MAX:
        raise BadValue(
            f"the row has more than {_MARKS_MAX:,} delimiters and quotes, the limit. "
            "Check that no quote is left open, and that each row ends with a line break."
        )
    parts = record.split('"')
    if len(parts) == 1:
        return record.split(delimiter)
    if len(parts) == 3:
        before, quoted, after = parts
        if before[-1:] in delimiter and after[:1] in delimiter:
            cells = before.split(delimiter)
            cells[-1] = quoted
            return cells + after.split(delimiter)[1:]
    # The limit is global, and by default too low for a large log's data.
    if len(record) > csv.field_size_limit():
        csv.field_size_limit(len(record))
    return next(csv.reader([record], delimiter=delimiter, skipinitialspace=True))


def _fitted(cells: list[str], fields: Fields) -> list[str]:
    """Drops or adds the empty cells that a delimiter at the end of a line makes."""
    width = len(fields)
    if len(cells) > width and not "".join(cells[width:]).strip():
        return cells[:width]
    if len(cells) < width:
        raise BadValue(
            f"the row has only {len(cells)} of the header's {width} cells: {shown(cells[0])}... "
            "If it is cut off, export the file again; if it is a note, remove it."
        )
    if len(cells) > width:
        raise BadValue(
            f"the row has {len(cells)} cells, but the header has {width}. "
            "Put quotes around a cell that holds the delimiter."
        )
    return cells


@dataclass(frozen=True)
class CsvLines(Form):
    fields: Fields
    delimiter: str
    is_text = True

    def columns(self, batch: RawBatch) -> Columns:
        lines = map(bytes.decode, batch.records, repeat("utf-8"), repeat("replace"))
        rows: list[list[str]] = []
        try:
            rows += map(_split, lines, repeat(self.delimiter))
        except BadValue as error:
            raise batch.error(len(rows), str(error)) from None
        if set(map(len, rows)) != {len(self.fields)}:
            for at, cells in enumerate(rows):
                try:
                    rows[at] = _fitted(cells, self.fields)
                except BadValue as error:
                    raise batch.error(at, str(error)) from None
        return by_field(self.fields, rows)

    def block_numbers(self, chunk: Chunk) -> list[int] | None:
        """Each line's block number, or `None` unless each line is plainly one record."""
        lines, delimiter, at = chunk.lines, self.delimiter.encode(), self.fields.index("block_number")
        if not chunk.is_ended:
            return None
        # A quoted cell that goes on in the next line leaves both with an odd number of quotes.
        if b'"' in chunk.text and b'"' in chunk.text.translate(None, _PLAIN_BYTES).replace(b'""', b""):
            return None
        mark = re.escape(delimiter)
        skipped = rb'(?:(?:(?:"[^"]*")+|[^"%b]*)%b){%d}' % (mark, mark, at)
        pattern = re.compile(skipped + rb'("?)(\w*)\1(?:%b|$)' % mark)
        for cells in (
            (line.partition(b'"')[0].split(delimiter, at + 1)[at] for line in lines),
            (match[2] if match else b"" for match in map(pattern.match, lines)),
        ):
            with suppress(IndexError, ValueError):
                if numbers := plain_integers(b"\n".join(cells).decode().split("\n")):
                    return numbers
        return None


def _find_header(file: File, chunk: Chunk) -> tuple[int, list[str], str]:
    """The header's index among the lines, its names and the delimiter. Title rows may come first."""
    for at, line in enumerate(chunk.lines[:TITLE_LINES_MAX]):
        text = _text(line[:_HEADER_BYTES_MAX])
        if len(_WORD.findall(text)) > 1:
            break
        for delimiter in _DELIMITERS:
            names = _split(text, delimiter)
            try:
                if sum(map(bool, fields_of(names))) >= 3:
                    return at, names, delimiter
            except BadValue as error:
                raise file.error(str(error), at + 1) from None
    raise file.error(
        f"the file starts with {shown(_text(chunk.lines[0][:200]))}, and is not JSON, Parquet, or CSV with a "
        "header that names block_number, log_index, topics and data. Add the header, or leave the file out."
    )


class _Irregular:
    """Splits records in the first pass, where lines are blank, repeat the header or continue a cell."""

    def __init__(self, file: File, form: CsvLines, names: list[str]) -> None:
        self._file = file
        self._form = form
        self._names = names
        self._own_fields = form.fields[: len(names)]
        self._from_path = [dict(file.cells)[str(field)] for field in form.fields[len(names) :]]
        # One buffer, since a list of short lines would take many times their size.
        self._open = bytearray()
        self._open_size = 0
        self._line = 0

    @property
    def is_within_record(self) -> bool:
        return bool(self._open)

    def _keep_open(self, text: bytes) -> None:
        self._open += text
        self._open += b"\n"
        self._open_size = len(self._open)
        if self._open_size > RECORD_BYTES_MAX:
            raise too_long(self._file, self._line)

    def _records(self, chunk: Chunk) -> Iterator[str]:
        if self._open and b'"' not in chunk.text:
            self._keep_open(chunk.text)
            return
        opening = re.compile(rf'(?:^|{re.escape(self._form.delimiter)}) *"')
        for number, line in enumerate(chunk.lines, chunk.line):
            odd = line.count(b'"') % 2
            if self._open:
                self._keep_open(line)
                if odd:
                    yield self._closed()
                continue
            self._line, self._open_size, text = number, 0, _text(line)
            if odd and opening.search(_without_closed_cells(text, self._form.delimiter)):
                self._keep_open(line)
            else:
                yield text

    def _closed(self) -> str:
        record, self._open = bytes(self._open), bytearray()
        # Two stray quotes in a column of notes would make one cell of all the rows between them.
        second = record.split(b"\n", 2)[1][:_HEADER_BYTES_MAX].rstrip(b"\r")
        cells = _split(_text(second), self._form.delimiter)
        if len(cells) == len(self._names):
            row = dict(zip(self._own_fields, cells, strict=True))
            if all(_NUMBER.fullmatch(row.get(field, "1").strip()) for field in ("block_number", "log_index")):
                raise BadValue(
                    "a quote opens here and takes in the rows that follow. Remove it, or close it."
                )
        return _text(record[:-1].translate(_ENDS_TO_SPACES))

    def batch(self, chunk: Chunk) -> RawBatch | None:
        rows, places = [], []
        try:
            for record in self._records(chunk):
                cells = _split(record, self._form.delimiter)
                if "".join(cells).strip() and cells[: len(self._names)] != self._names:
                    rows.append(_fitted(cells, self._own_fields) + self._from_path)
                    places.append(self._file.place(self._line))
        except BadValue as error:
            raise self._file.error(str(error), self._line) from None
        if not rows:
            return None
        size = max(len(chunk.text), self._open_size) / len(rows)
        return numbered(RawBatch(Cells(self._form.fields), rows, [], places, self._file.labels, size))

    def finish(self) -> None:
        if self._open:
            problem = "a quote opens here and never closes. If the file is cut off, export it again."
            raise self._file.error(problem, self._line)


def _without_closed_cells(text: str, delimiter: str) -> str:
    """A lone quote in the middle of a cell is plain text; only one at a cell's start opens it."""
    mark = re.escape(delimiter)
    return re.sub(rf'(?:^|(?<={mark})) *+(?:"[^"]*+")++(?!")', "", text)


def _looks_cut_off(last: Sequence[str], others: list[list[str]], fields: Fields) -> bool:
    """Whether the last cell of a file with no final line end is shorter than its like in other rows."""
    field, size = fields[-1], len(last[-1].strip())
    if field in ("block_number", "block_timestamp"):
        return bool(others) and size < min(len(row[-1].strip()) for row in others)
    if field not in ("data", "topics"):
        return False
    at = next(fields.index(name) for name in ("topics", *TOPIC_FIELDS, "data") if name in fields)

    def layout(row: Sequence[str]) -> object:
        rest = len(row[at]) if field == "data" else len(row[fields.index("data")])
        return _WORD.findall(row[at])[:1], rest

    def has_whole_words(row: Sequence[str]) -> bool:
        return len(row[-1].strip().removeprefix("0x")) % 64 == 0

    alike = [row for row in others if layout(row) == layout(last)]
    if field == "data" and not has_whole_words(last):
        return all(map(has_whole_words, alike or others))
    sizes = {len(row[-1].strip()) for row in alike}
    return len(alike) > 2 and len(sizes) == 1 and size < min(sizes)


def _check_last_row(batch: RawBatch, earlier: list[bytes], form: CsvLines) -> None:
    rows = [_split(_text(line), form.delimiter) for line in earlier if len(line) <= _MARKS_MAX]
    others = [row for row in rows if len(row) == len(form.fields)]
    if _looks_cut_off(batch.records[-1][: len(form.fields)], others, form.fields):
        raise batch.error(
            -1,
            f"the file seems cut off within {form.fields[-1]}, its last cell. "
            "Export it again or, if the row is whole, end it with a line break.",
        )


def scan_csv(content: Content) -> Iterator[Scanned]:
    file, chunks = content.file, chunks_of(content)
    first = next(chunks)
    at, names, delimiter = _find_header(file, first)
    while not names[-1].strip():
        names.pop()
    try:
        form = CsvLines(table_fields(names, file), delimiter)
    except BadValue as error:
        raise file.error(str(error), at + 1) from None
    own = CsvLines(form.fields[: len(names)], delimiter)
    irregular = _Irregular(file, form, names)
    earlier: list[bytes] = []
    for chunk in chain([first.after(at + 1)], chunks):
        if not chunk.lines:
            continue
        if are_of_blocks(form.fields) and (logs := LOGS_IN_TEXT.search(chunk.text)):
            line = chunk.line + len(chunk.text[: logs.end()].splitlines()) - 1
            raise file.error("a cell of this block holds logs. Export one log a row, or export JSON.", line)
        if own == form and not irregular.is_within_record and (numbers := form.block_numbers(chunk)):
            yield unparsed(content, chunk, form, numbers)
        elif batch := irregular.batch(chunk):
            if not chunk.is_ended and not chunk.text.endswith(b'"'):
                _check_last_row(batch, earlier, own)
            yield batch, None
        earlier = chunk.lines
    irregular.finish()
