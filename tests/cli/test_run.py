"""`shardstore run`, and the examples."""

import csv
import json
import os
import pty
import signal
import subprocess
from datetime import UTC, datetime

import pytest

import shardstore
from support.commands import COMMAND, PYTHON, cli, environment, refused, start, wait_for_delivery
from support.paths import EXAMPLES, POOL, shared
from support.transfers import write_transfers


@pytest.fixture
def logs(tmp_path):
    write_transfers(tmp_path / "logs.jsonl")
    return tmp_path / "logs.jsonl"


def scanned(state, store, *more):
    lines = cli("scan", state, store, "--json", *more).stdout.splitlines()
    return {entry["key"]: entry["value"] for entry in map(json.loads, lines)}


def test_version_names_the_build():
    assert ("compiled" if shardstore.COMPILED else "interpreted") in cli("--version").stdout


def test_candles_equal_the_publishers_minutes(tmp_path):
    source = shared("data/usdc-weth-day.logs.csv")
    done = cli(
        "run", EXAMPLES / "candles.py", source, "--address", POOL, "--deltas", "-", "--state", tmp_path
    )
    deltas = [json.loads(line) for line in done.stdout.splitlines()]
    live = scanned(tmp_path, "candles")
    candles = {delta["key"]: delta["old_value"] for delta in deltas if delta["operation"] == "delete"} | live
    columns = {"net0": "netAmount0", "net1": "netAmount1", "in0": "inAmount0", "in1": "inAmount1"}
    columns |= {"open": "openTick", "low": "lowestTick", "high": "highestTick", "close": "closeTick"}
    columns |= {"liquidity": "currentLiquidity"}
    published = {}
    for row in csv.DictReader(shared("data/usdc-weth-day.minutes.csv").read_text().splitlines()):
        if row["inAmount0"] != "0" or row["inAmount1"] != "0":
            minute = int(datetime.fromisoformat(row["timestamp"]).replace(tzinfo=UTC).timestamp()) // 60
            published[f"minute:{minute}:{POOL}"] = {
                n: int(row[c].removesuffix(".0")) for n, c in columns.items()
            }
    assert {key: {name: int(n) for name, n in candle.items()} for key, candle in candles.items()} == published
    assert (len(published), len(live)) == (1408, 1)


def test_candles_on_generated_swaps(tmp_path):
    swap = "0xc42079f94a6350d7e6235f29174924f928cc2ac818eb64fed8004e115fbcca67"
    rows = ["block_number,block_timestamp,log_index,topics,data"]
    for number, index, tick in [(2, 0, 7), (1, 9, 5), (1, 3, 6)]:
        data = "".join(f"{word % 2**256:064x}" for word in (10, -4, 1, 99, tick))
        rows.append(f'{number},{1_700_000_040 + number},{index},"{swap},0x{1:064x},0x{2:064x}",0x{data}')
    (tmp_path / "swaps.csv").write_text("\n".join(rows) + "\n")
    cli(
        "run",
        EXAMPLES / "candles.py",
        tmp_path / "swaps.csv",
        "--address",
        POOL,
        "--state",
        tmp_path / "state",
    )
    (candle,) = scanned(tmp_path / "state", "candles").values()
    assert candle == {
        "open": 6,
        "low": 5,
        "high": 7,
        "close": 7,
        "liquidity": "99",
        "net0": "30",
        "in0": "30",
        "net1": "-12",
        "in1": "0",
    }


def test_transaction_counts(logs, tmp_path):
    summary = cli("run", EXAMPLES / "transaction_counts.py", logs, "--state", tmp_path / "state").stdout
    assert "30 blocks applied" in summary
    assert "writes a second" in summary
    assert ["total", "60"] in [line.split() for line in summary.splitlines()]
    assert scanned(tmp_path / "state", "milestones") == {"reached:1": 5, "reached:10": 5}


@pytest.mark.parametrize(("seconds", "hours_by_prefix"), [(600, 1), (7200, 30)])
def test_hourly_tokens_leak_only_by_prefix_and_only_over_gaps(tmp_path, seconds, hours_by_prefix):
    counts = write_transfers(tmp_path / "logs.jsonl", seconds=seconds)
    cli("run", EXAMPLES / "hourly_tokens.py", tmp_path / "logs.jsonl", "--state", tmp_path / "state")
    for store, hours in (("by_prefix", hours_by_prefix), ("by_window", 1)):
        state = scanned(tmp_path / "state", store)
        assert len({key.split(":")[1] for key in state if key.startswith("TokenHourData")}) == hours
        assert {token: int(state[f"token:{token}"]) for token in counts} == counts


