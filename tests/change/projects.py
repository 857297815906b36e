"""Users' projects, written to disk and loaded as the command line loads them."""

import importlib
import sys
from pathlib import Path

from shardstore._pipeline.loading import load_pipeline


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text)
    return folder / "indexer.py"


def forget(within):
    for name, module in list(sys.modules.items()):
        if Path(vars(module).get("__file__") or "/").is_relative_to(within):
            del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if not Path(entry).is_relative_to(within)]
    importlib.invalidate_caches()


def load(folder, **files):
    """As a new process would. Projects that lie beside this one are forgotten too."""
    forget(folder.parent)
    return load_pipeline(str(write(folder, **files)))
