"""Hashes a handler together with all that it names: the user's functions and classes, and plain data."""

import dataclasses
import datetime
import decimal
import enum
import functools
import hashlib
import importlib
import importlib.util
import inspect
import os
import re
import sys
from collections import ChainMap, UserDict, UserList, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import BuiltinMethodType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from shardstore._model.clock import Clock
from shardstore._model.store import Store, described
from shardstore._model.window import Window
from shardstore._pipeline.change.definitions import class_texts, syntax_of
from shardstore._pipeline.change.ownership import User, library_name, package_of
from shardstore._pipeline.change.syntax import Dotted, Import
from shardstore._pipeline.evm_side import evm_side

_DEPTH_MAX = 64
_MISSING = object()
MAPPINGS = (dict, MappingProxyType, ChainMap, UserDict)
_SEQUENCES = (tuple, list, deque, UserList)
_WRITTEN_OUT = (
    decimal.Decimal,
    datetime.date,
    datetime.time,
    datetime.timedelta,
    datetime.tzinfo,
    range,
    slice,
)
_WRITTEN_OUT_BY_NAME = {"fractions.Fraction", "uuid.UUID"}  # not worth importing
_SET_BY_PYTHON = {"_is_protocol", "_is_runtime_protocol", "_abc_impl", "_fields", "_field_defaults"}
_ROLES = {
    staticmethod: ["__func__"],
    classmethod: ["__func__"],
    property: ["fget", "fset"],
    functools.cached_property: ["func"],
    functools.partial: ["func", "args", "keywords"],
    functools.partialmethod: ["func", "args", "keywords"],
    MethodType: ["__func__", "__self__"],
    decimal.Context: ["prec", "rounding", "Emin", "Emax"],
    re.Pattern: ["pattern", "flags"],
    Window: ["segment", "seconds", "keep"],
    Clock: ["number", "timestamp", "id", "parent_id"],
}

DataTexts = dict[tuple[int, str | None, str], tuple[object, str]]
"""Shared by the digests of one moment, so that a large table that many handlers name is read once."""


def digest_of(*values: object, data: DataTexts | None = None) -> str:
    """Equal in every process that has the same code and data. The first value tells whose code counts."""
    return Description(User(values[0]), {} if data is None else data).digest(values)


def _hashed(parts: Iterable[str]) -> str:
    return hashlib.sha256(",".join(parts).encode()).hexdigest()[:32]


