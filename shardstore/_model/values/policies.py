"""The table of verbs, and that of the policies that allow them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from shardstore._model.values.appended import Appended

# These numbers are stored on disk and sent over the wire, and native/value.h repeats them.
SET, SET_IF_NOT_EXISTS, ADD, MIN, MAX, APPEND, DELETE, DELETE_PREFIX = range(8)

Sum = Callable[[Any, Any], object]


class Verb(NamedTuple):
    """`first` gives a missing key's value from the operand, and `next` a present key's; `None` removes it."""

    name: str
    first: Callable[[Any], object]
    next: Callable[[Any, Any, Sum], object]
    takes_operand: bool = True


def _itself(operand: object) -> object:
    return operand


VERBS = {
    SET: Verb("set", _itself, lambda old, operand, summed: operand),
    SET_IF_NOT_EXISTS: Verb("set_if_not_exists", _itself, lambda old, operand, summed: old),
    ADD: Verb("add", _itself, lambda old, operand, summed: summed(old, operand)),
    MIN: Verb("min", _itself, lambda old, operand, summed: operand if operand < old else old),
    MAX: Verb("max", _itself, lambda old, operand, summed: operand if operand > old else old),
    APPEND: Verb("append", lambda item: Appended.of([item]), lambda old, item, summed: old.plus(item)),
    DELETE: Verb("delete", _itself, lambda old, operand, summed: None, takes_operand=False),
    DELETE_PREFIX: Verb("delete_prefix", _itself, lambda old, operand, summed: None, takes_operand=False),
}


class Policy(NamedTuple):
    """One that `computes` needs numbers, and cuts decimals. Every policy allows the two deletes as well."""

    name: str
    verbs: tuple[int, ...]
    computes: bool = False


POLICIES = {
    policy.name: policy
    for policy in (
        Policy("set", (SET,)),
        Policy("set_if_not_exists", (SET_IF_NOT_EXISTS,)),
        Policy("add", (ADD,), computes=True),
        Policy("min", (MIN,), computes=True),
        Policy("max", (MAX,), computes=True),
        Policy("set_sum", (SET, ADD), computes=True),
        Policy("append", (APPEND,)),
    )
}
