"""Every public name, parameter, default, command and flag. Once released, surface.txt may only grow."""

import dataclasses
import inspect
import pkgutil
from pathlib import Path

import click

import shardstore
from shardstore import errors, evm, key, sinks, testing
from shardstore._api.events import Subscription
from shardstore._api.reading import State, StateTable
from shardstore._cli import commands
from shardstore._node.config import Document
from shardstore.sinks._sink import Sink


def signature(function):
    found = inspect.signature(function)
    bare = [one.replace(annotation=one.empty) for one in found.parameters.values() if one.name != "self"]
    kind = " async" if inspect.iscoroutinefunction(function) else ""
    return f"{found.replace(parameters=bare, return_annotation=found.empty)}{kind}"


def members(name, kind):
    # The others come from the library, so how they are made is not public.
    is_made_by_users = dataclasses.is_dataclass(kind) or issubclass(kind, tuple)
    yield name + (signature(kind) if is_made_by_users or kind in (shardstore.Pipeline, evm.Event) else "")
    ours = [base for base in kind.__mro__ if base.__module__.startswith("shardstore")]
    for member in sorted({member for base in ours for member in vars(base)}):
        if not member.startswith("_") or member in ("__getitem__", "__aenter__", "__anext__", "__len__"):
            value = getattr(kind, member)
            yield f"{name}.{member}{signature(value) if inspect.isfunction(value) else ''}"


def python_surface():
    for module in (shardstore, errors, key, evm, sinks, testing):
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            if inspect.isclass(value):
                yield from members(name, value)
            else:
                yield name + (signature(value) if callable(value) else "")
    yield from members("subscription", Subscription)
    yield from members("sink", Sink)
    yield from members("state", State)
    yield from members("state[store]", StateTable)


def command_surface():
    context = click.Context(commands)
    for name in commands.list_commands(context):
        parameters = commands.get_command(context, name).params
        yield f"shardstore {name} " + " ".join(
            one.name for one in parameters if isinstance(one, click.Argument)
        )
        for option in parameters:
            if isinstance(option, click.Option):
                yield from (f"shardstore {name} {flag}" for flag in option.opts)


def config_surface():
    schema = Document.model_json_schema()
    for section in [schema, *schema["$defs"].values()]:
        yield from (f"config {section['title']}.{name}" for name in section["properties"])


def surface():
    return [*python_surface(), *command_surface(), *config_surface()]


def test_the_surface_is_the_pinned_one():
    assert surface() == Path(__file__).with_name("surface.txt").read_text().splitlines()


def test_other_modules_are_private():
    found = [module.name for module in pkgutil.walk_packages(shardstore.__path__, "shardstore.")]
    public = {name.removeprefix("shardstore.") for name in found if "._" not in name}
    assert public == {"errors", "evm", "key", "sinks", "testing"}


def test_public_names_are_documented():
    for module in (shardstore, key, evm, sinks, testing):
        for name in set(module.__all__) - {"COMPILED"}:
            value = getattr(module, name)
            assert value.__doc__, name
            for member, function in inspect.getmembers(value, inspect.isfunction):
                assert member.startswith("_") or function.__doc__, f"{name}.{member}"
