"""Tells the user's code, whose syntax counts, from libraries, which count by name."""

import functools
import os
import sys
import sysconfig
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

_OURS = str(Path(__file__).parents[2])
_INSTALLED = {"site-packages", "dist-packages"}


@functools.cache
def is_library_file(filename: str) -> bool:
    if filename.startswith("<"):
        return filename.startswith("<frozen ")
    folders = [sysconfig.get_path("stdlib"), os.path.dirname(os.__file__), _OURS]
    is_in_folder = filename.startswith(tuple(folder + os.sep for folder in folders))
    return is_in_folder or not _INSTALLED.isdisjoint(filename.split(os.sep))


def package_of(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


class User:
    """A project may be installed like a library, so the handler's own package is always the user's."""

    def __init__(self, handler: Any) -> None:
        while isinstance(handler, functools.partial):
            handler = handler.func
        package = package_of(getattr(handler, "__module__", None))
        self.package = (
            None if package in ("", "shardstore") or package in sys.stdlib_module_names else package
        )

    def owns_file(self, module: object, filename: object) -> bool:
        return isinstance(filename, str) and (
            package_of(module) == self.package or not is_library_file(filename)
        )

    def owns_module(self, value: object) -> bool:
        if not issubclass(type(value), ModuleType):
            return False
        names = vars(value)
        place = names.get("__file__") or next(iter(names.get("__path__", ())), None)
        return self.owns_file(names.get("__name__"), place)

    def owns(self, value: Any) -> bool:
        """Whether it is one of the user's functions or classes."""
        if type(value) is FunctionType:
            return self.owns_file(value.__globals__.get("__name__"), value.__code__.co_filename)
        if not issubclass(type(value), type):
            return False
        if (home := sys.modules.get(value.__module__)) is None:  # as after `runpy`
            return package_of(value.__module__) not in sys.stdlib_module_names
        is_made = value.__module__ == "types" and hasattr(value, "__dataclass_fields__")  # in Python 3.11
        return is_made or value.__module__ == "__main__" or self.owns_module(home)


def library_name(value: Any) -> str:
    """Libraries move their definitions between private modules, and between Python and C."""
    if type(value) is FunctionType:  # `functools.wraps` lends it another's names
        package, name = package_of(value.__globals__.get("__name__")), value.__code__.co_name
    else:
        package, name = package_of(value.__module__), value.__name__.removeprefix("openssl_")
    return name if not package or package in sys.stdlib_module_names else f"{package}.{name}"
