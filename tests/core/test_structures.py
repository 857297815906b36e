"""The native structures and their twins, driven side by side. Every answer and every error must agree."""

import decimal
import gc
import os
import random
import subprocess
import sys
import tracemalloc
from decimal import Decimal
from types import SimpleNamespace

import pytest

import shardstore
from shardstore import Delta, Store
from shardstore._core.schema import Schema
from shardstore._core.shards.routing import shards_of
from shardstore._core.structures import ELSEWHERE, WriteFailed
from shardstore._core.structures.twin import batch, changes, overlay, shard_maps
from shardstore._model.values.appended import Appended
from shardstore._model.values.codec import unpack, unpack_writes
from shardstore._model.values.policies import ADD, DELETE, DELETE_PREFIX, POLICIES, SET
from shardstore._model.values.value_types import VALUE_TYPES
from support.commands import PYTHON, environment

native = pytest.importorskip("shardstore._core.structures._native", reason="nothing was compiled")
twin = SimpleNamespace(
    Batch=batch.Batch, Changes=changes.Changes, ShardMaps=shard_maps.ShardMaps, Overlay=overlay.Overlay
)

SEEDS = int(os.environ.get("SHARDSTORE_TEST_SEEDS", 1))
STORES = [
    Store("größe", policy.name, kind.name)
    for policy in POLICIES.values()
    for kind in VALUE_TYPES.values()
    if kind.summed or not policy.computes
]


class Text(str):
    pass


def integer(rng):
    edge = rng.choice([0, 5, 7, 8, 15, 16, 31, 32, 61, 62, 63, 64, 65, 127, 128, 256, 2040, 13_000, 13_287])
    return rng.choice([1, -1]) * (2**edge + rng.randint(-2, 2))


def decimal_number(rng):
    digits = rng.choice(["0", "1", "10", "999", str(rng.getrandbits(rng.choice([20, 120, 330])))])
    exponent = rng.choice(
        [0, -1, -6, -7, -18, -34, -35, -40, -100, 1, 30, 3990, -3999, rng.randint(-120, 20)]
    )
    return Decimal(f"{rng.choice('+-')}{digits}E{exponent}")


def record(rng, levels=3):
    def item():
        kinds = [
            None,
            True,
            False,
            1.5,
            "é" * rng.choice([0, 31, 32, 300]),
            b"x",
            integer(rng),
            decimal_number(rng),
        ]
        return record(rng, levels - 1) if levels and rng.random() < 0.1 else rng.choice(kinds)

    items = [item() for _ in range(rng.choice([0, 2, 2, 17]))]
    return items if rng.random() < 0.3 else {f"f{at}": one for at, one in enumerate(items)}


VALUES = {
    "int64": lambda rng: rng.choice([1, -3, 2**61, -(2**61), 2**62, 2**63 - 1, rng.getrandbits(40)]),
    "bigint": integer,
    "float64": lambda rng: rng.choice([0.0, -0.0, 1.5, 1e308, -1e308, 3, rng.random()]),
    "bigdecimal": decimal_number,
    "string": lambda rng: rng.choice(["", "x" * 31, "x" * 32, "é😀", Text("t"), "y" * 70_000]),
    "bytes": lambda rng: rng.choice([b"", b"\0\xff", bytearray(b"z"), bytes(256)]),
    "record": record,
}
WRONG = [
    None,
    True,
    "\ud800",
    float("nan"),
    Decimal("NaN"),
    Decimal("-Inf"),
    10**4000,
    (),
    {1: 2},
    [set()],
    2**64,
]


def key(rng, spread):
    first = rng.choice(["a", "a", "a1", "h", "é", "€", "😀", "", "x" * 140, str(rng.randrange(spread))])
    return first + rng.choice(
        ["", ":", f":{rng.randrange(spread)}", f":{rng.randrange(4)}:{rng.randrange(spread)}\0"]
    )


def plain(value):
    """In a form that tells 1.0 from 1.00, and -0.0 from 0.0."""
    if isinstance(value, Appended):
        return "appended", plain(value.items[: value.length]), value.size
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, native.Changes | twin.Changes):
        return plain([value.columns(), len(value), value.dropped, value.growth, value.counts()])
    return (
        value.as_tuple() if isinstance(value, Decimal) else value.hex() if isinstance(value, float) else value
    )


def writes_of(own):
    return [(ordinal, verb, one, operand) for ordinal, verb, keys, operand in own.calls(0) for one in keys]


