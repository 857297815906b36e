"""The share done and the time left, on a clock that the test turns."""

import re
from types import SimpleNamespace

import pytest

import shardstore
from shardstore import Clock, Store, evm
from shardstore._api.database import engine_of
from shardstore._cli.progress import progress_text
from shardstore._node.health import progress as module
from shardstore._node.health.progress import Figures, Progress
from shardstore._system.source_report import SourceReport
from support.transfers import write_transfers
from support.waiting import until


async def test_the_time_left_allows_for_a_chain_that_grows(monkeypatch):
    now, report = [0.0], SourceReport()
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now[0]))
    async with shardstore.open([Store("any")]) as db:
        progress = Progress(engine_of(db), report)

        async def after(seconds, ours, theirs):
            now[0] += seconds
            async with db.block(Clock(ours)):
                report.saw_head(theirs, None, None, theirs)
            return progress.figures()

        assert (await after(0, 1, 990)).seconds_left is None
        figures = await after(10, 111, 1000)
        assert (figures.blocks_per_second, figures.seconds_left) == (11, 88.9)
        assert progress_text(111, figures, 0) == "block 111 of 1000, 11.1%, 11 blocks/s, 1 min 29 s left"
        await after(40, 112, 1040)
        assert (await after(10, 113, 1050)).seconds_left is None  # at this pace it never gets there


@pytest.mark.parametrize(
    ("head", "figures", "text"),
    [
        (None, Figures(), "reading"),
        (7, Figures(blocks_per_second=1234.2), "block 7, 1,234 blocks/s"),
        (7, Figures(chain_head=9, target_block=7, lag_blocks=0), "block 7 of 7, chain at 9, caught up"),
        (
            7,
            Figures(chain_head=7, target_block=7, lag_blocks=0, lag_seconds=45),
            "block 7 of 7, no new block seen for 45 s",
        ),
        (7, Figures(share_done=0.99999, seconds_left=7300), "block 7, 99.9%, 2 h 1 min left"),
    ],
)
def test_the_line_on_a_terminal(head, figures, text):
    assert progress_text(head, figures, 0) == text


async def test_files_that_are_cut_at_a_last_block(tmp_path):
    write_transfers(tmp_path / "logs.jsonl")
    source = evm.Source([evm.Filter()])([str(tmp_path / "logs.jsonl")], last_block=20)
    async with shardstore.open([Store("any")]) as db:
        progress, shares = Progress(engine_of(db), SourceReport(), source), []
        for clock, _ in source:
            async with db.block(clock):
                shares.append(progress.figures().share_done)
        figures = progress.figures()
    assert shares == sorted(shares) and shares[10] == pytest.approx(0.1 + 0.9 * 10 / 20)
    assert (figures.target_block, figures.lag_blocks, figures.share_done) == (20, 0, 1)


async def test_log_lines_have_the_target(monkeypatch, caplog):
    monkeypatch.setattr(module, "_LOG_SECONDS", 1)
    caplog.set_level("INFO")
    report = SourceReport()
    report.saw_head(44, None, None, 40)
    async with shardstore.open([Store("any")]) as db:
        for number in (1, 10):
            async with db.block(Clock(number)):
                pass
        with module.logging_progress(db, SimpleNamespace(applied=2), Progress(engine_of(db), report)):
            line = await until(lambda: caplog.text)
    for name, value in {"chain_head": 44, "target_block": 40, "lag_blocks": 30, "share_done": 0.25}.items():
        assert re.search(rf"{name}\W+{value}\b", re.sub(r"\x1b\[\d+m", "", line))
