"""What an entity means, and the declarations that are refused."""

import pickle
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

import pytest

import shardstore
from shardstore import Clock, Entity, InputError, Int64, Pipeline, Store, Window
from shardstore._api.database import engine_of
from shardstore._model.entities.declaration import recorded_entities
from shardstore._model.entities.rows import entity_rows
from support.commands import refused

HOUR = Window("Hour", 3600)


class Pool(NamedTuple):
    address: str
    fee: Int64
    reserve: int


@dataclass(frozen=True)
class Label:
    text: str | None


STORES = [
    Store("pools", "set", Pool),
    Store("labels", "set", Label),
    Store("pool_lists", "append", Pool),
    Store("notes", "set", "record"),
    Store("counts", "add", "int64"),
    Store("kept", "add", "bigdecimal", windows=[HOUR], keep_closed=True),
    Store("freed", "add", "int64", windows=[HOUR]),
    Store("halves", "add", "int64", windows=[Window("Hour", 1800)], keep_closed=True),
]


def counted(pattern, *keys):
    entity = Entity("e", pattern, columns={"n": "counts"})
    return [
        tuple(row.values())[:-1] for row in entity_rows(entity, STORES, {"counts": dict.fromkeys(keys, 1)})
    ]


def test_a_row_has_the_cells_of_its_keys_and_none_for_the_rest():
    entity = Entity(
        "pool",
        "pool:{address}",
        fields=["pools", "labels"],
        columns={"swaps": ("counts", "swaps"), "usd": (STORES[5], "volume:usd")},
    )
    values = {
        "pools": {"pool:b": Pool("other", 5, 2**70), "pool:b:swaps": Pool("", 0, 0)},
        "labels": {"pool:c": Label(None)},
        "counts": {"pool:a:swaps": 3, "pool:b": 9, "pool:b:mints": 9, "token:b:swaps": 9},
        "kept": {"pool:b:volume:usd": Decimal("1.5")},
    }
    empty = dict.fromkeys(["address", "fee", "reserve", "text", "swaps", "usd"])
    assert entity_rows(entity, STORES, values) == [
        empty | {"address": "a", "swaps": 3},
        empty | {"address": "b", "fee": 5, "reserve": 2**70, "usd": Decimal("1.5")},
        empty | {"address": "c"},
    ]


def test_a_placeholder_matches_one_whole_segment_and_a_literal_only_itself():
    assert counted("a.*:{x}", "a.*:", "a.*:1\n", "a.*:1:2", "ab:1", "a.*") == [("",), ("1\n",)]
    assert counted("{x}::", "a::", "a:", "a:::") == [("a",)]
    assert counted("total", "total", "total:1", "total\n") == [()]
    assert counted("total", "totals") == []


def test_an_integer_is_ascii_digits_within_64_bits():
    good = [str(-(2**63)), "-0012", "-0", "0" * 5000 + "7", str(2**63 - 1)]
    bad = [str(2**63), str(-(2**63) - 1), "9" * 5000, "", "-", "+1", "1_0", " 1", "1\n", "1.0", "٣", "0x1"]
    rows = counted("t:{i:int}", *(f"t:{text}" for text in bad + good))
    assert rows == [(-(2**63),), (-12,), (0,), (7,), (2**63 - 1,)]


def test_two_keys_for_one_cell_are_an_error_but_not_for_one_row():
    with pytest.raises(InputError, match=r"entity 'e'.*'counts'.*'t:7', and 't:007'"):
        counted("t:{i:int}", "t:7", "t:8", "t:007")
    entity = Entity("e", "t:{i:int}", columns={"a": ("counts", "a"), "b": ("counts", "b")})
    assert entity_rows(entity, STORES, {"counts": {"t:7:a": 1, "t:07:b": 2}}) == [{"i": 7, "a": 1, "b": 2}]


@pytest.mark.parametrize(
    ("pattern", "leading"),
    [
        ("Hour:{hour:int}", {"hour": 5, "starts_at": 18_000}),
        ("Hour:{hour}", {"hour": "5", "starts_at": 18_000}),
        ("Hour:5", {"starts_at": 18_000}),
        ("{kind}:{hour:int}", {"kind": "Hour", "hour": 5}),
    ],
)
def test_a_pattern_that_starts_with_a_window_gives_the_start_of_each_period(pattern, leading):
    entity = Entity("e", pattern, columns={"usd": "kept"})
    assert entity_rows(entity, STORES, {"kept": {"Hour:5": 1}}) == [leading | {"usd": 1}]


COUNT = {"columns": {"n": "counts"}}


