"""Fuzzing. Each module in `targets` has `seeds()`, and a `check(data)` that raises on a fault."""

import importlib
import pkgutil
from pathlib import Path
from types import ModuleType

TARGETS = [module.name for module in pkgutil.iter_modules([str(Path(__file__).with_name("targets"))])]


def target_named(name: str) -> ModuleType:
    return importlib.import_module(f"fuzzing.targets.{name}")
