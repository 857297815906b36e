"""Files that span many chunks, runs and pieces."""

import gzip
import json
import pickle
import random
import tracemalloc

import pytest
from evm_exports import (
    as_csv,
    as_lines,
    as_parquet,
    binary,
    changed,
    cryo_rows,
    etl_rows,
    expected,
    generate,
    reply,
    save,
)

from shardstore import evm
from shardstore.errors import InputError
from shardstore.evm._files import content, gatherer, json_text, parquet, parquet_sizes, runs, spool

WRITERS = {
    "csv": as_csv,
    "csv over lines": lambda rows: as_csv(changed(rows, topics="\r\n".join), lineterminator="\r\n"),
    "gzip": lambda rows: gzip.compress(as_csv(rows).encode(), 1),
    "json lines": as_lines,
    "reply": lambda rows: json.dumps(reply(rows)),
    "wrapped": lambda rows: json.dumps({"data": {"pages": [{"items": rows}]}, "more": False}),
    "parquet": lambda rows: as_parquet(rows, row_group_size=100),
}


@pytest.fixture
def small_sizes(monkeypatch):
    """Makes kilobytes take the paths that gigabytes take."""
    for module in (content, gatherer, json_text):
        monkeypatch.setattr(module, "CHUNK_BYTES", 5000)
    for module in (parquet, parquet_sizes):
        monkeypatch.setattr(module, "BATCH_ROWS", 30)
    monkeypatch.setattr(spool, "SPOOL_MEMORY_BYTES", 1)
    monkeypatch.setattr(gatherer, "_COMPARED_BYTES_MAX", 80_000)
    sizes = {
        "PIECE_UNITS": 40,
        "SORT_UNITS": 60,
        "SPOOLED_BATCH_UNITS": 16,
        "LANES_MAX": 4,
    }
    for name, size in sizes.items():
        monkeypatch.setattr(runs, name, size)


def through_workers(source):
    pieces = [pickle.dumps(piece) for piece in source.pieces()]
    return [block for piece in pieces for block in pickle.loads(piece)]


@pytest.mark.parametrize("seed", range(15))
def test_any_split_order_and_mix_of_files_gives_the_chain(tmp_path, small_sizes, seed):
    chance, chain = random.Random(seed), generate(80, seed=seed)
    rows = etl_rows(chain)
    count = chance.choice((1, 2, 12))
    stripe = chance.choice((1, 25))
    paths = []
    for at in range(count):
        own = [row for n, row in enumerate(rows) if n // stripe % count == at or chance.random() < 0.1]
        own = chance.choice((own, own, own[::-1], chance.sample(own, len(own)), own[40:] + own[:40]))
        paths.append(save(tmp_path, chance.choice(list(WRITERS.values()))(own), f"part{at}"))
    source = evm.read_logs(*paths)
    assert list(source) == expected(chain)
    assert through_workers(source) == expected(chain)


def test_more_sorted_files_overlap_than_can_be_merged_at_once(tmp_path, small_sizes):
    chain = generate(100)
    rows = etl_rows(chain)
    for at in range(40):
        save(tmp_path, (as_csv, as_parquet)[at % 2](rows[at::40]), f"part{at}")
    assert list(evm.read_logs(tmp_path)) == expected(chain)


@pytest.mark.parametrize("form", WRITERS)
def test_an_error_deep_in_a_file_names_its_row_in_a_piece_too(tmp_path, small_sizes, form):
    rows = etl_rows(generate(80))
    rows[250]["address"] = "0xbad"
    line = as_csv(changed(rows, topics="\n".join)).split("0xbad")[0].count("\n") + 1
    where = {
        "csv over lines": f"line {line}:",
        "json lines": "line 251:",
        "reply": "log 251 ",
        "wrapped": "log 251 ",
        "parquet": "row 251:",
    }
    source = evm.read_logs(save(tmp_path, WRITERS[form](rows)))
    for run in (list, through_workers):
        with pytest.raises(InputError, match=where.get(form, "line 252:")):
            run(source)


@pytest.mark.parametrize("write", [as_csv, as_lines, lambda rows: as_parquet(binary(rows))])
def test_pieces_hold_their_own_data_and_no_more(tmp_path, write):
    chain = generate(400, logs_max=60)
    rows = cryo_rows(chain)
    source = evm.read_logs(path := save(tmp_path, write(rows)))
    progress, pieces = [source.share_read()], []
    for piece in source.pieces():
        pieces.append(pickle.dumps(piece))
        progress.append(source.share_read())
    size = path.stat().st_size
    path.unlink()
    parts = [list(pickle.loads(piece)) for piece in pieces]
    assert [block for part in parts for block in part] == expected(chain, times=False, hashes=False)
    assert len(parts) > 2
    assert all(3000 < sum(len(logs) for _, logs in part) < 5000 for part in parts[:-1])
    assert sum(map(len, pieces)) < 1.5 * size
    assert progress == sorted(set(progress))
    assert (progress[0], source.share_read()) == (0, 1)


@pytest.mark.parametrize(
    ("form", "is_shuffled"),
    [("csv", False), ("gzip", True), ("reply", True), ("wrapped", True), ("parquet", True)],
)
def test_memory_does_not_follow_the_size_of_a_file(tmp_path, small_sizes, monkeypatch, form, is_shuffled):
    monkeypatch.setattr(content, "CHUNK_BYTES", 30_000)  # each chunk costs an index entry of 1 to 2 kB
    monkeypatch.setattr(runs, "SPOOLED_BATCH_UNITS", 64)
    monkeypatch.setattr(runs, "SORT_UNITS", 200)
    monkeypatch.setattr(runs, "PIECE_UNITS", 100)
    rows = [row | {"data": row["data"] + "00" * 500} for row in etl_rows(generate(1200))]
    if is_shuffled:
        random.Random(0).shuffle(rows)
    source = evm.read_logs(save(tmp_path, WRITERS[form](rows)))
    tracemalloc.start()
    try:
        assert sum(len(logs) for _, logs in source) == len(rows)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(as_csv(rows)) / 3
