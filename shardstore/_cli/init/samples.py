"""Made-up arguments for an event."""

import math
import re
from decimal import Decimal
from random import Random
from typing import Any

from shardstore.evm._abi.declaration import Parameter

_ITEMS_OF_A_LIST = 1  # so that lists in lists stay small


def lengths_of(parameter: Parameter) -> list[int]:
    """Innermost first."""
    return [int(text or _ITEMS_OF_A_LIST) for text in re.findall(r"\[([0-9]*)\]", parameter.dimensions)]


def value_count(parameter: Parameter) -> int:
    return math.prod(lengths_of(parameter)) * (sum(map(value_count, parameter.components)) or 1)


def sample_of(parameter: Parameter, chance: Random, lengths: list[int] | None = None) -> Any:
    lengths = lengths_of(parameter) if lengths is None else lengths
    base, number = parameter.base, chance.randint(1, 99)
    if lengths:
        return [sample_of(parameter, chance, lengths[:-1]) for _ in range(lengths[-1])]
    if parameter.components:
        return [sample_of(one, chance) for one in parameter.components]
    if base.startswith("bytes"):
        return "0x" + f"{number:02x}" * int(base[5:] or 4)
    if base == "function":
        return bytes(24)
    if "fixed" in base:
        return Decimal(number).scaleb(-int(base.rpartition("x")[2]))
    return {"address": "0x" + f"a{number % 5}" * 20, "bool": number > 50, "string": f"text {number}"}.get(
        base, number
    )