class Side:
    def __init__(self, build, schema, shards):
        self.build, self.maps = build, build.ShardMaps(schema, shards)
        self.maps.watch("h")
        self.overlay, self.steps = build.Overlay(self.maps), []

    def apply(self, periods):
        applied = self.maps.apply(self.batch, periods)
        self.steps.append(applied)
        self.overlay.follow(applied)
        return applied, applied.by_write(self.batch)

    def undo(self, count):
        inverse = self.build.Changes.inverse([self.steps.pop() for _ in range(min(count, len(self.steps)))])
        self.maps.restore(inverse)
        self.overlay.follow(inverse)
        return inverse

    def scan(self, start, stop, reverse, count):
        found = []
        while True:
            keys, values, last = self.overlay.page(start, stop, reverse, count)
            assert len(keys) <= count
            found += zip(keys, values, strict=True)
            if last is None:
                return found
            start, stop = (start, last) if reverse else (last + "\0", stop)

    def repacked(self):
        """The batch after a trip through bytes."""
        ordinals, counts, route, spanning, (part,) = unpack(self.batch.packed())
        again = self.build.Batch(self.batch.schema, 1)
        each = tuple(one for one, count in zip(ordinals, counts, strict=True) for _ in range(count))
        again.extend(each, *unpack_writes(part))
        again.close("")
        assert unpack(again.packed())[2:] == [route, spanning, [part]]
        sent = self.build.Batch.unpacked(self.batch.schema, 1, self.batch.packed(), "sent.")
        assert (sent.packed(), sent.split(3)[2:]) == (self.batch.packed(), self.batch.split(3)[2:])
        assert plain(writes_of(sent)) == plain(writes_of(self.batch))
        return ordinals, counts, route, part


