"""The contract as plain dicts. It shares no code with shardstore."""

import copy
import itertools
import math
import re
from decimal import Context, Decimal
from fractions import Fraction
from typing import NamedTuple

WIDE = Context(prec=9000)


class Overflow(Exception):
    pass


class State(NamedTuple):
    clock: object
    cursor: object
    data: dict
    deltas: dict
    closed: dict


def operand(store, value):
    if store.value_type == "float64":
        return float(value)
    if store.value_type == "bigdecimal" and store.policy in ("add", "min", "max", "set_sum"):
        return Decimal(math.trunc(Fraction(value) * 10**34)).scaleb(-34, WIDE)
    return copy.deepcopy(value)


def updated(store, verb, old, value):
    if verb == "append":
        return [*(old or []), value]
    if verb == "set" or old is None:
        return value
    if verb != "add":
        return {"min": min, "max": max}[verb](old, value)
    total = WIDE.add(old, value) if store.value_type == "bigdecimal" else old + value
    if store.value_type == "int64" and not -(2**63) <= total < 2**63:
        raise Overflow
    if store.value_type == "float64" and math.isinf(total):
        raise Overflow
    return total


def closed_keys(store, data, clock):
    for window in store.windows:
        closed = []
        for key in data:
            match = re.fullmatch(re.escape(window.segment) + r":(0|[1-9][0-9]*)(:.*)?", key, re.DOTALL)
            if match and int(match[1]) <= clock.timestamp // window.seconds - window.keep:
                closed.append((int(match[1]), key))
        yield from (key for _, key in sorted(closed))


def apply(store, data, clock, writes):
    """`writes` are (ordinal, verb, key, value) in call order. Returns the new data and the deltas."""
    data, deltas = dict(data), []

    def remove(ordinal, keys):
        deltas.extend(("delete", ordinal, key, data.pop(key), None) for key in list(keys))

    remove(0, closed_keys(store, data, clock))
    for ordinal, verb, key, value in sorted(writes, key=lambda write: write[0]):
        if verb == "delete_prefix":
            remove(ordinal, sorted(other for other in data if other.startswith(key)))
        elif verb == "delete":
            remove(ordinal, {key} & data.keys())
        elif verb != "set_if_not_exists" or key not in data:
            old = data.get(key)
            try:
                data[key] = updated(store, verb, old, operand(store, value))
            except Overflow:
                raise Overflow(store.name, key) from None
            deltas.append(("create" if old is None else "update", ordinal, key, old, data[key]))
    return data, deltas


def inverse(deltas):
    opposite = {"create": "delete", "delete": "create", "update": "update"}
    return [(opposite[operation], at, key, new, old) for operation, at, key, old, new in reversed(deltas)]


def value_at(before, deltas, ordinal, key):
    value = before.get(key)
    for _, at, changed, _, new in deltas:
        if changed == key and at <= ordinal:
            value = new
    return value


def scan(data, prefix="", start=None, stop=None, reverse=False, limit=None):
    keys = [key for key in data if key.startswith(prefix) and (start is None or key >= start)]
    keys = sorted((key for key in keys if stop is None or key < stop), reverse=reverse)
    return [(key, data[key]) for key in keys[:limit]]


def text_size(data):
    return sum(len(key.encode()) + len(value.encode()) for key, value in data.items())


class Model:
    """`states[0]` is the empty database; `states[floor]` is the oldest that can be undone to."""

    def __init__(self, stores, undo_blocks):
        self.stores = stores
        self.undo_blocks = undo_blocks
        self.states = [
            State(None, None, {store.name: {} for store in stores}, {}, {store.name: {} for store in stores})
        ]
        self.floor = 0

    def copy(self):
        other = copy.copy(self)
        other.states = list(self.states)
        return other

    @property
    def head(self):
        return self.states[-1]

    @property
    def history(self):
        return tuple(state.clock for state in self.states[max(self.floor, 1) :])

    def applied(self, store, clock, writes):
        data, deltas = apply(store, self.head.data[store.name], clock, writes.get(store.name, []))
        if store.value_type == "string" and store.policy == "set" and text_size(data) > store.max_bytes:
            raise Overflow(store.name, "max_bytes")
        return data, deltas

    def commit(self, clock, cursor, writes):
        results = {store.name: self.applied(store, clock, writes) for store in self.stores}
        data = {name: result[0] for name, result in results.items()}
        deltas = {name: result[1] for name, result in results.items()}
        closed = {store.name: self.closed_after(store, clock) for store in self.stores}
        self.states.append(State(clock, cursor, data, deltas, closed))
        self.floor = max(self.floor, len(self.states) - 1 - self.undo_blocks)
        return self.head.deltas

    def closed_after(self, store, clock):
        data = self.head.data[store.name]
        dropped = closed_keys(store, data, clock) if getattr(store, "keep_closed", False) else ()
        return self.head.closed[store.name] | {key: data[key] for key in dropped}

    def state_at(self, number):
        """After the last block at or below it, or None if it is outside the chain."""
        below = [state for state in self.states[1:] if state.clock.number <= number]
        return below[-1] if below and number <= self.head.clock.number else None

    def versions(self, name, key, start=0, stop=math.inf):
        return [
            (state.clock, state.data[name].get(key))
            for before, state in itertools.pairwise(self.states)
            if start <= state.clock.number < stop
            and any(delta[2] == key for delta in state.deltas[name])
            and (key in before.data[name] or key in state.data[name])
        ]

    def can_undo(self, to):
        return self.floor == 0 or self.states[self.floor].clock.number <= to

    def undo(self, to):
        """The deltas by store, or None if nothing was undone."""
        undone = []
        while self.head.clock is not None and self.head.clock.number > to:
            undone.append(self.states.pop())
        if not undone:
            return None
        names = [store.name for store in self.stores]
        return {name: [delta for state in undone for delta in inverse(state.deltas[name])] for name in names}
