"""Which edits change a store's fingerprint, and which do not."""

import ast
import json
import os
import subprocess
import sys
import time

import pytest
from projects import load, write

from shardstore import InputError, Pipeline, evm
from shardstore._pipeline.change.fingerprints import Selection
from support.commands import python

HELPERS = '''
import enum
import functools
from dataclasses import dataclass, field
from decimal import Context, Decimal
from typing import NamedTuple

FEE = Decimal("0.003")
UNUSED = 1
DIGITS = Context(prec=40)


class Side(enum.IntEnum):
    BUY = 1
    SELL = 2


class Trade(NamedTuple):
    """One trade."""

    amount: int
    venue: str = "dex"

    def doubled(self):
        return self.amount * 2


@dataclass(frozen=True)
class Limits:
    most: int
    names: tuple = field(default_factory=tuple)


class Base:
    _OFFSET = FEE * 7

    @staticmethod
    def offset():
        return 11


class Meter(Base):
    def __init__(self, opaque):
        self.opaque = opaque

    @property
    def reading(self):
        return self._OFFSET + super().offset() + 13


@functools.cache
def fee_of(amount: int) -> Decimal:
    return DIGITS.multiply(amount, FEE) + is_even(amount)


def is_even(number):
    return number == 0 or is_odd(number - 1)


def is_odd(number):
    return number != 0 and is_even(number - 1)


def late():
    return 17


def unused():
    return 19
'''

INDEXER = '''
import functools
import math
import os
import re
from math import floor as rounded

import helpers
from helpers import Limits, Meter, Side, Trade

from shardstore import Pipeline, Window, evm

pipeline = Pipeline()
HERE = os.path.dirname(__file__)
HOUR = Window("Hour", 3600)
TOKENS = {"usdc", "dai", "weth", "wbtc"}
RANKS = {"a": [1, 2.5, b"x", None], "b": frozenset([Side.BUY, Side.SELL, ("x", 1)])}
LIMITS = Limits(23)
METER = Meter(29)
NAME = re.compile("[a-z]+")
WATCHED = evm.Filter("0x" + "11" * 20)
ONE, TWO = lambda x: x + 31, lambda x: x + 37
amount = 41


def scaled(factor):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*arguments, **named):
            return [factor * one for one in function(*arguments, **named)]

        return wrapper

    return decorate


@pipeline.map(version=1)
@scaled(43)
def amounts(events):
    """The amounts."""
    return [amount for amount in events if amount < LIMITS.most]  # not the global


@pipeline.store("add", "bigdecimal", windows=[HOUR], max_bytes=1000)
def fees(clock, amounts, out, spread=47):
    total: int = 0
    for amount in amounts:
        out.add(0, f"fee:{amount!r:>{spread}}" ":x", helpers.fee_of(amount) + total)


@pipeline.store("set", Trade)
async def trades(fees, out):
    from helpers import late

    match await fees.get_last("fee"):
        case None | 0:
            out.set(0, "trade", Trade(late() + rounded(math.pi)))
        case [first, *rest] if (count := len(rest)):
            del first, count


@pipeline.store("add", "int64")
def others(events, out):
    try:
        out.add(0, os.path.basename(HERE + __name__), len(TOKENS) + len(RANKS) + METER.reading + ONE(1))
    except KeyError as error:
        raise ValueError(NAME, WATCHED) from error


def counting(step, events, out):
    out.add(0, "count", step)


pipeline.store("add", "int64", name="counts")(functools.partial(counting, 53))
'''