@pytest.mark.parametrize(
    ("pattern", "options", "message"),
    [
        ("", COUNT, "pattern is empty"),
        (None, COUNT, "must be text"),
        ("pool{a}", COUNT, "whole segment"),
        ("{a:int}x", COUNT, "whole segment"),
        ("p:{a", COUNT, "whole segment"),
        ("p:{}", COUNT, "no placeholder"),
        ("p:{a:float}", COUNT, "no placeholder"),
        ("{a}:{a}", COUNT, "two columns are named 'a'"),
        ("{n}", COUNT, "two columns are named 'n'"),
        ("{N}", COUNT, "only by case"),
        (":".join(f"{{p{at}}}" for at in range(33)), COUNT, "over 32 placeholders"),
        ("{a}", {}, "names no store"),
        ("{a}", {"columns": ["counts"]}, "must be a dict"),
        ("{a}", {"columns": {"n": ("counts", "a", "b")}}, r"\(store, suffix\)"),
        ("{a}", {"columns": {"n": ("counts", 1)}}, "suffix must be text"),
        ("{a}", {"columns": {"n": counted}}, "such as 'counted'"),
        ("{a}", {"columns": {"é" * 32: "counts"}}, "63 bytes"),
        ("{a}", {"columns": {"a\0b": "counts"}}, "without NUL"),
        ("{a}", {"columns": {"n": "count"}}, "'count', which does not exist.*'counts'"),
        ("{a}", {"columns": {f"c{at}": "counts" for at in range(400)}}, "401 columns"),
        ("{a}", {"fields": "pools"}, "must be a list"),
        ("{a}", {"fields": ["pools", "pools"]}, "twice"),
        ("{a}", {"fields": ["notes"]}, "has no fields"),
        ("{a}", {"fields": ["pool_lists"]}, "has no fields"),
        ("{a}", {"fields": ["pools"], "columns": {"fee": "counts"}}, "two columns are named 'fee'"),
        ("{a}", {"fields": ["pools"], "columns": {"reserve_exact": "counts"}}, "digits of 'reserve'"),
        ("{a}", COUNT | {"indexes": ["m"]}, "'m', which is no column.*'a', 'n'"),
        ("{a}", COUNT | {"indexes": [("a", "a")]}, "different columns"),
        ("{a}", COUNT | {"indexes": "n"}, "must be a list"),
        ("Hour:{h:int}", {"columns": {"n": "freed"}}, "'freed' with windows.*keep_closed=True"),
        ("Hour:{h:int}", {"columns": {"usd": "kept", "n": "counts"}}, "'counts' with windows"),
        ("Hour:{h:int}", {"columns": {"usd": "kept", "n": "halves"}}, "'halves' with windows.*3600"),
        ("Hour:{h:int}", {"columns": {"starts_at": "kept"}}, "two columns are named 'starts_at'"),
    ],
)
def test_a_wrong_declaration_is_refused(pattern, options, message):
    with pytest.raises(InputError, match=f"entity 'e'.*{message}"):
        entity_rows(Entity("e", pattern, **options), STORES, {})


def counting(name="counts"):
    pipeline = Pipeline()
    pipeline.store("add", "int64", name=name)(lambda out: out.add(0, "a", 1))
    return pipeline


def test_a_pipeline_lists_its_entities_and_refuses_a_repeated_name():
    pipeline = Pipeline()
    entity = pipeline.entity("e", "{a}", columns={"n": ("counts", "n")}, indexes=["n", ("a", "n")])
    assert pipeline.entities == (Entity("e", "{a}", columns=entity.columns, indexes=entity.indexes),)
    assert {pickle.loads(pickle.dumps(entity))} == {entity}
    with pytest.raises(InputError, match="two entities are named 'e'"):
        pipeline.entity("e", "{b}", **COUNT)


async def test_a_run_fails_before_its_first_block():
    pipeline = counting()
    pipeline.entity("counts", "{a}", **COUNT)
    async with shardstore.open(pipeline.stores) as db:
        with pytest.raises(InputError, match="named like a store"):
            await pipeline.run(db, [(Clock(1), [])])
        assert db.head is None


def test_the_command_fails_before_it_makes_a_folder(tmp_path):
    (tmp_path / "p.py").write_text(
        "import shardstore\npipeline = shardstore.Pipeline(source=lambda locations, history: [])\n"
        "pipeline.store(name='counts')(lambda out: None)\n"
        "pipeline.entity('e', '{a}', columns={'n': 'count'})\n"
    )
    assert "'count', which does not exist" in refused("run", "p.py", "--state", "state", cwd=tmp_path)
    assert not (tmp_path / "state").exists()


async def test_a_run_records_its_entities_and_leaves_those_of_another_pipeline(tmp_path):
    first, second = counting(), counting("others")
    own = first.entity(
        "e", "{a:int}", columns={"n": ("counts", "x"), "m": "counts"}, indexes=["n", ("a", "m")]
    )
    other = second.entity("f", "{a}", columns={"n": "others"})
    for pipeline, wanted in [(first, [own]), (second, [own, other]), (counting(), [other])]:
        async with shardstore.open(first.stores + second.stores, tmp_path) as db:
            await pipeline.run(db, [])
        async with shardstore.open(first.stores + second.stores, tmp_path) as db:
            assert recorded_entities(engine_of(db).notes) == wanted
