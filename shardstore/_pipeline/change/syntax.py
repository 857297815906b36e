"""A definition's syntax, in a form that no comment, layout, docstring or Python version changes."""

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Dotted = tuple[str, ...]

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_WITHOUT_EFFECT = {"ctx", "kind", "type_comment", "type_params", "returns", "simple", "str"}


class Import(NamedTuple):
    """One name that an `import` statement binds. `member` is empty unless it is a `from`."""

    alias: str
    level: int
    module: str
    member: str


class Syntax(NamedTuple):
    """`outer` are the names that it takes from outside, each with the attributes that it reads of them."""

    text: str
    outer: frozenset[Dotted]
    imported: frozenset[tuple[Import, Dotted]] = frozenset()


def function_syntax(node: Function) -> Syntax:
    """Without its name and decorators: what those decide is found in the function as it was made."""
    body = node.body if isinstance(node.body, list) else [node.body]
    parts = [one for statement in body for one in ast.walk(statement)]
    names = set(_free(body))
    imported = {
        (one, dotted)
        for part in parts
        for one in _imports(part)
        for dotted in {(one.alias,), *names}
        if dotted[0] == one.alias
    }
    own = _bound_in(node)
    text = _text([type(node).__name__, node.args, body], False)
    return Syntax(text, frozenset(dotted for dotted in names if dotted[0] not in own), frozenset(imported))


def class_text(node: ast.ClassDef) -> str:
    """Its fields and other statements. Methods count as functions of their own."""
    body = [one for one in node.body if not isinstance(one, (*_FUNCTIONS, ast.ClassDef))]
    return _text([node.bases, node.keywords, body], True)


def _text(root: object, in_class: bool) -> str:
    """An annotation counts only in a class, where it makes a field.

    None of the walks here recurses, since a long `elif` chain nests deeper than Python's stack.
    """
    words, pending = [], [(root, in_class)]
    while pending:
        value, in_class = pending.pop()
        if isinstance(value, list):
            parts = [one for one in value if not _is_idle(one, in_class)]
            words.append(f"[{len(parts)}]")
        elif isinstance(value, ast.AST):
            node = _plainest(value, in_class)
            in_class = isinstance(node, ast.ClassDef) or (in_class and not isinstance(node, _FUNCTIONS))
            fields = {
                name: field
                for name, field in sorted(ast.iter_fields(node))
                # A later Python adds fields, which are empty in code that an earlier one can read.
                if field is not None and field != [] and name not in _WITHOUT_EFFECT
            }
            parts = list(fields.values())
            words.append(f"{type(node).__name__}({','.join(fields)})")
        else:
            parts = []
            words.append(hex(value) if type(value) is int else ascii(value))
        pending += [(part, in_class) for part in reversed(parts)]
    return " ".join(words)


def _is_idle(node: object, in_class: bool) -> bool:
    if isinstance(node, ast.AnnAssign):
        return node.value is None and not in_class
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _plainest(node: ast.AST, in_class: bool) -> ast.AST:
    """One spelling, where formatters or Python versions have several."""
    match node:
        case ast.arg():
            return ast.arg(node.arg)
        case ast.AnnAssign(value=ast.expr() as value) if not in_class:
            return ast.Assign([node.target], value)
        case ast.Delete(targets=[ast.Tuple(elts=targets)]):
            return ast.Delete(targets)
        case ast.JoinedStr():
            return _joined(node)
    return node


def _joined(node: ast.JoinedStr) -> ast.expr:
    parts: list[ast.expr] = [ast.Constant("")]
    for part in node.values:
        if isinstance(part, ast.Constant) and isinstance(last := parts[-1], ast.Constant):
            parts[-1] = ast.Constant(f"{last.value!s}{part.value!s}")
        else:
            parts += [part, ast.Constant("")]
    return ast.JoinedStr(parts) if len(parts) > 1 else parts[0]


def _children(node: ast.AST) -> Iterator[ast.AST]:
    for name, field in ast.iter_fields(node):
        if name != "annotation" and name not in _WITHOUT_EFFECT:
            yield from (
                one for one in (field if type(field) is list else [field]) if isinstance(one, ast.AST)
            )


def _free(statements: Sequence[ast.AST]) -> Iterator[Dotted]:
    """The bytecode would tell this too, but what it leaves out and inlines differs between versions."""
    pending = [(node, frozenset[str]()) for node in statements]
    while pending:
        node, bound = pending.pop()
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name) and node.id not in bound:
            yield (node.id, *attributes)
        outside: list[ast.AST] = []  # evaluated before the inner scope begins
        inner = bound
        if isinstance(node, _FUNCTIONS):
            outside, inner = [node.args, *getattr(node, "decorator_list", ())], bound | _bound_in(node)
        elif isinstance(node, _COMPREHENSIONS):
            targets = [part for one in node.generators for part in ast.walk(one.target)]
            pending.append((node.generators[0].iter, bound))
            inner = bound | {part.id for part in targets if isinstance(part, ast.Name)}
        pending += [(child, bound if child in outside else inner) for child in _children(node)]


def _bound_in(function: Function) -> frozenset[str]:
    names = {one.arg for one in _children(function.args) if isinstance(one, ast.arg)}
    shared: set[str] = set()
    pending: list[ast.AST] = list(function.body) if isinstance(function.body, list) else [function.body]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Global | ast.Nonlocal):
            shared.update(node.names)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
            names.add(name)  # of a definition, an `except` or a pattern
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            pending += _children(node)
    return frozenset(names - shared)


def _imports(node: ast.AST) -> Iterator[Import]:
    if isinstance(node, ast.ImportFrom):
        for one in node.names:
            yield Import(one.asname or one.name, node.level, node.module or "", one.name)
    elif isinstance(node, ast.Import):
        for one in node.names:
            yield Import(one.asname or one.name.partition(".")[0], 0, one.name, "")
