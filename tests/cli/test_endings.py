"""What a command leaves behind when its reader has gone, or when it is refused."""

import os
import shutil
import subprocess

import pytest

from support.commands import COMMAND, refused, start
from support.folders import files_of, format_of
from support.paths import ROOT


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "tests/storage/format-1", tmp_path / "state")


@pytest.mark.parametrize("arguments", [["export"], ["scan", "windowed"]])
def test_a_closed_pipe_ends_a_command_as_sigpipe_would(folder, arguments):
    reading, writing = os.pipe()
    os.close(reading)
    command, *rest = arguments
    with start(*COMMAND, command, folder, *rest, stdout=writing, stderr=subprocess.PIPE) as process:
        os.close(writing)
        assert (process.stderr.read(), process.wait(60)) == ("", 141)


def test_an_undo_that_is_refused_migrates_nothing(folder):
    before = files_of(folder)
    assert "cannot undo to block 0" in refused("undo", folder, "--to", 0)
    assert (files_of(folder), format_of(folder)) == (before, 1)
