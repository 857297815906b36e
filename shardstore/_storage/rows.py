"""The envelope of every row: compressed, and checksummed together with its place."""

import sys
import zlib

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["Damage", "sealed", "unsealed", "zstd"]


class Damage(Exception):
    """Something in the file is not as it was written."""


def sealed(table: str, row: int, content: bytes) -> bytes:
    frame = zstd.compress(content, 1)
    return _checksum(table, row, frame) + frame


def unsealed(table: str, row: int, data: object) -> bytes:
    if data is None:
        raise Damage(f"row {row} of table {table} is missing")
    if not isinstance(data, bytes) or data[:4] != _checksum(table, row, data[4:]):
        raise Damage(f"row {row} of table {table} fails its checksum")
    return zstd.decompress(data[4:])


def _checksum(table: str, row: int, frame: bytes) -> bytes:
    return zlib.crc32(frame, zlib.crc32(f"{table}:{row}:".encode())).to_bytes(4, "big")