FROM_FEES = {"fees", "trades"}
EDITS = [
    ('Decimal("0.003")', 'Decimal("0.004")', {*FROM_FEES, "others"}),
    ("prec=40", "prec=41", FROM_FEES),
    ("number != 0 and", "number > 0 and", FROM_FEES),
    ("BUY = 1", "BUY = 3", {"others"}),
    ("self.amount * 2", "self.amount * 3", {"trades"}),
    ('venue: str = "dex"', 'venue: str = "cex"', {"trades"}),
    ("amount: int\n", "amount: float\n", {"trades"}),
    ("default_factory=tuple", "default_factory=list", FROM_FEES),
    ("FEE * 7", "FEE * 8", {"others"}),
    ("return 11", "return 12", {"others"}),
    ("+ 13", "+ 14", {"others"}),
    ("return 17", "return 18", {"trades"}),
    ("Limits(23)", "Limits(24)", FROM_FEES),
    ("x + 31", "x + 32", {"others"}),
    ("scaled(43)", "scaled(44)", FROM_FEES),
    ("factor * one", "factor + one", FROM_FEES),
    ("spread=47", "spread=48", FROM_FEES),
    ("counting, 53", "counting, 54", {"counts"}),
    ("version=1", "version='1'", FROM_FEES),
    ('"Hour", 3600', '"Hour", 3600, 2', FROM_FEES),
    ('"add", "bigdecimal"', '"set_sum", "bigdecimal"', FROM_FEES),
    ('"int64", name', '"bigint", name', {"counts"}),
    ("floor as", "ceil as", {"trades"}),
    ('"wbtc"}', '"wbtc", "link"}', {"others"}),
    ("2.5", "2.6", {"others"}),
    ("[1, 2.5", "[True, 2.5", {"others"}),
    ("[a-z]+", "[a-y]+", {"others"}),
    ('"11" * 20', '"12" * 20', {"others"}),
    ("!r:>", "!s:>", FROM_FEES),
    ("UNUSED = 1", "UNUSED = 2", set()),
    ("return 19", "return 20", set()),
    ("x + 37", "x + 38", set()),
    ("amount = 41", "amount = 42", set()),
    ("Meter(29)", "Meter(30)", set()),  # any other object counts by its name and class
    ("max_bytes=1000", "max_bytes=None, keep_closed=True, keep_history=True", set()),
    ("The amounts.", "All amounts.", set()),
    ('    """One trade."""\n', "", set()),
    ("# not the global", "\n    # a comment\n", set()),
    ("def others(events, out)", "def others(events: list[Trade], out: 'Writer') -> None", set()),
    ("total: int = 0", "total = 0x0", set()),
    ('" ":x"', ':x"', set()),
    ("del first, count", "del (first, count)", set()),
    ('"usdc", "dai"', '"dai", "usdc"', set()),
    ('"11" * 20', '"1" * 40', set()),
]
# The same under Python 3.11 to 3.14. If these must change, so must the scheme's number in the record.
PINNED = {
    "fees": "a09232f7f8855e2e686eb5d1aa03d34f",
    "trades": "aab360b551fbdf090c7bc1537f44f9cd",
    "others": "c1306883f72b67db2fa16614e8b31ce5",
    "counts": "95476eb26f495b60143be2c83031c434",
}


def of_stores(pipeline):
    return pipeline._comparison(Selection()).fingerprints.stores


def edited(old, new):
    assert (INDEXER + HELPERS).count(old) == 1
    return {"indexer": INDEXER.replace(old, new), "helpers": HELPERS.replace(old, new)}


def differing(fingerprints):
    assert fingerprints.keys() == PINNED.keys()
    return {name for name in PINNED if fingerprints[name] != PINNED[name]}


@pytest.mark.parametrize(("old", "new", "changed"), EDITS, ids=[repr(new[:24]) for _, new, _ in EDITS])
def test_an_edit_changes_the_stores_that_it_can_affect(tmp_path, old, new, changed):
    assert differing(of_stores(load(tmp_path / "project", **edited(old, new)))) == changed


def test_they_are_the_same_in_every_python_version(tmp_path):
    assert of_stores(load(tmp_path / "project", indexer=INDEXER, helpers=HELPERS)) == PINNED


def test_reformatting_changes_nothing(tmp_path):
    files = {"indexer": ast.unparse(ast.parse(INDEXER)), "helpers": ast.unparse(ast.parse(HELPERS))}
    assert not differing(of_stores(load(tmp_path / "project", **files)))
    file = write(tmp_path / "narrow", indexer=INDEXER, helpers=HELPERS)
    subprocess.run(
        [sys.executable, "-m", "ruff", "format", "-qn", "--line-length=30", file.parent], check=True
    )
    assert file.read_text() != INDEXER
    assert not differing(of_stores(load(file.parent)))


@pytest.mark.parametrize(("seed", "flags"), [("1", []), ("2", ["-OO"])])
def test_neither_does_how_the_file_is_run(tmp_path, seed, flags):
    show = "from shardstore._pipeline.change.fingerprints import Selection; import json\n"
    show += "print(json.dumps(pipeline._comparison(Selection()).fingerprints.stores))"
    file = write(
        tmp_path / "elsewhere", indexer=f"import sys; sys.path.append('.')\n{INDEXER}{show}", helpers=HELPERS
    )
    printed = python(*flags, file.name, cwd=file.parent, PYTHONHASHSEED=seed).stdout
    assert not differing(json.loads(printed))


def test_a_project_that_is_installed_is_still_the_users(tmp_path):
    def installed(number):
        package = tmp_path / str(number) / "site-packages" / "mine"
        write(package, __init__="", rates=f"def rate(): return {number}")
        write(package.parent, library=f"def other(): return {number}")
        text = "import library\nfrom . import rates\ndef a(out): rates.rate()\ndef b(out): library.other()"
        write(package, handlers=text)
        top = (
            f"import sys; sys.path.append({str(package.parent)!r})\nimport shardstore, mine.handlers as own\n"
        )
        top += "pipeline = shardstore.Pipeline()\npipeline.store()(own.a), pipeline.store()(own.b)"
        return of_stores(load(tmp_path / str(number), indexer=top))

    one, two = installed(1), installed(2)
    assert one["a"] != two["a"] and one["b"] == two["b"]


