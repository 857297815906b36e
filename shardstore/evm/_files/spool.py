"""An unnamed temporary file, for what a pass over the files cannot keep in memory."""

import pickle
import tempfile
from typing import Any

from shardstore.errors import InputError

SPOOL_MEMORY_BYTES = 16 * 2**20

Extent = tuple[int, int]
"""An offset and a size."""


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(SPOOL_MEMORY_BYTES)  # noqa: SIM115
        self._size = 0

    def close(self) -> None:
        self._file.close()

    def clear(self) -> None:
        self._size = 0

    def put(self, value: object) -> Extent:
        data, offset = pickle.dumps(value, pickle.HIGHEST_PROTOCOL), self._size
        try:
            self._file.seek(offset)
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise no_room(error) from None
        self._size += len(data)
        return offset, len(data)

    def get(self, extent: Extent) -> Any:
        self._file.seek(extent[0])
        return pickle.loads(self._file.read(extent[1]))


def no_room(error: Exception) -> InputError:
    return InputError(
        f"Cannot write the temporary copy that sorting log files needs ({error}). "
        "Free some space, or set TMPDIR to a folder with room for the files, unpacked."
    )
