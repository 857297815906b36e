"""An event's name and parameters, from its Solidity declaration or from a JSON ABI."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from shardstore.errors import InputError
from shardstore.evm._values import shown

DEPTH_MAX = 16
DECLARATION_CHARACTERS_MAX = 10_000

_EXAMPLE = "Write it as in Solidity: Transfer(address indexed from, address indexed to, uint256 value)."
_NAME = r"[A-Za-z_$][A-Za-z0-9_$]*"
_DIMENSIONS = r"(?:\[[0-9]{0,6}\])*"
_EVENT = re.compile(rf"(?:event )?({_NAME}) ?\((.*)\) ?(anonymous)? ?;?")
_PARAMETER = re.compile(
    rf"(?:(?:tuple)?\((?P<components>.*)\)|(?P<base>{_NAME})(?: payable)?) ?(?P<dimensions>{_DIMENSIONS})"
    rf" ?(?P<indexed>\bindexed\b)? ?(?P<name>\b{_NAME}|\$[A-Za-z0-9_$]*)?"
)
_TYPE = re.compile(rf"({_NAME})({_DIMENSIONS})")
_ALIASES = {
    "uint": "uint256",
    "int": "int256",
    "byte": "bytes1",
    "fixed": "fixed128x18",
    "ufixed": "ufixed128x18",
}


class Parameter(NamedTuple):
    name: str
    base: str
    dimensions: str
    components: tuple["Parameter", ...]
    indexed: bool

    def type(self) -> str:
        """The canonical type, as it is hashed."""
        if self.base == "tuple":
            return f"({','.join(part.type() for part in self.components)}){self.dimensions}"
        return self.base + self.dimensions

    def written(self) -> str:
        base = f"({', '.join(part.written() for part in self.components)})" if self.components else self.base
        return " ".join(filter(None, (base + self.dimensions, self.indexed * "indexed", self.name)))


class Declaration(NamedTuple):
    name: str
    parameters: tuple[Parameter, ...]
    anonymous: bool

    @property
    def signature(self) -> str:
        return f"{self.name}({','.join(parameter.type() for parameter in self.parameters)})"

    @property
    def topic_count(self) -> int:
        return (not self.anonymous) + sum(parameter.indexed for parameter in self.parameters)

    def written(self) -> str:
        """As in Solidity, which tells apart the events of one signature."""
        parameters = ", ".join(parameter.written() for parameter in self.parameters)
        return f"event {self.name}({parameters}){self.anonymous * ' anonymous'}"


def parameter_place(owner: str, name: object, at: int) -> str:
    return f"{owner}, parameter {shown(name) if name else at}"


def _inputs(owner: str, text: str, depth: int, example: str = _EXAMPLE) -> list[dict[str, Any]]:
    """A parameter list in the form that a JSON ABI gives it."""
    parts, level, start = [], 0, 0
    for at, character in enumerate(text):
        level += (character == "(") - (character == ")")
        if character == "," and not level:
            parts.append(text[start:at])
            start = at + 1
    inputs = []
    for part in [*parts, text[start:]] if text.strip() else []:
        match = _PARAMETER.fullmatch(part.strip())
        if not match or depth > DEPTH_MAX:
            raise InputError(f"Cannot read the parameter {shown(part.strip())} of {owner}. {example}")
        inputs.append(
            {
                "name": match["name"],
                "type": (match["base"] or "tuple") + match["dimensions"],
                "indexed": bool(match["indexed"]),
                "components": _inputs(owner, match["components"] or "", depth + 1, example),
            }
        )
    return inputs


def _entry_of_text(text: str) -> dict[str, Any]:
    match = _EVENT.fullmatch(" ".join(text.split())) if len(text) <= DECLARATION_CHARACTERS_MAX else None
    if not match:
        raise InputError(f"Cannot read the event {shown(text)}. {_EXAMPLE}")
    inputs = _inputs(match[1], match[2], 0)
    if inputs and not any(one["name"] or one["indexed"] for one in inputs):
        raise InputError(
            f"{shown(text)} does not say which parameters are indexed, so its logs cannot be read. "
            f"{_EXAMPLE} If none is indexed, name the parameters."
        )
    return {"name": match[1], "inputs": inputs, "anonymous": bool(match[3])}


def _name(place: str, entry: Mapping[str, Any]) -> str:
    if not isinstance(name := entry.get("name") or "", str):
        raise InputError(f"{place}: the name is {shown(name)}. Write it as text.")
    return name


def _flag(place: str, entry: Mapping[str, Any], key: str) -> bool:
    """The text "false" would count as true."""
    if isinstance(value := entry.get(key), str) and value.lower() not in ("", "true"):
        raise InputError(f"{place}: {key} is {shown(value)}. Write true or false, without quotes.")
    return bool(value)


def _parameters(owner: str, inputs: object, depth: int) -> tuple[Parameter, ...]:
    if not isinstance(inputs, list | tuple):
        raise InputError(
            f"{owner}: the ABI has {shown(inputs)} where a list of parameters belongs. "
            f'Give it under "{"components" if depth else "inputs"}".'
        )
    parameters = []
    for at, one in enumerate(inputs, 1):
        name, kind = (one.get("name"), one.get("type")) if isinstance(one, Mapping) else (None, None)
        place = parameter_place(owner, name, at)
        if not (match := isinstance(kind, str) and _TYPE.fullmatch(kind)):
            raise InputError(
                f"{place} has no valid type: {shown(one if kind is None else kind)}. "
                'Write it as in {"name": "amounts", "type": "uint256[]"}, with no array longer than 999999.'
            )
        base, dimensions = _ALIASES.get(match[1], match[1]), match[2]
        if (inner := depth + 1 + dimensions.count("[")) > DEPTH_MAX:
            raise InputError(f"{place}: the types nest more than {DEPTH_MAX} deep. Stay within that limit.")
        components = _parameters(place, one.get("components"), inner) if base == "tuple" else ()
        parameters.append(
            Parameter(_name(place, one), base, dimensions, components, _flag(place, one, "indexed"))
        )
    return tuple(parameters)


def _entries(source: object) -> list[Mapping[str, Any]]:
    if isinstance(source, str):
        if not source.lstrip("\ufeff \t\r\n").startswith(("[", "{")):
            return [_entry_of_text(source)]
        try:
            source = json.loads(source.lstrip("\ufeff"))
        except (ValueError, RecursionError) as error:
            raise InputError(f"The ABI is not valid JSON: {error}. Correct it.") from None
    if isinstance(source, Mapping):
        # A compiler's artifact holds the ABI under this key.
        source = source.get("abi", [source])
    if not isinstance(source, list | tuple):
        raise InputError(f"An event is a declaration, an ABI or an ABI's JSON text, not {shown(source)}.")
    declared = [_entry_of_text(one) for one in source if isinstance(one, str) and one.startswith("event ")]
    return [*declared, *(one for one in source if isinstance(one, Mapping) and one.get("type") == "event")]


def _declaration(entry: Mapping[str, Any]) -> Declaration:
    name = _name("An event of the ABI", entry)
    place = f"Event {shown(name)}"
    return Declaration(name, _parameters(place, entry.get("inputs"), 0), _flag(place, entry, "anonymous"))


def declarations_of(source: object) -> list[Declaration]:
    return list(dict.fromkeys(map(_declaration, _entries(source))))


def _as_declared(events: list[Declaration], text: str) -> list[Declaration]:
    """The events that a declaration stands for. It may leave out the parameters' names."""
    if exact := [event for event in events if event.written() == text]:
        return exact
    try:
        wanted = _declaration(_entry_of_text(text))
    except InputError:
        return []
    return [
        event
        for event in events
        if (event.signature, event.anonymous) == (wanted.signature, wanted.anonymous)
        and all(
            theirs.indexed == mine.indexed and mine.name in ("", theirs.name)
            for theirs, mine in zip(event.parameters, wanted.parameters, strict=True)
        )
    ]


def pick(events: list[Declaration], name: str | None) -> Declaration:
    """One of an ABI's events, by its name, its signature or its declaration."""
    chosen = [event for event in events if name in (None, event.name, event.signature)]
    chosen = chosen or _as_declared(events, str(name))
    if len(chosen) == 1:
        return chosen[0]
    signatures = Counter(event.signature for event in events)
    known = ", ".join(
        f'"{event.signature if signatures[event.signature] == 1 else event.written()}"'
        for event in (chosen or events)[:30]
    )
    problem = "several events" if chosen else "no event"
    raise InputError(
        f"The ABI has {problem}{'' if name is None else f' named {shown(name)}'}. "
        f"Pass one of its events as name=. It has: {known or 'none'}."
    )
