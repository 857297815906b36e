"""The real command line, and other child processes, on the same build as the tests."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil

import shardstore
from support.paths import ROOT
from support.waiting import wait_until
from support.warm_starts import is_template

PYTHON = [sys.executable, "-P"]
COMMAND = [*PYTHON, "-m", "shardstore"]


def environment(**extra):
    clean = {name: value for name, value in os.environ.items() if not name.endswith("_TOKEN")}
    search = [Path(shardstore.__file__).parents[1], ROOT / "tests", ROOT / "scripts"]
    return {**clean, "PYTHONPATH": os.pathsep.join(map(str, search)), "COLUMNS": "200", **extra}


def python(*arguments, status=0, cwd=None, **variables):
    done = subprocess.run(
        [*PYTHON, *map(str, arguments)],
        env=environment(**variables),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def cli(*arguments, **options):
    return python("-m", "shardstore", *arguments, **options)


def refused(*arguments, **options):
    """The one clear error of a command that must fail."""
    stderr = cli(*arguments, status=1, **options).stderr
    assert "Traceback" not in stderr
    assert stderr.count("error: ") == 1, stderr
    return stderr


def start(*command, **options):
    options = {"env": environment(), "stdout": subprocess.PIPE, "text": True, **options}
    return subprocess.Popen(list(map(str, command)), **options)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until_gone(processes):
    wait_until(lambda: all(map(is_gone, processes)))


def wait_for_delivery(process):
    """Until it has taken the signals that it was sent. Only Linux tells."""
    if sys.platform == "linux":
        wait_until(lambda: re.search(r"ShdPnd:\s+0+\n", Path(f"/proc/{process.pid}/status").read_text()))


def children_running(module, parent=None):
    children = [child for child in psutil.Process(parent).children() if not is_template(child)]
    return [child for child in children if not is_gone(child) and module in " ".join(child.cmdline())]
