"""New, empty targets for a sink."""

import asyncio
import secrets
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

import asyncpg

from benchmarks.postgres import NOT_INSTALLED, Cluster, find_programs, running_cluster

Rows = list[tuple[Any, ...]]


class Target(NamedTuple):
    url: str
    query: Callable[[str], Rows]
    server_seconds: Callable[[], float]


NewTarget = Callable[[], AbstractContextManager[Target]]


@contextmanager
def databases() -> Iterator[dict[str, NewTarget]]:
    """By name, each database that this machine has."""
    programs = find_programs()
    if programs is None:
        print(NOT_INSTALLED)
        yield {"SQLite": _sqlite_file}
        return
    with running_cluster(programs) as cluster:
        yield {"PostgreSQL": partial(_postgres_schema, cluster), "SQLite": _sqlite_file}


@contextmanager
def _sqlite_file() -> Iterator[Target]:
    def query(statement: str) -> Rows:
        with closing(sqlite3.connect(f"{folder}/sink.db")) as file:
            return file.execute(statement).fetchall()

    with tempfile.TemporaryDirectory() as folder:
        yield Target(f"sqlite:///{folder}/sink.db", query, lambda: 0)


@contextmanager
def _postgres_schema(cluster: Cluster) -> Iterator[Target]:
    schema = f"run_{secrets.token_hex(8)}"
    url = f"{cluster.url}?search_path={schema}"

    async def fetch(statement: str) -> Rows:
        session = await asyncpg.connect(url)
        try:
            return [tuple(row) for row in await session.fetch(statement)]
        finally:
            await session.close()

    def query(statement: str) -> Rows:
        return asyncio.run(fetch(statement))

    query(f"CREATE SCHEMA {schema}")
    try:
        yield Target(url, query, cluster.cpu_seconds)
    finally:
        # Or the next run would pay for this one's vacuum and dirty pages.
        query(f"DROP SCHEMA {schema} CASCADE")
        query("CHECKPOINT")
