"""A real, throw-away PostgreSQL cluster on loopback, and a real PgBouncer before it.

    with postgres() as cluster:
        connection = await asyncpg.connect(cluster.url)

Each call has a folder and a port of its own, so parallel test workers do not meet.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NoReturn

import pytest

from benchmarks.postgres import (
    NOT_INSTALLED,
    Cluster,
    find_programs,
    running_cluster,
    server_folder,
    started,
    unprivileged,
)


def _give_up(reason: str) -> NoReturn:
    (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)(reason)


def postgres(key_and_certificate: bytes | None = None) -> AbstractContextManager[Cluster]:
    """A new, running cluster. Without PostgreSQL the test is skipped, or fails where CI=true."""
    return running_cluster(find_programs() or _give_up(NOT_INSTALLED), key_and_certificate)


_POOLER_SETTINGS = """
[databases]
postgres = host=127.0.0.1 port={server_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = md5
auth_file = users
pool_mode = transaction
server_round_robin = 1
"""


@contextmanager
def pgbouncer(cluster: Cluster) -> Iterator[int]:
    """Its port. It pools by transaction, and hands out its idle sessions in turn."""
    program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
    if program is None:
        _give_up("PgBouncer is not installed: run scripts/install-pgbouncer")

    def command_for(port: int) -> list[str]:
        settings = _POOLER_SETTINGS.format(server_port=cluster.port, port=port)
        for name, text in [("settings", settings), ("users", f'"{cluster.user}" "{cluster.password}"\n')]:
            Path(folder, name).write_text(text)
            Path(folder, name).chmod(0o644)
        return [program, "settings"]

    with server_folder() as folder:
        process, port = started(command_for, b"process up", unprivileged(Path(folder)))
        try:
            yield port
        finally:
            process.kill()
            process.wait()
