"""A real, throw-away PostgreSQL cluster on loopback, for the tests too.

Each has a folder and a port of its own, so that several do not meet.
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
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

NOT_INSTALLED = "PostgreSQL is not installed: run scripts/install-postgres"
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
        self._options = unprivileged(folder)

    @property
    def url(self) -> str:
        return f"postgresql://{self.user}:{self.password}@127.0.0.1:{self.port}/postgres"

    def cpu_seconds(self) -> float:
        """Of all its processes so far. A session that has ended counts among the children of the first."""
        assert self._process is not None
        first = psutil.Process(self._process.pid)
        while True:
            with suppress(psutil.NoSuchProcess):
                children = first.children()
                seconds = sum(sum(one.cpu_times()[:4]) for one in [first, *children])
                if first.children() == children:
                    return float(seconds)

    def create(self) -> None:
        (self._folder / "password").write_text(self.password)
        (self._folder / "password").chmod(0o644)  # the folder keeps others out
        options = f"-D data -U {self.user} --pwfile password -A md5 -E UTF8 --no-locale --no-sync"
        command: list[str | Path] = [self._programs / "initdb", *options.split()]
        done = subprocess.run(command, capture_output=True, timeout=_WAIT_SECONDS_MAX, **self._options)
        if done.returncode:
            raise RuntimeError(f"initdb failed: {done.stderr.decode(errors='replace')}")

    def offer_tls(self, key_and_certificate: bytes) -> None:
        data = self._folder / "data"
        (data / "tls.pem").write_bytes(key_and_certificate)
        (data / "tls.pem").chmod(0o600)
        os.chown(data / "tls.pem", data.stat().st_uid, data.stat().st_gid)
        with (data / "postgresql.conf").open("a") as settings:
            settings.write("ssl = on\nssl_cert_file = 'tls.pem'\nssl_key_file = 'tls.pem'\n")

    def start(self) -> None:
        """After `stop`, it comes back at the same port."""
        command: list[str | Path] = [
            self._programs / "postgres",
            "-D",
            "data",
            "--listen_addresses=127.0.0.1",
        ]
        self._process, self.port = started(
            lambda port: [*command, f"--port={port}", "--unix_socket_directories="],
            b"ready to accept connections",
            self._options,
            self.port,
        )

    def stop(self) -> None:
        """As in a crash: sessions are cut off, and the next start recovers from the log."""
        process, self._process = self._process, None
        if process is not None:
            process.send_signal(signal.SIGQUIT)
            process.wait(_WAIT_SECONDS_MAX)


def started(
    command_for: Callable[[int], Sequence[str | Path]],
    ready: bytes,
    options: dict[str, Any],
    fixed_port: int = 0,
) -> tuple[subprocess.Popen[bytes], int]:
    """A server and its port, once it has logged `ready`."""
    log = options["cwd"] / "log"
    for _ in range(_PORTS_TRIED_MAX):  # another process may take a free port first
        port = fixed_port or _free_port()
        with log.open("wb") as output:
            process = subprocess.Popen(command_for(port), stdout=output, stderr=output, **options)
        deadline = time.monotonic() + _WAIT_SECONDS_MAX
        while process.poll() is None and time.monotonic() < deadline:
            if ready in log.read_bytes():
                return process, port
            time.sleep(0.01)
        process.send_signal(signal.SIGQUIT)
        process.wait(_WAIT_SECONDS_MAX)
    raise RuntimeError(f"the server did not start: {log.read_text(errors='replace')[-2000:]}")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def find_programs() -> Path | None:
    on_path = shutil.which("initdb")
    found = [*([Path(on_path)] if on_path else []), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    return next((initdb.parent for initdb in found if initdb.with_name("postgres").exists()), None)


def server_folder() -> tempfile.TemporaryDirectory[str]:
    # Root's own temporary folder may be closed to the account that runs the server.
    return tempfile.TemporaryDirectory(dir="/tmp" if os.geteuid() == 0 else None)


def unprivileged(folder: Path) -> dict[str, Any]:
    """Options of `Popen`. Neither PostgreSQL nor PgBouncer runs as root."""
    options: dict[str, Any] = {"cwd": folder, "stdin": subprocess.DEVNULL}
    if os.geteuid() == 0:
        account = pwd.getpwnam("nobody")
        os.chown(folder, account.pw_uid, account.pw_gid)
        options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
    return options


@contextmanager
def running_cluster(programs: Path, key_and_certificate: bytes | None = None) -> Iterator[Cluster]:
    with server_folder() as folder:
        cluster = Cluster(programs, Path(folder))
        try:
            cluster.create()
            if key_and_certificate:
                cluster.offer_tls(key_and_certificate)
            cluster.start()
            yield cluster
        finally:
            cluster.stop()
