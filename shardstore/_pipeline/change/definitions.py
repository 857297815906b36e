"""Finds the source of a function or class that is loaded."""

import ast
import linecache
import os
import tokenize
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType

from shardstore._pipeline.change.syntax import Function, Syntax, class_text, function_syntax


class _File:
    def __init__(self, text: str) -> None:
        self._tree = ast.parse(text)
        self._functions: dict[int, list[Function]] = defaultdict(list)  # by their first line
        self._syntaxes: dict[Function, Syntax] = {}
        for node in ast.walk(self._tree):
            if isinstance(node, Function):
                self._functions[min(one.lineno for one in [node, *getattr(node, "decorator_list", ())])] += [
                    node
                ]
        self._codes: dict[str, list[CodeType]] = defaultdict(list)
        for code in nested_codes(compile(text, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)):
            self._codes[code.co_name].append(code)

    def twin_of(self, loaded: CodeType) -> CodeType | None:
        """The same code in this text, which may have been edited since it was imported."""
        twins = [code for code in self._codes[loaded.co_name] if _bytecode(code) == _bytecode(loaded)]
        if loaded in twins:
            return loaded
        return min(twins, key=lambda code: abs(code.co_firstlineno - loaded.co_firstlineno), default=None)

    def function(self, code: CodeType) -> Syntax | None:
        nodes = [one for one in self._functions[code.co_firstlineno] if _name(one) == code.co_name]
        if not nodes:
            return None
        # Lambdas may share a line, and hold each other.
        node = max(nodes, key=lambda node: (_spanned(node, code), node.col_offset))
        if node not in self._syntaxes:
            self._syntaxes[node] = function_syntax(node)
        return self._syntaxes[node]

    def classes(self, qualified_name: str) -> list[str]:
        found: list[ast.AST] = [self._tree]
        for name in qualified_name.replace(".<locals>", "").split("."):
            found = [one for scope in found for one in _definitions(scope) if one.name == name]
        return [class_text(node) for node in found if isinstance(node, ast.ClassDef)]


def syntax_of(function: FunctionType) -> Syntax | None:
    """`None` for code without source."""
    code = function.__code__
    if (file := _file(code.co_filename)) is None:
        return None
    if (twin := file.twin_of(code)) is not None:
        return file.function(twin)
    # An import hook, such as pytest's, may have added to the code, and a notebook compiles it in pieces.
    loader = function.__globals__.get("__loader__")
    if not os.path.isfile(code.co_filename) or type(loader) not in (SourceFileLoader, type(None)):
        return file.function(code)
    # The file now says something else. What it says must not be recorded for the code that runs.
    names = {(name,) for inner in nested_codes(code) for name in (*inner.co_names, *inner.co_freevars)}
    return Syntax(_bytecode(code), frozenset(names))


def class_texts(kind: type, filename: str) -> list[str]:
    """Several, if the file defines that name in several branches."""
    file = _file(filename)
    return [] if file is None else file.classes(kind.__qualname__)


def _file(filename: str) -> _File | None:
    try:
        with tokenize.open(filename) as stream:
            text = stream.read()
    except (OSError, SyntaxError, ValueError):
        # The prompt keeps its input only from Python 3.13 on, so it counts as having no source.
        text = (
            ""
            if filename.startswith(("<stdin", "<string", "<python-"))
            else "".join(linecache.getlines(filename))
        )
    return _parsed(text) if text else None


@lru_cache(maxsize=32)
def _parsed(text: str) -> _File:
    with warnings.catch_warnings(action="ignore"):  # the import has given them
        try:
            return _File(text)
        except (SyntaxError, ValueError, RecursionError):
            return _File("")


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def _bytecode(value: object) -> str:
    """Without its place in the file."""
    if isinstance(value, CodeType):
        names = value.co_names, value.co_varnames, value.co_freevars
        return _bytecode((value.co_code, value.co_exceptiontable, value.co_consts, names))
    if isinstance(value, tuple | frozenset):
        parts = list(map(_bytecode, value))
        return f"({','.join(parts if isinstance(value, tuple) else sorted(parts))})"
    return hex(value) if type(value) is int else ascii(value)


def _name(node: Function) -> str:
    return "<lambda>" if isinstance(node, ast.Lambda) else node.name


def _spanned(node: Function, code: CodeType) -> int:
    """How many of the code's instructions come from a lambda's body."""
    if not isinstance(node, ast.Lambda):
        return 0
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    return sum(
        start <= (line or 0, column or 0) and (end_line or 0, end_column or 0) <= end
        for line, end_line, column, end_column in code.co_positions()
    )


def _definitions(scope: ast.AST) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef]:
    pending = list(ast.iter_child_nodes(scope))
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node
        elif not isinstance(node, ast.expr):
            pending += ast.iter_child_nodes(node)
