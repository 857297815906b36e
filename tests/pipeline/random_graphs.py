"""Random pipelines as source text, which workers can import, and random chains for them."""

import random

from shardstore import Clock

_HEAD = """
import asyncio
import zlib
from decimal import Decimal
from typing import NamedTuple

from shardstore import Pipeline, Window

pipeline = Pipeline()
SHORT, LONG = Window("s", 60), Window("l", 200, keep=2)


class Pair(NamedTuple):
    number: int
    third: Decimal


def mixed(*values):
    return zlib.crc32(repr(values).encode())


def keys_of(clock, name):
    return [f"k:{name}", f"{name % 3}é:{name}", SHORT.key(clock, name % 5), LONG.key(clock, name % 4, "x")]
"""
# A policy, a value type, the verbs, and the value as made from the integer `n`.
_KINDS = [
    ("add", '"float64"', ["add"], "n / 7"),
    ("add", '"int64"', ["add"], "n % 1000"),
    ("set_sum", '"bigint"', ["add", "add", "set"], "n**3 - 2**90"),
    ("set_sum", '"bigdecimal"', ["add", "add", "set"], "Decimal(n) / 3"),
    ("min", '"bigdecimal"', ["min"], "Decimal(n).scaleb(-(n % 50))"),
    ("max", '"float64"', ["max"], "n / 3"),
    ("set", "Pair", ["set"], "Pair(n, Decimal(n) / 3)"),
    ("set_if_not_exists", '"record"', ["set_if_not_exists"], "{'n': [n, None]}"),
    ("append", '"string"', ["append"], "'é' * (n % 3)"),
    ("set", '"bytes"', ["set"], "bytes(n % 4)"),
]
_READS = [
    "await {0}.get_last(keys[0]), await {0}.get_at(at, keys[2])",
    "await {0}.get_first(keys[1]), await {0}.has_at(at, keys[3])",
    "await {0}.get_many(keys_of(clock, n % 40), ordinal=at)",
    "await asyncio.gather({0}.get_last(keys[3]), {0}.has_last('k:7'))",
]
_FAULTS = ["raise", "overflow", "size", "closed"]


def random_pipeline(rng):
    """One in three has faults, which sooner or later end a run."""
    maps, stores, text = ["events"], [], _HEAD
    faults = rng.choice([0, 0, 0.35])
    for number in range(rng.randint(4, 11)):
        name, is_store, is_async = f"m{number}", rng.random() < 0.75 or not stores, rng.random() < 0.65
        rows, read = rng.choice(maps), rng.sample(stores, min(len(stores), rng.choice([0, 1, 1, 2, 3])))
        fault = rng.choice(_FAULTS) if rng.random() < faults else None
        start = (
            f"mixed({', '.join(f'list({one}.deltas)' for one in read if not is_async or rng.random() < 0.4)})"
        )
        body = [
            f"seen, found = {start}, []",
            f"for at, name, n in {rows}:",
            "    keys = keys_of(clock, name)",
        ]
        reads = [rng.choice(_READS).format(one) for one in read if is_async]
        body.append(f"    n = mixed(n, seen, {', '.join(reads)})")
        if fault == "raise":
            body.append("    assert n % 150, n")
        if is_store:
            decorator, writing = _store(rng, is_async, fault)
        else:
            decorator, writing = (
                "@pipeline.map",
                ["    found += [(at, n % 40, n)] * (n % 5 > 0)", "return found"],
            )
        parameters = ", ".join(["clock", rows, *read, *["out"] * is_store])
        text += f"\n\n{decorator}\n{'async ' * is_async}def {name}({parameters}):\n"
        text += "".join(f"    {line}\n" for line in body + writing)
        (stores if is_store else maps).append(name)
    return text


def _store(rng, is_async, fault):
    policy, kind, verbs, value = _KINDS[1] if fault == "overflow" else rng.choice(_KINDS)
    windows = rng.choice(["[]", "[SHORT]", "[SHORT, LONG]", "[SHORT, LONG]"])
    options = f"windows={windows}, keep_closed={windows != '[]' and rng.random() < 0.4}"
    options += f", max_bytes={rng.randint(600, 2500)}" * (fault == "size")
    lines = []
    if is_async and rng.random() < 0.5:
        lines.append(f"    n = mixed(n, n % {rng.choice([1, 1, 60])} or await out.get(keys[n % 4]))")
    if fault == "overflow":
        value = "n * 2**26"
    lines.append(f"    getattr(out, {verbs}[n % {len(verbs)}] + '_many')(at, keys, {value})")
    if fault == "closed" or "keep_closed=False" in options:
        lines.append(f"    n % 90 or out.{verbs[0]}(at, f's:{{SHORT.id(clock) - 1}}:late', {value})")
    if rng.random() < 0.6:
        lines.append("    n % 9 or out.delete(at + n % 2, keys[n % 4])")
        lines.append("    n % 23 or out.delete_prefix(at, ['k:1', '1', 'l:', '2é:'][n % 4])")
    return f'@pipeline.store("{policy}", {kind}, {options})', lines


def random_chain(rng, count):
    """With reorgs, gaps, empty blocks, and blocks that are given again."""
    branch, blocks = [Clock(0, 1000, "root")], []
    while len(blocks) < count:
        if len(branch) > 6 and rng.random() < 0.025:
            del branch[-rng.randint(1, 4) :]
        elif blocks and rng.random() < 0.015:
            blocks.append(blocks[-1])
            continue
        parent = branch[-1]
        seconds = rng.choice([12, 12, 12, 0, 130])
        branch.append(Clock(parent.number + 1, parent.timestamp + seconds, f"{rng.random()}", parent.id))
        events = [(rng.randrange(4), rng.randrange(40), rng.getrandbits(32)) for _ in range(rng.randrange(5))]
        blocks.append((branch[-1], events))
    return blocks


def seeded(seed):
    rng = random.Random(seed)
    return rng, random_pipeline(rng), random_chain(rng, 150)
