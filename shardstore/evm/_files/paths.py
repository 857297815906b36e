"""The files that paths, folders and glob patterns stand for."""

import glob
import logging
import os
import re
from collections.abc import Iterable, Iterator

from shardstore.errors import InputError
from shardstore.evm._logging import report

# What tools and people leave beside exports: hidden files, Spark's markers, locks and notes.
_CLUTTER = re.compile(
    r"\..*|_(SUCCESS|(common_)?metadata|(started|committed)_.*|_MACOSX)|~\$.*|thumbs\.db|desktop\.ini"
    r"|(readme|licen[sc]e)(\.txt)?|.*\.md",
    re.IGNORECASE | re.DOTALL,
)


def _natural(path: str) -> list[str | int]:
    """Sorts `part-9` before `part-10`."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", path))]


def _within(folder: str, visited: set[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in visited:
        return
    visited.add(real)
    try:
        names = sorted(os.listdir(folder), key=_natural)
    except OSError as error:
        raise InputError(f"{folder}: cannot list the folder: {error.strerror}.") from None
    for name in names:
        path = os.path.join(folder, name)
        if _CLUTTER.fullmatch(name):
            report(logging.INFO, "passed over a file that holds no logs", path=path)
        elif os.path.isdir(path):
            yield from _within(path, visited)
        else:
            yield path


def _matches(path: str) -> list[str]:
    if os.path.exists(path):
        return [path]
    if "://" in path:
        raise InputError("read_logs takes files, not a URL. Download the file, or use evm.follow for a node.")
    if found := glob.glob(os.path.expanduser(path), recursive=True):
        return sorted(found, key=_natural)
    problem = "no file matches this pattern" if glob.escape(path) != path else "no such file or folder"
    raise InputError(f"{path}: {problem}. Check the path, which is relative to {os.getcwd()}.")


def find_files(paths: Iterable[object]) -> list[str]:
    """Each file once, in the order given."""
    files: dict[str, str] = {}
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise InputError(
                f"A path must be text or a Path, not a {type(path).__name__}. "
                "Give several paths as separate arguments: read_logs(*paths)."
            )
        found: list[str] = []
        for match in _matches(os.fsdecode(path)):
            found += _within(match, set()) if os.path.isdir(match) else [match]
        if not found:
            raise InputError(f"{os.fsdecode(path)}: the folder holds no log files. Check the path.")
        for file in found:
            files.setdefault(os.path.realpath(file), file)
    if not files:
        raise InputError("read_logs needs at least one file, folder or glob pattern.")
    return list(files.values())
