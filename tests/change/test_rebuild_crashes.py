"""`kill -9` in a rebuild. With CHANGE_KILLS=10000, it comes at each of its calls to the disk."""

import json
import os
from pathlib import Path

import pytest

from support.commands import PYTHON, start


@pytest.mark.timeout(0 if "CHANGE_KILLS" in os.environ else 180)
@pytest.mark.parametrize("rebuilt", ["some", "all"])
def test_a_killed_rebuild_leaves_the_old_state_or_the_new_and_goes_on(tmp_path, rebuilt):
    program, kills = Path(__file__).with_name("killing.py"), os.environ.get("CHANGE_KILLS", 6)
    with start(*PYTHON, program, tmp_path, rebuilt, kills) as process:
        printed = process.stdout.read()
    assert process.returncode == 0
    outcomes = json.loads(printed)
    assert outcomes["old"] and outcomes["new"]
