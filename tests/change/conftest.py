import pytest
from projects import forget


@pytest.fixture(autouse=True)
def forgetting(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    yield
    forget(tmp_path)
