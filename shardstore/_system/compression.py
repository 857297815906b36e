"""Zstandard, at its fastest usual level."""

import sys

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["LEVEL", "Deflater", "inflated", "is_deflated", "zstd"]

LEVEL = 1
_MAGIC = b"\x28\xb5\x2f\xfd"
_BYTES_WORTH_IT = 2048


class Deflater:
    """For many pieces in turn. A small one stays as it is, so none may start like a frame."""

    def __init__(self) -> None:
        self._compressor = zstd.ZstdCompressor(LEVEL)

    def deflated(self, piece: bytes) -> bytes:
        if len(piece) < _BYTES_WORTH_IT:
            return piece
        return self._compressor.compress(piece, zstd.ZstdCompressor.FLUSH_FRAME)


def is_deflated(piece: bytes) -> bool:
    return piece.startswith(_MAGIC)


def inflated(piece: bytes) -> bytes:
    return zstd.decompress(piece) if is_deflated(piece) else piece
