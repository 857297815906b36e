import os

import pytest

import shardstore


def pytest_configure(config):
    # A checkout can shadow the installed build, and a stale extension its source.
    wanted = os.environ.get("SHARDSTORE_EXPECT_BUILD")
    found = "compiled" if shardstore.COMPILED else "interpreted"
    if wanted not in (None, found):
        raise pytest.UsageError(f"expected the {wanted} build, but {shardstore.__file__} is {found}")


def pytest_report_header():
    return f"shardstore: {'compiled' if shardstore.COMPILED else 'interpreted'}, {shardstore.__file__}"
