"""The demo, the benchmark and the load test work. Their figures are not judged here."""

import json

import pytest

from benchmarks.__main__ import SECTIONS, main
from benchmarks.release import RELEASE, extract_release
from support.commands import environment, python
from support.paths import EXAMPLES, shared


def test_the_demo(tmp_path):
    search = f"{environment()['PYTHONPATH']}:{EXAMPLES}"
    output = python(EXAMPLES / "demo.py", cwd=tmp_path, PYTHONPATH=search).stdout
    assert "reorg: back to block 800" in output
    assert "equals a run that never saw the orphans" in output


@pytest.mark.parametrize("section", SECTIONS)
def test_a_section_of_the_benchmark(section, tmp_path, monkeypatch):
    """Each section exits with an error if its contenders end in different states."""
    options = ["--scale", 0.001, "--rounds", 1, "--json", "figures.json"]
    if section == "files":
        options += ["--logs", shared("data/mainnet-51-blocks.logs.parquet")]
    if section == "peers":
        options += ["--plot", "peers.png"]
    if section == "whole-job":
        if not extract_release(tmp_path / "release"):
            pytest.skip(f"this copy has no commit {RELEASE}")
        options += ["--release", "release"]
    if section == "undo":
        python("-m", "benchmarks", section, *options, cwd=tmp_path)
    else:  # the program takes longer to start than most sections take to run
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("PYTHONPATH", environment()["PYTHONPATH"])
        main([section, *map(str, options)], standalone_mode=False)
    figures = json.loads((tmp_path / "figures.json").read_text())
    assert any(figure["value"] > 0 for figure in figures)
    assert (tmp_path / "peers.png").exists() == (section == "peers")


def test_the_load_test(tmp_path):
    options = ["--seconds", 2, "--reorg-rate", 0.2, "--readers", 3, "--subscribers", 2, "--block-writes", 200]
    assert "equals the model" in python("-m", "load", *options, cwd=tmp_path).stdout
    result = json.loads((tmp_path / "loadtest.json").read_text())
    assert result["blocks_undone"] and result["subscriber_events"] and result["reads_per_second"]
    assert (tmp_path / "loadtest.png").read_bytes().startswith(b"\x89PNG")
