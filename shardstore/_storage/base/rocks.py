"""How RocksDB is set up and opened, and its errors in the words of the folder."""

import functools
import os
import re
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from rocksdict import AccessType, BlockBasedOptions, Cache, DBCompressionType, Options, Rdict

from shardstore._storage.layout import cannot_use, damaged
from shardstore.errors import ShardstoreError

_CACHE_BYTES = 8 << 20  # the maps are the real cache, and the system's is behind this one
_OPENINGS_MAX = 50
_LINKS_PREFIX = "shardstore-links-"
_FOLDER_OF_LINKS = re.compile(rf"[^ :]*/{_LINKS_PREFIX}\w+/?")

P = ParamSpec("P")
T = TypeVar("T")


class Placed(Protocol):
    path: Path


S = TypeVar("S", bound=Placed)


def options(create: bool = False) -> Options:
    table = BlockBasedOptions()
    table.set_format_version(6)  # the first in which a file's footer has a checksum too
    table.set_bloom_filter(10, False)
    table.set_block_cache(Cache(_CACHE_BYTES))
    table.set_index_block_restart_interval(16)
    chosen = Options(raw_mode=True)  # the other mode would unpickle what it reads
    chosen.set_block_based_table_factory(table)
    chosen.create_if_missing(create)
    chosen.set_paranoid_checks(True)
    chosen.set_max_open_files(-1)  # so a reader keeps the files that a writer deletes
    chosen.set_max_file_opening_threads(1)
    chosen.set_compression_type(DBCompressionType.lz4())
    chosen.set_bottommost_compression_type(DBCompressionType.zstd())  # LZ4 cannot shorten hex digits
    chosen.set_bottommost_compression_options(-14, 1, 0, 0, True)
    chosen.set_level_zero_file_num_compaction_trigger(6)
    chosen.set_max_bytes_for_level_base(128 << 20)
    chosen.set_max_bytes_for_level_multiplier(4)  # the usual 10 rewrites each key nearly twice as often
    chosen.set_target_file_size_multiplier(2)
    chosen.set_keep_log_file_num(1)
    chosen.set_max_log_file_size(1 << 18)
    chosen.set_max_manifest_file_size(1 << 20)
    chosen.set_manifest_preallocation_size(1 << 14)
    chosen.set_stats_dump_period_sec(0)
    chosen.set_stats_persist_period_sec(0)
    return chosen


def explaining(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[S, P], T]:
    """For methods of a base. rocksdict raises a bare `Exception` for everything."""

    @functools.wraps(method)
    def explained(self: S, /, *arguments: P.args, **named: P.kwargs) -> T:
        try:
            return method(self, *arguments, **named)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # an iterator in there would keep RocksDB open
            if type(error) is Exception or isinstance(error, OSError):
                raise _explanation(self.path, error) from None
            raise

    return explained


def _explanation(path: Path, error: Exception) -> ShardstoreError:
    words = _FOLDER_OF_LINKS.sub("", " ".join(str(error).split()))
    is_refusal = isinstance(error, OSError) or words.startswith("IO error") or "(os error" in words
    if is_refusal and "No such file" not in words:
        return cannot_use(path.parent, error)
    return damaged(path.parent, words, path.name)


@contextmanager
def named_in_utf8(path: Path) -> Iterator[str]:
    """rocksdict takes no other name. Linux allows any bytes, and has another way to an open folder."""
    if str(path).encode(errors="replace").decode() == str(path):
        yield str(path)
        return
    descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{path.name}"
    finally:
        os.close(descriptor)


def opened_to_write(name: str, create: bool) -> Rdict:
    return Rdict(name, options(create), {})  # without `{}`, it would take options from a file


def opened_to_read(path: Path) -> tuple[Rdict, dict[str, bytes]]:
    """The base as it is now, and the files that say what it is made of. A writer may go on.

    Even a read-only rocksdict writes into the folder that it opens, and its RocksDB may delete files on
    closing. So it is given a temporary folder of links.
    """
    for _ in range(_OPENINGS_MAX):
        before = _stamp(path)
        try:
            return _opened_through_links(path)
        except Exception:
            if _stamp(path) == before:
                raise
    raise BlockingIOError(f"{path.name} keeps changing")


def _opened_through_links(path: Path) -> tuple[Rdict, dict[str, bytes]]:
    current = (path / "CURRENT").read_bytes()
    manifest = current.decode(errors="replace").strip()
    if manifest not in os.listdir(path):
        raise FileNotFoundError(f"No such file: {manifest!r}, which CURRENT names")
    lists = {"CURRENT": current, manifest: (path / manifest).read_bytes()}
    with tempfile.TemporaryDirectory(prefix=_LINKS_PREFIX) as links:
        for name, content in lists.items():
            Path(links, name).write_bytes(content)
        for name in os.listdir(path):
            if name.endswith(".sst"):
                Path(links, name).symlink_to(path.absolute() / name)
        return Rdict(links, options(), {}, AccessType.read_only(False)), lists


def _stamp(path: Path) -> object:
    """It changes whenever a file may have been added or deleted."""
    try:
        return {
            entry.name: entry.name.startswith("MANIFEST") and entry.stat().st_size
            for entry in os.scandir(path)
        }
    except FileNotFoundError:
        return path.exists() and object()
