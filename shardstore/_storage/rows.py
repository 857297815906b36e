"""The envelope of every row: compressed, and checksummed together with its place."""

import zlib

from shardstore._system.compression import LEVEL, zstd

__all__ = ["Damage", "sealed", "unsealed"]


class Damage(Exception):
    """Something in the file is not as it was written."""


def sealed(table: str, row: int, content: bytes) -> bytes:
    frame = zstd.compress(content, LEVEL)
    return _checksum(table, row, frame) + frame


def unsealed(table: str, row: int, data: object) -> bytes:
    if data is None:
        raise Damage(f"row {row} of table {table} is missing")
    if not isinstance(data, bytes) or data[:4] != _checksum(table, row, data[4:]):
        raise Damage(f"row {row} of table {table} fails its checksum")
    return zstd.decompress(data[4:])


def _checksum(table: str, row: int, frame: bytes) -> bytes:
    return zlib.crc32(frame, zlib.crc32(f"{table}:{row}:".encode())).to_bytes(4, "big")
