"""Finds the pipeline that `FILE.py[:NAME]` names."""

import importlib.util
import os
import re
import sys
import time
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from shardstore._model.entities.layout import layouts_of
from shardstore._pipeline.pipeline import Pipeline
from shardstore.errors import InputError

_FILE_TIME_SECONDS = 2


def file_and_name(reference: str) -> tuple[Path, str]:
    """The name is empty if none is given."""
    if "://" in reference:
        raise InputError("a URL stands where the pipeline's file belongs. Name the .py file first.")
    filename, _, name = reference.rpartition(":")
    if not filename or not name.isidentifier() or Path(reference).is_file():
        filename, name = reference, ""
    path = Path(filename)
    if not path.is_file() or path.suffix != ".py":
        fault = "is not a Python file" if path.exists() else "does not exist"
        raise InputError(f"{filename} {fault}. Name the .py file that defines a Pipeline.")
    return path, name


def load_pipeline(reference: str) -> Pipeline:
    path, name = file_and_name(reference)
    filename = reference.removesuffix(f":{name}")
    found = {key: value for key, value in vars(_imported(path)).items() if isinstance(value, Pipeline)}
    if not name and len(found) == 1:
        (name,) = found
    pipeline = found.get(name or "pipeline")
    if pipeline is None:
        if not found:
            raise InputError(f"{filename} defines no Pipeline. Add `pipeline = Pipeline()` and its modules.")
        raise InputError(
            f"{filename} has no Pipeline named {name or 'pipeline'!r}, only {', '.join(found)}. "
            f"Pick one as {filename}:NAME."
        )
    pipeline._steps()
    if not pipeline.stores:
        raise InputError(f"{filename}: the pipeline has no store. Declare one with @pipeline.store.")
    layouts_of(pipeline.entities, pipeline.stores)
    return pipeline


def _imported(path: Path) -> ModuleType:
    """As `python FILE` would find its neighbours, but under a name that workers can import too."""
    path = path.absolute()
    name = re.sub(r"\W", "_", path.stem)
    while name in sys.modules or (
        (other := importlib.util.find_spec(name)) is not None and other.origin != str(path)
    ):
        name += "_"  # a file called token.py or click.py must not replace that module
    sys.path.append(str(path.parent))
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    known, started = set(sys.modules), time.time()
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        for new in sys.modules.keys() - known:
            _drop_doubtful_bytecode(sys.modules[new], started)
    return module


def _drop_doubtful_bytecode(module: object, read_at: float) -> None:
    """Python would go on using it after an edit that keeps the file's size and falls in the same second."""
    spec = getattr(module, "__dict__", {}).get("__spec__")
    if isinstance(spec, ModuleSpec) and spec.origin and spec.cached and spec.origin.endswith(".py"):
        with suppress(OSError):
            if os.stat(spec.origin).st_mtime > read_at - _FILE_TIME_SECONDS:
                os.unlink(spec.cached)
