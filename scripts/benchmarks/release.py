"""The last release, from this repository's history. The tests use it too."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

RELEASE = "49ba424"
ROOT = Path(__file__).parents[2]


def extract_release(folder: Path) -> bool:
    """Whether this copy of the repository has it."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        return False
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="data")
    return True


def compiled_release() -> Path:
    """A folder to put on the import path. It is built once, and kept."""
    kept = ROOT / ".tools" / f"release-{RELEASE}-{sys.implementation.cache_tag}"
    if not kept.exists():
        print("Compiling the release; this takes a few minutes, once.", flush=True)
        with tempfile.TemporaryDirectory() as sources:
            if not extract_release(Path(sources)):
                raise SystemExit(
                    f"This copy has no commit {RELEASE}. Name the release's folder with --release."
                )
            unfinished = kept.with_name(f"{kept.name}.unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
            subprocess.run(
                [*pip, "install", "--no-deps", "--target", str(unfinished), sources],
                env=os.environ | {"SHARDSTORE_COMPILE": "1"},
                check=True,
            )
            unfinished.rename(kept)
    return kept
