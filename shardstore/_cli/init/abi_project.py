"""The project of `init --abi`: a typed record, a store and an entity for each of a contract's events."""

import json
from collections.abc import Sequence
from decimal import Decimal
from itertools import count, pairwise
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from shardstore import testing
from shardstore._cli.init.naming import Names, camel_case, snake_case
from shardstore._cli.init.project import SAMPLE_BLOCKS, Project, filled, source_constants
from shardstore._cli.init.samples import sample_of, value_count
from shardstore._cli.terminal import say
from shardstore.errors import InputError
from shardstore.evm import Event, Log
from shardstore.evm._abi.declaration import Declaration, Parameter, declarations_of
from shardstore.evm._abi.readers import keys_of

_FILE_BYTES_MAX = 64 << 20
_EVENTS_MAX = 1000
_VALUES_MAX = 1000  # in one event, with each list taken as one item
_LOGS_OF_A_BLOCK = 3

# What the templates use, and what SQL or a tuple has of its own.
_GLOBALS = ["Clock", "Decimal", "Int64", "NamedTuple", "Pipeline", "Window", "Writer"]
_GLOBALS += ["CONTRACTS", "EVENTS", "FIRST_BLOCK", "HOUR", "event_counts", "event_total", "event_hour"]
_COLUMNS = ["block_number", "ordinal", "contract", "block_time", "transaction_hash"]
_COLUMNS += ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"]
_TYPE_NAMES = ["int", "str", "bytes", "bool", "tuple", "count", "index"]


class _Table(NamedTuple):
    event: Event
    name: str
    constant: str
    code: str