def test_a_file_that_was_edited_after_its_import_is_not_taken_at_its_word(tmp_path):
    running = load(tmp_path / "project", indexer=INDEXER, helpers=HELPERS)
    files = edited("+ 13", "+ 14")
    write(tmp_path / "project", indexer="# moved down\n\n" + files["indexer"], helpers=files["helpers"])
    recorded = of_stores(running)
    assert differing(recorded) == {"others"}
    assert recorded["others"] != of_stores(load(tmp_path / "project"))["others"]


def test_two_saves_within_a_second_are_both_seen(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    project, now, found = tmp_path / "project", time.time() + 60, []
    for files in (edited("+ 13", "+ 14"), {"helpers": HELPERS}):
        write(project, **files)
        os.utime(project / "helpers.py", (now, now))
        found.append(differing(of_stores(load(project))))
    assert found == [{"others"}, set()]


def test_an_events_names_and_layout_count():
    def of(declaration):
        event, pipeline = evm.Event(declaration), Pipeline()
        pipeline.store(name="s")(lambda events, out: event.decode(events))
        return of_stores(pipeline)["s"]

    assert of("A(uint x, bool y)") == of("event A(uint256 x,bool y);")
    assert len({of("A(uint x, bool y)"), of("A(uint z, bool y)"), of("A(uint indexed x, bool y)")}) == 3


def with_value(value):
    pipeline = Pipeline()

    @pipeline.store()
    def store(out):
        assert value is not out  # pytest rewrites this

    return of_stores(pipeline)["store"]


def test_data_of_any_form_is_taken_in_linear_time():
    cyclic, deep, shared = [1], [], [0]
    cyclic.append(cyclic)
    for _ in range(5000):
        deep = [deep]
    for _ in range(60):
        shared = [shared, shared]

    class Hostile:
        def __getattr__(self, name):
            raise RuntimeError(name)

    values = [cyclic, deep, shared, 10**5000, "\ud800", float("nan"), Hostile(), {}, [], set(), None, 0, "0"]
    assert len(set(map(with_value, values))) == len(values)
    assert with_value(object()) == with_value(sys.stdout)


def test_closures_that_share_their_code_are_told_apart():
    def adding(number):
        return lambda value: value + number

    assert with_value([adding(1), adding(2)]) == with_value([adding(1), adding(2)])
    assert with_value([adding(1), adding(2)]) != with_value([adding(2), adding(1)])


def test_a_handler_is_found_inside_any_decorator(tmp_path):
    text = """
import contextlib, functools, shardstore, unittest.mock
class Logged:
    def __init__(self, function): self.function = function
    def __call__(self, out): return self.function(out)
@functools.singledispatch
def dispatched(value): return 0
dispatched.register(int, lambda value: {0})
@functools.cache
@contextlib.contextmanager
def managed(): yield {0}
pipeline = shardstore.Pipeline()
pipeline.store(name="a")(Logged(lambda out: {0}))
pipeline.store(name="b")(lambda out: dispatched(0))
pipeline.store(name="c")(lambda out: managed())
"""
    one, same, two = (of_stores(load(tmp_path / "p", indexer=text.format(number))) for number in (1, 1, 2))
    assert one == same and all(one[name] != two[name] for name in "abc")


def test_a_long_chain_of_branches_is_no_obstacle(tmp_path):
    text = "import shardstore\npipeline = shardstore.Pipeline()\n@pipeline.store()\ndef s(events, out):\n"
    text += " if events: pass\n" + " elif events: pass\n" * 600 + " else: out.add(0, 'k', {})"
    one, two = (of_stores(load(tmp_path / "p", indexer=text.format(number))) for number in (1, 2))
    assert one != two


def test_a_table_that_many_handlers_name_is_read_once():
    class Table(dict):
        def items(self):
            reads.append(self)
            return super().items()

    Table.__module__, reads, pipeline = "collections", [], Pipeline()
    table = Table(a=1)
    for name in "abc":
        pipeline.store(name=name)(lambda out: table)
    assert len(set(of_stores(pipeline).values())) == len(reads) == 1


def test_code_without_source_counts_by_name():
    def made(text):
        exec(text, names := {})
        return with_value(names.popitem()[1])

    assert made("def f(): return 1") == made("def f(): return 2") != made("def g(): return 1")


def test_a_wrong_version_or_on_change_is_refused():
    with pytest.raises(InputError, match="version must be an integer or text"):
        Pipeline().map(version=[1])(lambda: None)
    with pytest.raises(InputError, match='on_change must be "warn" or "stop"'):
        Pipeline(on_change="rebuild")
