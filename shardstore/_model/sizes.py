"""Sizes as people write them."""

import re
from fractions import Fraction

from shardstore._model.checks import shown
from shardstore.errors import InputError

_SIZE = re.compile(
    r"\s*([0-9]{1,19}(?:\.[0-9]{1,9})?)\s*(?:([kmgt])(i?b|i)?|b)?\s*", re.IGNORECASE | re.ASCII
)


def size_in_bytes(text: str) -> int:
    """KB and MB count in thousands. KiB and MiB, and a bare K or M, count in 1,024s."""
    if match := _SIZE.fullmatch(text):
        number, power, ending = match.groups("")
        step = 1000 if ending.lower() == "b" else 1024
        size = int(Fraction(number) * step ** " kmgt".index(power.lower()))
        if 1 <= size < 2**63 and (power or "." not in number):
            return size
    raise InputError(
        f"{shown(text)} is not a size. Write bytes, or a number and a unit, such as 512MiB or 2GB."
    )
