"""Verbs, value types and limits, and what the core needs to know of one store."""

import zlib
from typing import Final

# These numbers are stored on disk and sent over the wire.
SET: Final = 0
SET_IF_NOT_EXISTS: Final = 1
ADD: Final = 2
MIN: Final = 3
MAX: Final = 4
APPEND: Final = 5
DELETE: Final = 6
DELETE_PREFIX: Final = 7
VERB_NAMES: Final = ("set", "set_if_not_exists", "add", "min", "max", "append", "delete", "delete_prefix")

INT64: Final = 0
BIGINT: Final = 1
FLOAT64: Final = 2
BIGDECIMAL: Final = 3
STRING: Final = 4
BYTES: Final = 5
RECORD: Final = 6
_KIND_NAMES: Final = ("int64", "bigint", "float64", "bigdecimal", "string", "bytes", "record")

KEY_BYTES_MAX: Final = 32_768
VALUE_BYTES_MAX: Final = 10 * 1024 * 1024
NUMBER_DIGITS_MAX: Final = 4_000
RECORD_LEVELS_MAX: Final = 64
ORDINAL_MAX: Final = 2**64 - 1


class Schema:
    def __init__(self, name: str, policy: str, value_type: str) -> None:
        self.name = name
        self.policy = policy
        self.value_type = value_type
        self.kind: int = _KIND_NAMES.index(value_type)
        self.verbs: list[str] = ["set", "add"] if policy == "set_sum" else [policy]
        self.allows: list[bool] = [verb in self.verbs or verb.startswith("delete") for verb in VERB_NAMES]
        self.appends: bool = policy == "append"
        self.cuts_decimals: bool = policy in ("add", "min", "max", "set_sum")
        self.stored_as_read: bool = not self.appends and self.kind != RECORD
        self.seed: int = zlib.crc32(name.encode())
