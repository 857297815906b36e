"""Carries the user's source files to workers, which may have no disk in common with the parent."""

import importlib.abc
import importlib.machinery
import linecache
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple


class SourceFile(NamedTuple):
    filename: str
    text: bytes
    search_path: list[str] | None  # of a package


def source_files(module_names: Iterable[str]) -> dict[str, SourceFile]:
    """The named modules and the loaded ones that lie beside them, unless they are installed libraries."""
    installed = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    roots = {_import_root(name) for name in module_names if name.partition(".")[0] != "shardstore"} - {None}
    files = {}
    for name, module in list(sys.modules.items()):
        root = _import_root(name)
        if root is None or root not in roots or name.partition(".")[0] in ("__main__", "shardstore"):
            continue
        filename = str(module.__file__)
        if not any(root.is_relative_to(folder) for folder in installed) and Path(filename).is_file():
            search_path = getattr(module, "__path__", None)
            files[name] = SourceFile(filename, Path(filename).read_bytes(), search_path and list(search_path))
    return files


def _import_root(name: str) -> Path | None:
    """The folder on `sys.path` that a module of plain source was found from."""
    filename = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    if not isinstance(filename, str) or not filename.endswith(".py"):
        return None
    parents = Path(filename).absolute().parents
    return parents[min(name.count(".") + filename.endswith("__init__.py"), len(parents) - 1)]


class _Shipped(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self) -> None:
        self.files: dict[str, SourceFile] = {}

    def find_spec(
        self, name: str, path: Any = None, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        file = self.files.get(name)
        if file is not None:
            spec = importlib.machinery.ModuleSpec(name, self, origin=file.filename)
            spec.submodule_search_locations = file.search_path
            spec.has_location = True
            return spec
        if any(shipped.startswith(name + ".") for shipped in self.files):  # a package with no __init__.py
            found = importlib.machinery.PathFinder.find_spec(name, path)
            return found or importlib.machinery.ModuleSpec(name, None, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        filename, text, _ = self.files[module.__name__]
        lines = text.decode(errors="replace").splitlines(keepends=True)
        linecache.cache[filename] = (len(text), None, lines, filename)  # for tracebacks
        exec(compile(text, filename, "exec", dont_inherit=True), module.__dict__)


_shipped = _Shipped()


def install(files: dict[str, SourceFile]) -> None:
    """A Dask worker outlives a run, so files that have changed since an earlier one are imported anew."""
    if _shipped not in sys.meta_path:
        sys.meta_path.insert(0, _shipped)
    if any(_shipped.files.get(name, file) != file for name, file in files.items()):
        for name in _shipped.files:
            if getattr(sys.modules.get(name), "__loader__", None) is _shipped:
                del sys.modules[name]
    _shipped.files.update(files)
