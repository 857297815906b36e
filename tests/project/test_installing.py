"""The package as a user gets it: built, put in a new environment, and run away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.paths import ROOT
from support.transfers import write_transfers

pytestmark = pytest.mark.timeout(400)


def run(*command, cwd, **variables):
    clean = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "SHARDSTORE"))
    }
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=clean | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def project(tmp_path):
    """A git repository of the files as they are now."""
    folder = tmp_path / "project"
    for name in ("shardstore", "scripts"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "all"]):
        run(*git, *step, cwd=folder)
    return folder


def check_installed(requirement, build, folder, **variables):
    """Only the declared dependencies are in the new environment."""
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        "venv",
        "install",
        "--no-compile",
        requirement,
        cwd=folder,
        **variables,
    )
    assert run("venv/bin/shardstore", "--version", cwd=folder).endswith(f"({build})\n")
    assert list(folder.glob("venv/lib/*/site-packages/shardstore/py.typed"))
    (installed,) = folder.glob("venv/lib/*/site-packages")
    page = list((ROOT / "shardstore/_node/http/page").rglob("*.*"))
    assert page and all((installed / file.relative_to(ROOT)).is_file() for file in page)
    shutil.copy(ROOT / "examples" / "hourly_tokens.py", folder)
    write_transfers(folder / "logs.jsonl", blocks=30)
    arguments = ["hourly_tokens.py", "logs.jsonl", "--state", "state", "--workers", 1]
    assert "30 blocks applied" in run("venv/bin/shardstore", "run", *arguments, cwd=folder)
    run("venv/bin/shardstore", "init", "new", cwd=folder)
    arguments = ["new/indexer.py", "new/sample_logs.jsonl", "--state", "new/state"]
    assert "24 blocks applied" in run("venv/bin/shardstore", "run", *arguments, cwd=folder)


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_a_wheel_is_compiled(project, tmp_path):
    folder = Path(os.environ.get("TEST_WHEEL_FOLDER", tmp_path))
    if folder == tmp_path:
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", project, cwd=tmp_path)
    (wheel,) = folder.glob("shardstore-*.whl")
    assert not list(project.rglob("*.so")), "an extension beside the sources would shadow them"
    shutil.rmtree(project)
    check_installed(wheel, "compiled", tmp_path)


def test_a_git_url_installs_without_a_compiler(project, tmp_path):
    check_installed(f"git+{project.as_uri()}", "interpreted", tmp_path, CC="/no/such/compiler")
