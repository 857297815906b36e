"""A real, throw-away PostgreSQL cluster on loopback.

    with postgres() as cluster:
        connection = await asyncpg.connect(cluster.url)

Each call has a folder and a port of its own, so parallel test workers do not meet.
"""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

_WAIT_SECONDS_MAX = 60
_PORTS_TRIED_MAX = 5


class Cluster:
    """Its one user is a superuser, and needs the password."""

    user = "tester"

    def __init__(self, programs: Path, folder: Path) -> None:
        self.password = secrets.token_hex(12)
        self.port = 0
        self._programs = programs
        self._folder = folder
        self._process: subprocess.Popen[bytes] | None = None
        self._options: dict[str, Any] = {"cwd": folder, "stdin": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            account = pwd.getpwnam("nobody")
            os.chown(folder, account.pw_uid, account.pw_gid)
            self._options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}

    @property
    def url(self) -> str:
        return f"postgresql://{self.user}:{self.password}@127.0.0.1:{self.port}/postgres"

    def create(self) -> None:
        (self._folder / "password").write_text(self.password)
        (self._folder / "password").chmod(0o644)  # the folder keeps others out
        options = f"-D data -U {self.user} --pwfile password -A md5 -E UTF8 --no-locale --no-sync"
        command = [self._programs / "initdb", *options.split()]
        done = subprocess.run(command, capture_output=True, timeout=_WAIT_SECONDS_MAX, **self._options)
        if done.returncode:
            raise RuntimeError(f"initdb failed: {done.stderr.decode(errors='replace')}")

    def start(self) -> None:
        """After `stop`, it comes back at the same port."""
        log = self._folder / "log"
        for _ in range(_PORTS_TRIED_MAX):  # another process may take a free port first
            port = self.port or _free_port()
            settings = [f"--port={port}", "--listen_addresses=127.0.0.1", "--unix_socket_directories="]
            with log.open("wb") as output:
                command = [self._programs / "postgres", "-D", "data", *settings]
                self._process = subprocess.Popen(command, stdout=output, stderr=output, **self._options)
            deadline = time.monotonic() + _WAIT_SECONDS_MAX
            while self._process.poll() is None and time.monotonic() < deadline:
                if b"ready to accept connections" in log.read_bytes():
                    self.port = port
                    return
                time.sleep(0.01)
            self.stop()
        raise RuntimeError(f"PostgreSQL did not start: {log.read_text(errors='replace')[-2000:]}")

    def stop(self) -> None:
        """As in a crash: sessions are cut off, and the next start recovers from the log."""
        process, self._process = self._process, None
        if process is not None:
            process.send_signal(signal.SIGQUIT)
            process.wait(_WAIT_SECONDS_MAX)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _programs() -> Path:
    on_path = shutil.which("initdb")
    found = [*([Path(on_path)] if on_path else []), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    for initdb in found:
        if initdb.with_name("postgres").exists():
            return initdb.parent
    give_up = pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip
    give_up("PostgreSQL is not installed: run scripts/install-postgres")


@contextmanager
def postgres() -> Iterator[Cluster]:
    """A new, running cluster. Without PostgreSQL the test is skipped, or fails where CI=true."""
    programs = _programs()
    # Root's own temporary folder may be closed to the account that runs the server.
    with tempfile.TemporaryDirectory(dir="/tmp" if os.geteuid() == 0 else None) as folder:
        cluster = Cluster(programs, Path(folder))
        try:
            cluster.create()
            cluster.start()
            yield cluster
        finally:
            cluster.stop()
