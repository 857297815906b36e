"""Imports point one way, as docs/architecture.md says."""

import ast
import sys

import pytest

import shardstore
from support.commands import PYTHON, start
from support.paths import ROOT

LAYERS = [
    "errors",
    "key",
    "_omissions",
    "_system",
    "_model",
    "_core",
    "_storage",
    "_actors",
    "_api",
    "_pipeline",
]
LAYERS += ["evm", "sinks", "testing", "_node", "_cli"]


def imports(layer):
    """Each file of a layer with the dotted name of each thing that it imports, inside functions too."""
    package = ROOT / "shardstore"
    files = [*package.glob(f"{layer}.py"), *package.glob(f"{layer}/**/*.py")]
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                yield from ((file, [*node.module.split("."), alias.name]) for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((file, alias.name.split(".")) for alias in node.names)


def test_every_package_has_a_layer():
    found = {path.stem for path in (ROOT / "shardstore").iterdir() if not path.name.startswith(("__", "py."))}
    assert found == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below_it(layer):
    below = LAYERS[: LAYERS.index(layer) + 1]
    if layer in ("evm", "sinks"):
        below = [layer, "_model", "_omissions", "_system", *shardstore.__all__, None]
    elif layer in ("testing", "_node", "_cli"):
        below += [*shardstore.__all__, None]
    for file, (top, *rest) in imports(layer):
        if top == "shardstore":
            assert (rest[0] if rest else None) in below, f"{file} imports {'.'.join(rest)}"


def test_the_core_does_no_io():
    forbidden = {"asyncio", "anyio", "io", "os", "socket", "sqlite3", "subprocess", "threading", "time"}
    used = {name[0] for _, name in imports("_core") if name != ["os", "environ"]}
    assert not used & forbidden


def test_importing_the_library_loads_no_extra():
    code = "import sys, shardstore, shardstore.evm, shardstore.sinks; print(*sys.modules)"
    with start(*PYTHON, "-c", code) as process:
        loaded = {name.partition(".")[0] for name in process.stdout.read().split()} - sys.stdlib_module_names
    assert "shardstore" in loaded
    assert not loaded & {"asyncpg", "click", "distributed", "eth_abi", "pyarrow", "pydantic", "starlette"}
