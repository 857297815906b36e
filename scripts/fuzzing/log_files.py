"""What the targets for log files share."""

import re
import tempfile
from pathlib import Path
from unittest import mock

from shardstore import Clock, InputError, evm
from shardstore.evm._files import content, json_text

# One byte of input stands for each of these, since mutating bytes would never spell them.
_NAMES = """blockNumber logIndex address topics data blockHash parentHash timestamp transactionHash
transactionIndex removed number hash index topic0 topic1 logs receipts result block error jsonrpc transaction
raw columns events uncles from null true HexBytes"""
_WORDS = [*(f"0x{digit * 40}" for digit in "12"), *(f"0x{digit * 64}" for digit in "abc"), *_NAMES.split()]
_SMALL_CHUNK_BYTES = 256


def shortened(text: str) -> bytes:
    """`$0` and `$1` are addresses, and `$2` to `$4` hashes."""
    text = re.sub(r"\$(\d)", lambda match: _WORDS[int(match[1])], text)
    return re.sub(r"\w+", lambda m: chr(128 + _WORDS.index(m[0])) if m[0] in _WORDS else m[0], text).encode(
        "latin-1"
    )


def expanded(data: bytes) -> bytes:
    return b"".join(
        _WORDS[byte - 128].encode() if 0 <= byte - 128 < len(_WORDS) else bytes([byte]) for byte in data
    )


def _blocks(path: str) -> list[tuple[Clock, list[evm.Log]]] | None:
    try:
        return list(evm.read_logs(path))
    except InputError:
        return None


def logs_of(text: bytes) -> list[evm.Log] | None:
    """`None` if the file is refused. Read in small chunks, it must be refused or give the same blocks."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(text)
        blocks = _blocks(file.name)
        with (
            mock.patch.object(content, "CHUNK_BYTES", _SMALL_CHUNK_BYTES),
            mock.patch.object(json_text, "CHUNK_BYTES", _SMALL_CHUNK_BYTES),
        ):
            in_chunks = _blocks(file.name)
    if None not in (blocks, in_chunks) and blocks != in_chunks:
        raise AssertionError(f"the size of a chunk changes the result: {blocks} or {in_chunks}")
    return None if blocks is None else [log for _, logs in blocks for log in logs]
