"""Text files with one record on each line, which need no parsing until a piece is read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from shardstore.evm._files.batch import File, Form, RawBatch
from shardstore.evm._files.content import RECORD_BYTES_MAX, Content

Reread = Callable[[], list[bytes]]
Scanned = tuple[RawBatch, Reread | None]
"""A batch, and a way to get its records from the file again, if there is one."""


def split_lines(text: bytes) -> list[bytes]:
    if b"\r" in text:
        return text.splitlines()
    # Several times faster than `splitlines`.
    lines = text.split(b"\n")
    if not lines[-1]:
        lines.pop()
    return lines


@dataclass(slots=True)
class Chunk:
    """Whole lines, of which the first is line number `line`, at `offset` in the content."""

    text: bytes
    lines: list[bytes]
    line: int
    offset: int

    @property
    def is_ended(self) -> bool:
        return self.text.endswith((b"\n", b"\r"))

    def after(self, count: int) -> "Chunk":
        size = sum(map(len, self.text.splitlines(keepends=True)[:count]))
        return Chunk(self.text[size:], self.lines[count:], self.line + count, self.offset + size)


def chunks_of(content: Content) -> Iterator[Chunk]:
    line, offset, held = 1, 0, list[bytes]()
    for block in content.blocks():
        # A carriage return at the very end may be half of a line end.
        end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
        if end:
            text = b"".join([*held, memoryview(block)[:end]])
            lines = split_lines(text)
            yield Chunk(text, lines, line, offset)
            line, offset, held = line + len(lines), offset + len(text), []
        held.append(block[end:])
        if sum(map(len, held)) > RECORD_BYTES_MAX:
            raise too_long(content.file, line)
    if text := b"".join(held):
        yield Chunk(text, split_lines(text), line, offset)


def too_long(file: File, line: int) -> Exception:
    return file.error(
        f"this record is longer than {RECORD_BYTES_MAX // 2**20} MiB, the limit, or has millions of values. "
        "Check that the file holds logs, and that no quote or bracket is left open.",
        line,
    )


def unparsed(content: Content, chunk: Chunk, form: Form, numbers: list[int]) -> Scanned:
    file, count, offset, size = content.file, len(numbers), chunk.offset, len(chunk.text)
    batch = RawBatch(form, chunk.lines, numbers, file.places(chunk.line, count), file.labels, size / count)
    if not content.is_verbatim:
        return batch, None
    origin = content.origin()
    return batch, lambda: split_lines(origin.read(offset, size))
