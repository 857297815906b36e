"""The names of a sink's tables."""

import hashlib
import re

from shardstore import InputError
from shardstore._model.checks import plain_text, shown
from shardstore._model.entities.declaration import NAME_BYTES_MAX

_PREFIX_BYTES_MAX = 32
_RESERVED_STARTS = ("shardstore_", "sqlite_")


def checked_prefix(prefix: object) -> str:
    text = plain_text("a sink's prefix", prefix)
    if not text.isprintable() or len(text.encode()) > _PREFIX_BYTES_MAX or _is_reserved(text):
        raise InputError(
            f"{shown(text)} cannot start a table's name. Give a prefix such as 'base_': at most "
            f"{_PREFIX_BYTES_MAX} bytes, without control characters, and not one of the reserved "
            f"{' and '.join(_RESERVED_STARTS)}."
        )
    return text


def table_name(prefix: str, kind: str, name: str, taken: set[str]) -> str:
    """The prefix and the name, if every target can hold that and tell it from the `taken` ones."""
    whole = prefix + name
    fits = name.isprintable() and len(whole.encode()) <= NAME_BYTES_MAX
    if fits and whole.lower() not in taken and not (_is_reserved(name) or _is_reserved(whole)):
        return whole
    start, ending = f"{kind}_", f"_{hashlib.sha256(name.encode()).hexdigest()[:12]}"
    room = min(36, NAME_BYTES_MAX - len(f"{prefix}{start}{ending}".encode()))
    return table_name(prefix, kind, start + re.sub(r"[^a-z0-9]+", "_", name.lower())[:room] + ending, taken)


def _is_reserved(name: str) -> bool:
    return name.lower().startswith(_RESERVED_STARTS)
