"""A file's bytes, with compression and text encoding taken off."""

import codecs
import gzip
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO

from shardstore.evm._files.batch import File

CHUNK_BYTES = 2**20
RECORD_BYTES_MAX = 64 * 2**20

_UNSUPPORTED = {
    b"PK\x03\x04": "a zip archive or an Excel workbook. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"BZh": "compressed with bzip2. Unpack it, or use gzip",
    b"\x1f\x8b": "compressed twice. Unpack it once",
    b"ARROW1": "an Arrow file. Save it as Parquet",
    b"Obj\x01": "an Avro file. Export it as Parquet, CSV or JSON",
    b"SQLite format": "a SQLite database. Export its logs as CSV or JSON",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the file with `git lfs pull`",
}


@contextmanager
def read_errors(file: File) -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise file.error("the gzip data is cut off. Copy or download the file again.") from None
    except (zlib.error, gzip.BadGzipFile) as error:
        raise file.error(f"the gzip data is damaged ({error}). Copy or download the file again.") from None
    except OSError as error:
        raise file.error(f"cannot read the file: {error.strerror or error}.") from None


def _identity(handle: IO[bytes]) -> tuple[int, int, int]:
    status = os.fstat(handle.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns


class Content:
    """One pass over an open file. If `is_verbatim`, the same bytes can be read from the file again."""

    def __init__(self, file: File, handle: IO[bytes]) -> None:
        self.file = file
        self._identity = _identity(handle)
        self._path = os.path.abspath(file.name)
        self.is_verbatim = stat.S_ISREG(os.fstat(handle.fileno()).st_mode)
        self._unread = b""
        self._handle = handle
        self.bytes_read = 0
        with read_errors(file):
            self.head = self._unread = self.read(CHUNK_BYTES)
        self._blocks = self._pull(self)
        if self.head.startswith(b"\x1f\x8b"):
            self._restart(self._pull(gzip.GzipFile(fileobj=self, mode="rb")))
        if encoding := _wide_encoding(self.head):
            self._restart(text.encode() for text in codecs.iterdecode(self._blocks, encoding, "replace"))
        for magic, problem in _UNSUPPORTED.items():
            if self.head.startswith(magic):
                raise file.error(f"the file is {problem}.")

    def read(self, size: int) -> bytes:
        """The file's own bytes. A pipe cannot seek, so what was read to look at is given again."""
        if self._unread:
            data, self._unread = self._unread[:size], self._unread[size:]
            return data
        data = self._handle.read(size)
        self.bytes_read += len(data)
        return data

    def seek(self, offset: int, /) -> int:
        raise OSError("the content is read once")

    def _pull(self, reader: "Content | gzip.GzipFile") -> Iterator[bytes]:
        while True:
            with read_errors(self.file):
                block = reader.read(CHUNK_BYTES)
            if not block:
                return
            yield block

    def _restart(self, blocks: Iterator[bytes]) -> None:
        self.is_verbatim = False
        self.head = next(blocks, b"")
        self._blocks = chain([self.head], blocks)

    def blocks(self) -> Iterator[bytes]:
        return self._blocks

    def origin(self) -> "Origin":
        return Origin(self.file, self._path, self._identity)


class Origin:
    """A way back to a file that holds no handle, since there may be more files than a process can open."""

    def __init__(self, file: File, path: str, identity: tuple[int, int, int]) -> None:
        self._file = file
        self._path = path
        self._identity = identity

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with read_errors(self._file), open(self._path, "rb") as handle:
            if _identity(handle) != self._identity:
                raise self._file.error("the file changed while it was read. Run again when it is complete.")
            yield handle

    def read(self, offset: int, size: int) -> bytes:
        with self.open() as handle:
            handle.seek(offset)
            return handle.read(size)


def _wide_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    zeros = bytes(min(byte, 1) for byte in head[:4])
    return {b"\1\0\1\0": "utf-16-le", b"\0\1\0\1": "utf-16-be"}.get(zeros)
