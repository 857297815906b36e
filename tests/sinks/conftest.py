from uuid import uuid4

import pytest
from sink_targets import PostgresTarget, SqliteTarget

from support.postgres import postgres


@pytest.fixture(scope="session")
def cluster():
    with postgres() as running:
        yield running


@pytest.fixture
def sqlite_target(tmp_path):
    return SqliteTarget(tmp_path / "sink.db")


@pytest.fixture
async def postgres_target(cluster):
    target = await PostgresTarget.create(cluster, f"s{uuid4().hex}")
    yield target
    await target.close()


@pytest.fixture(params=["sqlite", "postgres"])
def target(request):
    return request.getfixturevalue(f"{request.param}_target")
