import gc
import os
import signal

import pytest

import shardstore
from benchmarks.release import RELEASE, extract_release
from support.paths import ROOT
from support.places import PLACES, local_cluster, opener
from support.warm_starts import warm_starts


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would the programs that the tests interrupt.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # A checkout can shadow the installed build, and a stale extension its source.
    wanted = os.environ.get("SHARDSTORE_EXPECT_BUILD")
    found = "compiled" if shardstore.COMPILED else "interpreted"
    if wanted not in (None, found):
        raise pytest.UsageError(f"expected the {wanted} build, but {shardstore.__file__} is {found}")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would search all that the tests import


def pytest_report_header():
    return f"shardstore: {'compiled' if shardstore.COMPILED else 'interpreted'}, {shardstore.__file__}"


@pytest.fixture(scope="session", autouse=True)
def quick_child_processes():
    with warm_starts():
        yield


@pytest.fixture(scope="session")
def scheduler():
    with local_cluster() as cluster:
        yield cluster.scheduler_address


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The PYTHONPATH under which the tests' support runs on the release."""
    folder = tmp_path_factory.mktemp("release")
    if not extract_release(folder):
        pytest.skip(f"this copy has no commit {RELEASE}")
    return f"{folder}:{ROOT / 'tests'}"


@pytest.fixture(params=PLACES)
def place(request):
    return request.param


@pytest.fixture
def open_db(place, request):
    return opener(place, request.getfixturevalue("scheduler") if place == "dask" else None)
