"""Random blocks for some entities, and the rows that they should give, from plain dicts."""

from decimal import Decimal
from typing import NamedTuple

from shardstore import Entity, Int64, Store, Window

SECONDS = 10
KEEP = 2
WINDOW = Window("w", SECONDS, KEEP)


class Mark(NamedTuple):
    size: Int64
    wide: int | None


class Label(NamedTuple):
    label: str | None


STORES = [
    Store("sums", "add", "bigdecimal", windows=[WINDOW], keep_closed=True),
    Store("marks", "set", Mark, windows=[WINDOW], keep_closed=True),
    Store("labels", "set", Label),
]
SUMS = {"a": ("sums", "a"), "b": ("sums", "b")}
# Each entity has two forms, for a declaration that changes.
FORMS = [
    [
        Entity("thing", "t:{id}", fields=["marks", "labels"], columns=SUMS, indexes=["a"]),
        Entity("period", "w:{at:int}:{id}", fields=["marks"], columns=SUMS),
        Entity("event", "e:{id:int}", fields=["marks"]),
        Entity("total", "total", fields=["labels"], columns=SUMS),
    ],
    [
        Entity("thing", "t:{id}", fields=["labels"], columns={"a": ("sums", "b")}),
        Entity("period", "w:{at:int}:{id}", columns={"a": ("sums", "a")}),
        Entity("event", "e:{id}", fields=["marks", "labels"]),
        Entity("total", "total", columns=SUMS),
    ],
]


def random_writes(rng, timestamp):
    """Calls by store, as `commit` takes them."""
    writes = {store.name: [] for store in STORES}
    for ordinal in sorted(rng.choices(range(3), k=rng.randrange(10))):
        period = max(timestamp // SECONDS - rng.randrange(KEEP), 0)
        name = rng.choice(["x", "x1", "y"])
        row = rng.choice([f"t:{name}", f"w:{period}:{name}", f"e:{rng.randrange(3):02}", "total"])
        store, key, call, value = rng.choice(
            [
                ("sums", f"{row}:{rng.choice('abc')}", "add", Decimal(rng.randrange(2**70)).scaleb(-3)),
                ("marks", row, "set", Mark(rng.randrange(9), rng.choice([None, 2**80]))),
                ("labels", row, "set", Label(rng.choice([None, "", "l"]))),
            ]
        )
        calls = [(call, ordinal, key, value), ("delete", ordinal, key), ("delete_prefix", ordinal, row[:-1])]
        writes[store] += rng.choices(calls, [6, 3, 1])
    return writes


def state_after(chain):
    """Each store's live keys, and closed ones with their blocks, after blocks of `(timestamp, writes)`."""
    live, closed = ({store.name: {} for store in STORES} for _ in range(2))
    for number, (timestamp, writes) in enumerate(chain, 1):
        for name in ("sums", "marks"):
            for key in [key for key in live[name] if key.startswith("w:")]:
                if int(key.split(":")[1]) <= timestamp // SECONDS - KEEP:
                    closed[name][key, number] = live[name].pop(key)
        for name, calls in writes.items():
            held = live[name]
            for call, _, key, *value in calls:
                if call in ("add", "set"):
                    held[key] = value[0] + held.get(key, 0) if call == "add" else value[0]
                for own in list(held):
                    if (call == "delete" and own == key) or (call == "delete_prefix" and own.startswith(key)):
                        del held[own]
    return live, closed


def entries_after(chain, name):
    """The table of a store, by key and `closed_at`."""
    live, closed = state_after(chain)
    return {(key, 0): value for key, value in live[name].items()} | closed[name]


def rows_after(chain, entity):
    pattern = entity.pattern.replace(":int", "!").split(":")
    classes = {store.name: store.record_type for store in STORES}
    empty = dict.fromkeys(
        [*(one for name in entity.fields for one in classes[name]._fields), *entity.columns]
    )
    origins = [(name, [], None) for name in entity.fields]
    origins += [(name, [suffix], column) for column, (name, suffix) in entity.columns.items()]
    rows = {}
    for name, suffix, column in origins:
        for (key, _), value in entries_after(chain, name).items():
            segments = key.split(":")
            pairs = list(zip(pattern + suffix, segments, strict=False))
            if len(segments) == len(pattern + suffix) and all(a == b or "{" in a for a, b in pairs):
                ids = {a.strip("{!}"): int(b) if "!" in a else b for a, b in pairs if "{" in a}
                start = {"starts_at": ids["at"] * SECONDS} if "at" in ids else {}
                row = rows.setdefault(tuple(ids.values()), ids | start | empty)
                row |= {column: value} if column else value._asdict()
    return [rows[ids] for ids in sorted(rows)]


async def assert_rows(target, chain, entities):
    for entity in entities:
        assert await target.rows(entity.name, "at, id" if entity.name == "period" else "1") == rows_after(
            chain, entity
        ), entity.name