def test_embedding():
    lines = subprocess.check_output(
        [*PYTHON, EXAMPLES / "embedding.py"], env=environment(), text=True
    ).splitlines()
    assert "Undo holder:y=None holder:x=100" in lines
    assert "{'holder:mint': -100, 'holder:x': 55, 'holder:z': 45}" in lines


def test_a_terminal_gets_a_progress_bar(logs):
    ours, theirs = pty.openpty()
    with start(
        *COMMAND, "run", EXAMPLES / "hourly_tokens.py", logs, stderr=theirs, env=environment(TERM="xterm")
    ) as run:
        assert "30 blocks applied" in run.stdout.read()
        assert "block 30 of 30, 100.0%" in os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)


SLOW = """
import time
from shardstore import Pipeline
pipeline = Pipeline()
@pipeline.store("add")
def counts(events, out):
    out.add_many(0, ["a"] * 500, 1)
    time.sleep(0.002)  # for a signal to come between two writes
    out.add(1, "b", 1)
"""


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 0), (signal.SIGTERM, 2)])
def test_a_signal_ends_on_a_whole_block_and_the_same_command_goes_on(tmp_path, number, workers):
    write_transfers(tmp_path / "logs.jsonl", blocks=300, per_block=1)
    (tmp_path / "slow.py").write_text(SLOW)
    run = ["run", "slow.py", "logs.jsonl", "--state", "state", "--deltas", "-", "--workers", workers]
    options = {"env": environment(PYTHONUNBUFFERED="1"), "stderr": subprocess.PIPE, "start_new_session": True}
    with start(*COMMAND, *run, cwd=tmp_path, **options) as process:
        first = process.stdout.readline()
        os.killpg(process.pid, number)
        wait_for_delivery(process)  # before more is read, so that it cuts short a write to the full pipe
        output = first + process.stdout.read()
        assert "stopped on a whole block" in process.stderr.read()
    assert process.returncode == 128 + number
    state = scanned(tmp_path / "state", "counts")
    assert int(state["a"]) == 500 * int(state["b"]) < 500 * 300
    output += cli(*run, cwd=tmp_path).stdout
    totals = [json.loads(line)["new_value"] for line in output.splitlines() if '"key": "b"' in line]
    assert totals == [str(count) for count in range(1, 301)]


HEAD = "from shardstore import Pipeline\npipeline = Pipeline()\n@pipeline.store('add')\n"


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("def s(clock, out): out.add(0, 'k', 1 if clock.number < 9 else 0.5)", "block 9, store 's', key 'k'"),
        ("def s(clock, out): out.add(0, 'k', 1); 1 / (clock.number - 9)", "ZeroDivisionError"),
    ],
)
def test_a_failing_handler_gets_its_place_and_none_of_our_frames(tmp_path, logs, body, words, workers):
    (tmp_path / "token.py").write_text(HEAD + body)
    errors = cli(
        "run", tmp_path / "token.py", logs, "--state", tmp_path / "s", "--workers", workers, status=1
    ).stderr
    assert words in errors
    assert "In module 's', at block 9." in errors
    assert "token.py" in errors
    assert errors.count('File "') <= 1
    assert cli("get", tmp_path / "s", "s", "k").stdout == "8\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x = 1", "defines no Pipeline"),
        (HEAD + "def s(event, out): pass", "Did you mean 'events'"),
        ("def (", "line 1"),
    ],
)
def test_a_wrong_pipeline_makes_no_state(tmp_path, logs, text, words):
    (tmp_path / "p.py").write_text(text)
    assert words in refused("run", tmp_path / "p.py", logs, "--state", tmp_path / "state")
    assert not (tmp_path / "state").exists()


def test_wrong_arguments_lose_nothing(tmp_path, logs):
    run, before = ["run", EXAMPLES / "hourly_tokens.py"], logs.read_bytes()
    assert "missing.csv" in refused(*run, tmp_path / "missing.csv")
    assert "not a Python file" in refused("run", logs, logs)
    assert "holds something else" in refused(*run, logs, "--deltas", logs)
    assert "is a file" in refused(*run, logs, "--state", logs)
    assert "for a URL" in refused(*run, logs, "--last-block", 5)
    assert "No such file" in refused(*run, logs, "--deltas", tmp_path / "nowhere/out.jsonl")
    assert logs.read_bytes() == before


def test_a_source_from_before_the_history_gets_a_warning(logs, tmp_path):
    write_transfers(tmp_path / "early.jsonl", blocks=5)
    options = ["--state", tmp_path / "state", "--undo-blocks", 3]
    for source, is_warned in [(logs, False), (logs, False), (tmp_path / "early.jsonl", True)]:
        assert (
            "fill a gap" in cli("run", EXAMPLES / "hourly_tokens.py", source, *options).stderr
        ) == is_warned
