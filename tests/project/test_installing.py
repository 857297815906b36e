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


def pip(*arguments, cwd, **variables):
    variables["PIP_COMPILE"] = "false"  # unlike the flag, this reaches the environment that it builds in
    run(sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments, cwd=cwd, **variables)


def check_installed(requirement, build, venv, **variables):
    (folder := venv.with_name(build)).mkdir()
    pip("--python", venv, "install", requirement, cwd=folder, **variables)
    program = venv / "bin" / "shardstore"
    assert run(program, "--version", cwd=folder).endswith(f"({build})\n")
    assert list(venv.glob("lib/*/site-packages/shardstore/py.typed"))
    (installed,) = venv.glob("lib/*/site-packages")
    page = list((ROOT / "shardstore/_node/http/page").rglob("*.*"))
    assert page and all((installed / file.relative_to(ROOT)).is_file() for file in page)
    shutil.copy(ROOT / "examples" / "hourly_tokens.py", folder)
    write_transfers(folder / "logs.jsonl", blocks=30)
    arguments = ["hourly_tokens.py", "logs.jsonl", "--state", "state", "--workers", 1]
    assert "30 blocks applied" in run(program, "run", *arguments, cwd=folder)
    run(program, "init", "new", cwd=folder)
    arguments = ["new/indexer.py", "new/sample_logs.jsonl", "--state", "new/state"]
    assert "24 blocks applied" in run(program, "run", *arguments, cwd=folder)


def wheel_of(project):
    folder = Path(os.environ.get("TEST_WHEEL_FOLDER", project.parent))
    if folder == project.parent:
        pip("wheel", "--no-deps", project, cwd=folder)
    assert not list(project.rglob("*.so")), "an extension beside the sources would shadow them"
    (wheel,) = folder.glob("shardstore-*.whl")
    return wheel


def test_a_git_url_installs_without_a_compiler_and_a_wheel_is_compiled(project, tmp_path):
    """They share one new environment, which gets only the declared dependencies."""
    run(sys.executable, "-m", "venv", "--without-pip", venv := tmp_path / "venv", cwd=tmp_path)
    check_installed(f"git+{project.as_uri()}", "interpreted", venv, CC="/no/such/compiler")
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler for the wheel")
    wheel = wheel_of(project)
    shutil.rmtree(project)
    pip("--python", venv, "uninstall", "--yes", "shardstore", cwd=tmp_path)
    check_installed(wheel, "compiled", venv)
