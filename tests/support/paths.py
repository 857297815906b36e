from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
POOL = "0x88e6a0c2ddd26feeb64f039a2c41296fcb3f5640"


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"{path} is missing; that data is not part of the project")
    return path