def project(abi: Path, addresses: list[str], first_block: int) -> Project:
    try:
        declarations = _declarations(abi)
        names = Names(_GLOBALS, is_global=True)
        tables = [_table(one, names) for one in declarations]
    except InputError as error:
        raise InputError(f"{abi}: {error}") from None
    sections = "\n\n".join(table.code for table in tables)
    pipeline = filled(
        "abi_pipeline",
        imports="from decimal import Decimal\n" if "Decimal" in sections else "",
        events="\n".join(f"{one.constant} = {_event_code(one.event, declarations)}" for one in tables),
        listed="\n".join(f'    "{one.name}": {one.constant},' for one in tables),
        sections=sections,
        **source_constants(addresses, first_block),
    )
    first = tables[0]
    arguments = _arguments(first.event, Random(0))
    test = filled(
        "abi_test",
        imports="from decimal import Decimal\n\n" if "Decimal(" in (shown := _literal(arguments)) else "",
        constant=first.constant,
        name=first.name,
        arguments=", " + shown[1:-1] if arguments else "",
    )
    about = {table.name: f"each `{table.event.signature}`" for table in tables}
    about |= {"event_total": "how often each event came", "event_hour": "the same, for each hour"}
    per_block, turn = max(_LOGS_OF_A_BLOCK, -(-len(tables) // SAMPLE_BLOCKS)), count()

    def sample(chance: Random) -> list[Log]:
        events = [tables[next(turn) % len(tables)].event for _ in range(per_block)]
        return [testing.log(one, chance.choice(addresses), *_arguments(one, chance)) for one in events]

    return Project(pipeline, test, about, sample)


def _declarations(abi: Path) -> list[Declaration]:
    with abi.open("rb") as file:
        raw = file.read(_FILE_BYTES_MAX + 1)
    remedy = "Give the contract's ABI as JSON, or the artifact that its compiler wrote."
    if len(raw) > _FILE_BYTES_MAX:
        raise InputError(f"it is over {_FILE_BYTES_MAX >> 20} MiB. {remedy}")
    try:
        document = json.loads(raw)
        if isinstance(document, dict) and "abi" not in document:  # an explorer's reply, or solc's metadata
            document = document.get("result", document.get("output", document))
        document = json.loads(document) if isinstance(document, str) else document
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not JSON ({error}). {remedy}") from None
    found = declarations_of(document)
    for one in found:
        if one.anonymous:
            say(
                f"warning: {one.signature} is left out: it is anonymous, so no topic tells its logs.",
                err=True,
            )
    usable = [one._replace(parameters=_named(one.parameters)) for one in found if not one.anonymous]
    if not usable:
        raise InputError(f"it has no events to index. {remedy} For a proxy, give that of its implementation.")
    if len(usable) > _EVENTS_MAX:
        raise InputError(f"it has over {_EVENTS_MAX:,} events. Leave out those that you do not need.")
    return list(dict.fromkeys(usable))


def _named(parameters: Sequence[Parameter]) -> tuple[Parameter, ...]:
    return tuple(one._replace(name=key) for one, key in zip(parameters, keys_of(parameters), strict=True))


def _event_code(event: Event, declarations: list[Declaration]) -> str:
    own = json.dumps(event._declaration.written().removeprefix("event "))
    namesakes = [one.written() for one in declarations if one.signature == event.signature]
    # An event that knows its namesakes does not warn of their logs.
    arguments = own if len(namesakes) == 1 else f"{json.dumps(namesakes)}, name={own}"
    return f"evm.Event({arguments})" if len(arguments) < 60 else f"evm.Event(\n    {arguments}\n)"


def _table(declaration: Declaration, names: Names) -> _Table:
    if sum(map(value_count, declaration.parameters)) > _VALUES_MAX:
        raise InputError(f"{declaration.signature[:200]} has over {_VALUES_MAX:,} values. Leave it out.")
    event = Event(declaration.written())
    if event._declaration != declaration:  # so nothing but Solidity's names gets into the code
        raise InputError(f"{declaration.name!r} has a name that Solidity does not allow. Correct it.")
    name = names.new(snake_case(declaration.name, "event"), "_events")
    constant, record = names.new(name.upper()), names.new(camel_case(name))
    classes: list[str] = []
    fields = _fields(declaration.parameters, "args", record, Names(_COLUMNS + _TYPE_NAMES), names, classes)
    code = filled(
        "abi_event",
        classes="".join(classes),
        name=name,
        constant=constant,
        record=record,
        fields="".join(f"\n    {field}: {kind}" for field, kind, _ in fields),
        arguments="\n        args = event.args" if fields else "",
        values="".join(f"\n            {field}={value}," for field, _, value in fields),
    )
    return _Table(event, name, constant, code.rstrip("\n") + "\n")


def _fields(
    parameters: Sequence[Parameter], holder: str, owner: str, own: Names, names: Names, classes: list[str]
) -> list[tuple[str, str, str]]:
    """Each field's name, type and the code of its value. Adds the classes of structs to `classes`."""
    fields = []
    for parameter, key in zip(parameters, keys_of(parameters), strict=True):
        field, value = own.new(snake_case(key, "arg"), "_exact"), f'{holder}["{key}"]'
        if parameter.indexed and (parameter.dimensions or parameter.base in ("tuple", "string", "bytes")):
            fields.append((field, "str  # only its hash is in the log", value))
            continue
        depth = parameter.dimensions.count("[")
        holders = [value, *(names.new(f"{field}_item") for _ in range(depth))]
        kind, value = _scalar_type(parameter.base), holders[-1]
        if parameter.components:
            kind = names.new(owner + camel_case(field))
            members = _fields(parameter.components, value, kind, Names(_TYPE_NAMES), names, classes)
            body = "".join(f"    {name}: {member}\n" for name, member, _ in members)
            classes.append(f"class {kind}(NamedTuple):\n{body}\n\n")
            value = f"{kind}({', '.join(code for _, _, code in members)})"
        for outer, item in reversed(list(pairwise(holders))):
            kind = f"tuple[{kind}, ...]"
            value = f"tuple({outer})" if value == item else f"tuple({value} for {item} in {outer})"
        fields.append((field, kind, value))
    return fields


def _scalar_type(base: str) -> str:
    if "int" in base:
        return "Int64" if int(base.partition("int")[2]) + base.startswith("u") <= 64 else "int"
    if "fixed" in base:
        return "Decimal"
    return {"address": "str", "string": "str", "bool": "bool"}.get(base, "bytes")


def _arguments(event: Event, chance: Random) -> list[Any]:
    return [sample_of(one, chance) for one in event._declaration.parameters]


def _literal(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return f'Decimal("{value}")' if isinstance(value, Decimal) else repr(value).replace("'", '"')