def run_side_by_side(store, seed, blocks, calls, spread):
    rng, schema = random.Random(seed), Schema(store, 0)
    shards = rng.choice([1, 3, 255])
    sides = [Side(build, schema, shards) for build in (native, twin)]

    def agree(action):
        answers = []
        for side in sides:
            try:
                answers.append(plain(action(side)))
            except Exception as error:
                assert type(error).__module__.startswith("shardstore"), error
                answers.append((type(error), str(error), getattr(error, "place", None)))
        assert answers[0] == answers[1]
        return answers[0]

    def write_one():
        verb = rng.choice([*schema.policy.verbs * 12, DELETE, DELETE, DELETE_PREFIX, rng.randrange(DELETE)])
        ordinal = rng.choice([0, 1, 2, 3, 200, 2**32, 2**64 - 1] * 9 + [-1, True, 2**64])
        value = rng.choice(WRONG) if rng.random() < 0.05 else VALUES[store.value_type](rng)
        keys = [key(rng, spread) for _ in range(rng.choice([0, 1, 3, 20]))]
        if rng.random() < 0.04:
            keys.append(rng.choice([Text("t:1"), "\udfff", "k" * 32_768, "k" * 32_769, "é" * 16_385, None]))
        if keys and (verb in (DELETE, DELETE_PREFIX) or len(keys) == 1):
            cut = rng.choice([None, None, None, 4, 3]) if verb == DELETE_PREFIX and keys[-1] else None
            agree(lambda side: side.batch.write(verb, ordinal, keys[-1] and keys[-1][:cut], value))
        elif verb not in (DELETE, DELETE_PREFIX):
            kind = rng.choice([list, list, iter])
            agree(lambda side: side.batch.write_many(verb, ordinal, kind(keys), value))

    def read_one():
        one, other, at = key(rng, spread), key(rng, spread), rng.choice([0, 1, 2, 2**64 - 1, -1, 1.0])
        one = rng.choice([one] * 9 + [Text(one), None, "\ud800"])
        index, names = (
            rng.randint(-3, 3),
            frozenset(rng.sample(["a", "h", "", "é", *"0123456789"], rng.choice([1, 2, 11]))),
        )
        assert native.shards_of([other], schema.seed, shards) == shards_of([other], schema.seed, shards)
        agree(lambda side: [side.maps.get(one), side.overlay.get(one)])
        if sides[0].steps:
            agree(
                lambda side: [
                    side.build.Changes.value_before(side.steps, one),
                    side.steps[-1].value_at(at, one),
                ]
            )
            agree(lambda side: [side.steps[-1].value_at(2, own) for own in side.steps[-1].columns()[1][:30]])
            agree(lambda side: side.steps[-1].with_segment(index, names).deltas(Delta, None, 0, 40))
        bounds = other[: rng.randrange(4)], rng.choice([None, key(rng, spread)]), rng.random() < 0.5
        count = rng.choice([1, 7, 1000]) * (1 + spread // 100)
        agree(lambda side: side.scan(*bounds, count))

    for number in range(blocks):
        for side in sides:
            side.batch = side.build.Batch(schema, number)
        for _ in range(rng.randrange(calls)):
            write_one()
        agree(lambda side: [side.batch.calls(1), side.batch.close("closed."), side.batch.calls(0)])
        agree(lambda side: side.batch.write(schema.policy.verbs[0], 0, "late", 1))
        agree(lambda side: [side.batch.split(shards), side.batch.route(7), side.repacked()])
        for side in sides if rng.random() < 0.5 else ():
            side.batch = side.build.Batch.unpacked(schema, number, side.batch.packed(), "closed.")
        agree(lambda side: side.batch.write(schema.policy.verbs[0], 0, "late", Decimal(1)))
        periods = tuple(f"h:{at}" for at in rng.sample(range(4), rng.choice([0, 0, 0, 2])))
        agree(lambda side: side.apply(periods))  # noqa: B023
        if sides[0].steps and rng.random() < 0.2:
            writes = [rng.randrange(9) for _ in range(shards)]
            agree(lambda side: [side.maps.recount(side.steps[-1], writes), side.steps[-1]])  # noqa: B023
        if rng.random() < 0.2:
            agree(lambda side, count=rng.randint(1, 3): side.undo(count))  # noqa: B008
        agree(lambda side: [side.maps.counts(side.steps[-2:]), side.maps.size, len(side.overlay)])
        assert sides[0].maps.opened >= sides[1].maps.opened  # it also reports what a failed batch made
        read_one()
        if rng.random() < 0.2:
            for side in sides:
                side.overlay = side.build.Overlay(side.maps)
    return agree(lambda side: side.build.Overlay(side.maps).page("", None, False, 10**6)[0])


@pytest.mark.parametrize("store", STORES, ids=lambda store: f"{store.policy} {store.value_type}")
def test_both_builds_agree(store):
    with decimal.localcontext(prec=3, capitals=0):
        for seed in range(2 * SEEDS):
            run_side_by_side(store, f"{store}{seed}", blocks=20, calls=10, spread=6)


@pytest.mark.parametrize("seed", range(2 * SEEDS))
def test_they_agree_while_leaves_split_and_empty(seed):
    assert run_side_by_side(Store("s", "max", "int64"), seed, blocks=12, calls=400, spread=3000)


@pytest.mark.parametrize("order", ["rising", "falling", "shuffled"])
def test_many_keys_come_and_go_in_any_order(order):
    keys, schema = [f"k:{at:06}" for at in range(130_000)], Schema(Store("s"), 0)
    given = {"rising": keys, "falling": keys[::-1], "shuffled": random.Random(0).sample(keys, len(keys))}[
        order
    ]
    maps = native.ShardMaps(schema, 1)

    def applied(verb, written):
        own = native.Batch(schema, 0)
        for one in written:
            own.write(verb, 0, one, 1)
        own.close("")
        return maps.apply(own, ()).columns()[1]

    applied(SET, given)
    assert applied(DELETE, given[::2]) == given[::2]
    assert [maps.get(one) for one in given[:4]] == [None, 1, None, 1]
    assert applied(DELETE_PREFIX, ["k:0", "k"]) == sorted(given[1::2])
    assert (maps.size, maps.get(given[1]), maps.get(b"k")) == (0, None, ELSEWHERE)


@pytest.mark.parametrize("call", [
    lambda schema: native.Batch(schema),
    lambda schema: native.Batch(None, 0).write(SET, 0, "k", 1),
    lambda schema: native.Batch(schema, 0).packed(),
    lambda schema: native.Batch(schema, 0).extend((0,), b"\0\0", ("k",), (1,)),
    lambda schema: native.Batch.unpacked(schema, 0, None, ""),
    lambda schema: native.Changes([0], ["k"], [1], []),
    lambda schema: native.Changes([0], ["k" * 70_000], [1], [2]),
    lambda schema: native.Changes([-1], ["k"], [1], [2]),
    lambda schema: native.Changes([0], [b"k"], [1], [2]),
    lambda schema: native.Changes([0], ["k"], [1], [2]).picked([1]),
    lambda schema: native.Changes([0], ["k"], [1], [2]).deltas(list, None, 0, 1),
    lambda schema: native.Changes.inverse([None]),
    lambda schema: native.ShardMaps(schema, 256),
    lambda schema: native.ShardMaps(schema, 1).apply(None, ()),
    lambda schema: native.ShardMaps(schema, 1).load(("k",), ()),
    lambda schema: native.ShardMaps(schema, 1).load((None,), (1,)),
    lambda schema: native.Overlay(schema),
    lambda schema: native.Overlay(native.ShardMaps(schema, 1)).page(None, None, False, 1),
])  # fmt: skip
def test_a_wrong_argument_is_an_error_and_no_crash(call):
    with pytest.raises((TypeError, ValueError, AttributeError, OverflowError, IndexError)):
        call(Schema(Store("s"), 0))


@pytest.mark.parametrize("value_type", VALUES)
def test_damaged_bytes_are_refused_or_unpacked_into_a_batch_that_is_safe_to_use(value_type):
    rng, schema = random.Random(value_type), Schema(Store("s", "set", value_type), 0)
    own, outcomes = native.Batch(schema, 0), set()
    for at in range(6):
        own.write_many(
            SET,
            at,
            ["a:1", "é" * 20][: 1 + at % 2],
            "x" if value_type == "string" else VALUES[value_type](rng),
        )
    own.write(DELETE_PREFIX, 7, "a", None)
    own.close("")
    whole = own.packed()
    for _ in range(1000 * SEEDS):
        damaged, at = bytearray(whole), rng.randrange(min(len(whole), rng.choice([60, 300, 10**6])))
        damaged[at : rng.choice([at, at + 1, at + 1, None])] = rng.randbytes(rng.choice([0, 1, 1]))
        try:
            unpacked = native.Batch.unpacked(schema, 0, bytes(damaged), "")
            native.ShardMaps(schema, 2).apply(unpacked, ()).columns(), unpacked.split(2), unpacked.calls(0)
            outcomes.add("unpacked")
        except (ValueError, ArithmeticError):
            outcomes.add("refused")
    assert outcomes == {"unpacked", "refused"}


def test_a_list_that_changes_while_its_value_is_checked_is_read_safely():
    keys = [f"k{at}" for at in range(1000)]

    class Shrinking:
        def __index__(self):
            keys.clear()
            return 1

    own = native.Batch(Schema(Store("s"), 0), 0)
    own.write_many(ADD, 0, keys, Shrinking())
    assert len(own) == 1000


@pytest.mark.parametrize("value_type", ["bigint", "bigdecimal", "record"])
def test_commits_undos_and_failures_leak_nothing(value_type):
    store = Store("s", "append" if value_type == "record" else "set_sum", value_type)
    schema = Schema(store, 0)

    def churn(seed):
        rng, side, failures = random.Random(seed), Side(native, schema, 3), 0
        for number in range(80 * SEEDS):
            side.batch = native.Batch(schema, number)
            for _ in range(6):
                try:
                    keys = [key(rng, 40) or "k" for _ in range(5)]
                    side.batch.write_many(
                        schema.policy.verbs[-1], rng.randrange(3), keys, VALUES[value_type](rng)
                    )
                    side.batch.write(rng.choice([DELETE, DELETE_PREFIX]), 1, key(rng, 40) + "1", None)
                    side.batch.write(schema.policy.verbs[0], 0, "k", rng.choice(WRONG))
                except Exception:
                    failures += 1
            if number % 7 == 0 and not schema.appends:
                side.batch.write_many(ADD, 5, ["big"] * 3, 9 * 10**3999)
            side.batch.close("")
            side.batch.split(3), side.batch.calls(0), side.repacked()
            try:
                applied, _ = side.apply(("h:1",))
                applied.value_at(1, "a"), applied.with_segment(0, frozenset("a")).deltas(Delta, repr, 0, 99)
            except WriteFailed:
                failures += 1
            side.undo(number % 3), side.scan("", None, False, 50)
        return failures

    def held():
        """Only what this test's calls allocated: other tests may have left threads running."""
        gc.collect()
        ours = [tracemalloc.Filter(True, name) for name in (__file__, f"{shardstore.__path__[0]}/*")]
        traces = tracemalloc.take_snapshot().filter_traces(ours).traces
        return sum(trace.size for trace in traces), sys.getrefcount(schema), sys.getrefcount(ELSEWHERE)

    tracemalloc.start()
    try:
        churn(1), churn(1)  # until Python's own caches and free lists are full
        memory, *references = held()
        assert churn(1) > 50
        after, *references_after = held()
    finally:
        tracemalloc.stop()
    assert (after - memory < 2000, references_after) == (True, references), after - memory


def test_the_hash_is_seeded_anew_in_each_process():
    code = """
import ctypes, shardstore._core.structures._native as native
changes = native.Changes([0], ["the same key"], [1], [2])
first_change = ctypes.c_void_p.from_address(id(changes) + object.__basicsize__).value
print(ctypes.c_uint32.from_address(ctypes.c_void_p.from_address(first_change).value + 12).value)
"""
    assert len({subprocess.check_output([*PYTHON, "-c", code], env=environment()) for _ in range(2)}) == 2