class Description:
    """A function or class is described once, and stands elsewhere as its number, so cycles end."""

    def __init__(self, user: User, data: DataTexts) -> None:
        self._user = user
        self._data = data
        self._own_texts = 0  # how many were used that hold only in this description
        self._definitions: list[FunctionType | type] = []
        self._known: dict[int, tuple[object, str]] = {}  # it holds each object, so that no id is reused
        self._files: dict[object, str] = {}
        self._folder = ""
        self._depth = 0

    def digest(self, values: object) -> str:
        parts = [self._text(values)]
        for one in self._definitions:  # which grows meanwhile
            parts.append(_hashed(self._class(one) if isinstance(one, type) else self._function(one)))
        return _hashed(parts)

    # Values.

    def _text(self, value: Any) -> str:
        kind = type(value)
        if kind is str:
            # A path that was made from `__file__` moves with the project.
            return ascii(
                value.removeprefix(self._folder)
                if (value + os.sep).startswith(self._folder + os.sep)
                else value
            )
        if kind is int:
            return hex(value)
        if value is None or kind in (bool, float, complex, bytes):
            return ascii(value)
        if known := self._data.get(key := (id(value), self._user.package, self._folder)):
            return known[1]
        if id(value) in self._known or self._depth >= _DEPTH_MAX:
            self._own_texts += 1
            return self._known.get(id(value), (None, "deep"))[1]
        self._known[id(value)], own_texts = (value, "cycle"), self._own_texts
        self._depth += 1
        try:
            text = _hashed(self._parts(value))
        except Exception:  # a container of the user's may refuse to be read, and then counts by name
            text = ""
        self._depth -= 1
        self._known[id(value)] = value, text
        if own_texts == self._own_texts:
            self._data[key] = self._known.pop(id(value))
        return text

    def _parts(self, value: Any) -> Iterator[str]:
        kind = type(value)
        if kind is FunctionType or issubclass(kind, type):
            if self._user.owns(value):
                self._definitions.append(value)
                self._own_texts += 1
                yield f"definition {len(self._definitions)}"
            else:
                yield library_name(value)
                yield from self._wrapped(value)
        elif issubclass(kind, ModuleType):
            yield from self._namespace(vars(value)) if self._user.owns_module(value) else [value.__name__]
        else:
            if self._user.owns(kind):
                yield self._text(kind)
            yield from self._contents(value, kind)

    def _contents(self, value: Any, kind: type) -> Iterator[str]:
        if roles := next((roles for base, roles in _ROLES.items() if issubclass(kind, base)), None):
            yield from (f"{role}={self._text(getattr(value, role))}" for role in roles)
        elif issubclass(kind, enum.Enum):
            yield from map(self._text, (value.name, value.value))
        elif scalar := next(
            (one for one in (str, int, float, bytes, bytearray) if issubclass(kind, one)), None
        ):
            yield self._text(bytes(value) if scalar is bytearray else scalar.__getnewargs__(value)[0])  # type: ignore[union-attr]
        elif issubclass(kind, MAPPINGS):
            yield "mapping" + (self._text(value.default_factory) if issubclass(kind, defaultdict) else "")
            yield from (f"{self._text(key)}:{self._text(item)}" for key, item in list(value.items()))
        elif issubclass(kind, _SEQUENCES):
            yield "sequence" + self._text(getattr(kind, "_fields", None))
            yield from map(self._text, list(value))
        elif issubclass(kind, set | frozenset):
            yield "set"
            yield from map(self._text, sorted(value, key=self._rank))
        elif issubclass(kind, _WRITTEN_OUT) or f"{kind.__module__}.{kind.__name__}" in _WRITTEN_OUT_BY_NAME:
            yield ascii(str(value))
        elif issubclass(kind, Store):
            yield from map(self._text, (value.name, described(value), value.windows))
        elif kind is SimpleNamespace:
            yield from self._namespace(vars(value))
        elif kind.__module__.startswith("shardstore.evm"):
            yield self._text(evm_side().plain_form(value))
        elif dataclasses.is_dataclass(kind) and self._user.owns(kind):
            yield from (self._text(getattr(value, one.name, None)) for one in dataclasses.fields(kind))
        elif kind is BuiltinMethodType:
            yield library_name(value)
            if not isinstance(value.__self__, ModuleType | None):
                yield self._text(value.__self__)
        else:
            yield from self._wrapped(value)

    def _rank(self, member: object) -> str:
        """An order for a set, in which no definition's number plays a part."""
        if type(member) in (str, int):
            return self._text(member)
        apart = Description(self._user, self._data)
        apart._depth = self._depth
        text = apart._text(member)
        return text + "".join(one.__qualname__ for one in apart._definitions)

    def _wrapped(self, value: Any) -> Iterator[str]:
        """The user's code that a decorator holds. Looking runs none of the object's."""
        held: list[Any] = []
        with suppress(AttributeError):
            attributes = object.__getattribute__(value, "__dict__")
            if callable(value) and type(attributes) is dict:
                held += [one for name, one in attributes.items() if not name.startswith("__annotate")]
        if type(value) is FunctionType:
            held += [
                one for table in held if type(table) is MappingProxyType for one in table.values()
            ]  # singledispatch
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # it may be empty
                    held.append(cell.cell_contents)
        inner = inspect.getattr_static(value, "__wrapped__", None)
        for one in dict.fromkeys(one for one in held if type(one) is FunctionType and self._user.owns(one)):
            yield self._text(one)
        if callable(inner) and not self._user.owns(inner):
            yield from self._wrapped(inner)

    def _namespace(self, names: dict[str, Any]) -> Iterator[str]:
        for name in sorted(
            name for name in names if type(name) is str and name.isidentifier() and not _is_dunder(name)
        ):
            yield f"{name}={self._text(names[name])}"

    # Definitions.

    def _function(self, function: FunctionType) -> Iterator[str]:
        code, names = function.__code__, function.__globals__
        if (syntax := syntax_of(function)) is None:
            yield ascii(function.__qualname__)
            return
        self._files[names.get("__name__")] = code.co_filename
        self._folder = os.path.dirname(code.co_filename).rstrip(os.sep)
        yield syntax.text
        yield from map(self._text, (function.__defaults__, function.__kwdefaults__))
        yield from self._namespace(vars(function))
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for dotted in sorted(syntax.outer):
            value = (
                _MISSING if _is_dunder(dotted[0]) or dotted[0] in cells else names.get(dotted[0], _MISSING)
            )
            with suppress(KeyError, ValueError):  # a cell may be empty
                value = cells[dotted[0]].cell_contents
            yield from self._named(dotted, value)
        for statement, dotted in sorted(syntax.imported):
            yield from self._named(dotted, self._imported(statement, names.get("__package__")))

    def _named(self, dotted: Dotted, value: object) -> Iterator[str]:
        """Of one of the user's modules, only the member that is named counts."""
        for attribute in dotted[1:]:
            if self._user.owns_module(value):
                value = _MISSING if _is_dunder(attribute) else vars(value).get(attribute, _MISSING)
        if value is not _MISSING:
            yield f"{'.'.join(dotted)}={self._text(value)}"

    def _imported(self, statement: Import, package: str | None) -> object:
        """An import inside a function is made now, if it is of the user's code. The handler would make it."""
        try:
            name = importlib.util.resolve_name("." * statement.level + statement.module, package)
            top = package_of(name)
            spec = None if top in sys.modules else importlib.util.find_spec(top)
            place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
            if top in sys.stdlib_module_names or not (
                self._user.owns_file(top, place) or self._user.owns_module(sys.modules.get(top))
            ):
                return _MISSING
            module = __import__(name, fromlist=[statement.member or "__name__"])
        except Exception:
            return _MISSING  # the handler will raise it, if it gets there
        if statement.member:
            return getattr(module, statement.member, _MISSING)
        return sys.modules[top] if statement.alias == top else module

    def _class(self, kind: Any) -> Iterator[str]:
        """What Python generates for a class differs between versions, so it is left out."""
        filename = self._files.get(kind.__module__) or getattr(
            sys.modules.get(kind.__module__), "__file__", None
        )
        yield from class_texts(kind, filename) if filename else ()
        yield self._text([base for base in kind.__mro__[1:] if self._user.owns(base)])
        fields = dict.fromkeys(getattr(kind, "_fields", ())) if issubclass(kind, tuple) else {}
        if fields:
            yield self._text([list(fields), getattr(kind, "_field_defaults", None)])
        if dataclasses.is_dataclass(kind):
            fields = {one.name: (one.default, one.default_factory) for one in dataclasses.fields(kind)}
            options = kind.__dataclass_params__  # type: ignore[union-attr]
            yield self._text([fields, options.eq, options.order])
        if issubclass(kind, enum.Enum):
            fields = {name: member.value for name, member in kind.__members__.items()}
            yield self._text(fields)
        for name, member in sorted(vars(kind).items()):
            is_special = (name.startswith("_") and name.endswith("_")) or name in _SET_BY_PYTHON
            inner = next((getattr(member, role) for role in _ROLES.get(type(member), ())), member)
            if type(inner) is FunctionType:
                counts = self._user.owns(inner) and not inner.__code__.co_filename.startswith("<string")
                counts = (counts and not name.startswith("__annotate")) or not name.startswith("_")
            else:
                counts = not is_special and name not in fields
            if counts:
                yield f"{name}={self._text(member)}"


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")
