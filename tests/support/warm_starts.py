"""Starts the tests' many `python -m` processes as forks of a template that has done their imports.

Importing is most of what such a process costs. The fork is a real child of the test, with the arguments,
files, folder and session that `Popen` was given, and it ends as any Python program does. It shares its
template's hash seed.

The first start of each command is an ordinary one, as is any with an unusual environment or a `preexec_fn`.
So are all outside Linux, and with TEST_COLD_STARTS=1.
"""

import ctypes
import os
import pickle
import select
import socket
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

_COMMANDS = ["run", "serve", "queries", "stats", "upkeep", "export", "exchange"]
_ON_DISK = ["shardstore._actors.durable.recovery", "anyio._backends._asyncio", "uvloop"]
# For each module that is run, what its template imports besides.
_IMPORTS = {
    "shardstore": [
        *(f"shardstore._cli.{name}" for name in _COMMANDS),
        *["shardstore.evm._chain", "shardstore.evm._files.source", "shardstore._node.http.server", "asyncpg"],
        *_ON_DISK,
    ],
    "shardstore._actors.remote.shard_host": ["shardstore._actors.remote.shard_base", "uvloop"],
    "shardstore._pipeline.worker_main": ["uvloop"],
    "support.counting": _ON_DISK,
}
_STARTS_BEFORE_A_TEMPLATE = 3
_PR_SET_CHILD_SUBREAPER = 36

_templates = {}


def is_template(process):
    return any(process.pid == template.process.pid for template in _templates.values())


class _Template:
    def __init__(self, module, variables):
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._is_ready = False
        program = Path(__file__).with_name("template_process.py")
        with theirs:
            command = [sys.executable, "-P", program, module, *_IMPORTS[module]]
            self.process = subprocess.Popen(command, stdin=theirs, stdout=subprocess.DEVNULL, env=variables)

    def is_ready(self):
        if not self._is_ready and select.select([self._line], [], [], 0)[0]:
            assert self._line.recv(16) == b"ready", "a template failed to start"
            self._is_ready = True
        return self._is_ready

    def fork(self, files, *request):
        """`files` maps the child's descriptors to ours. The child's first parent exits, and we adopt it."""
        prctl = ctypes.CDLL(None).prctl
        assert prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
        try:
            socket.send_fds(self._line, [pickle.dumps((list(files), *request))], list(files.values()))
            return int(self._line.recv(16))
        finally:
            prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)

    def end(self):
        self._line.close()
        self.process.kill()
        self.process.wait()


@contextmanager
def warm_starts():
    if sys.platform != "linux" or os.environ.get("TEST_COLD_STARTS"):
        yield
        return
    cold, lock, starts, commands = subprocess._fork_exec, threading.RLock(), Counter(), set()

    def ready_template(module, arguments, variables):
        usual = {name: value for name, value in variables.items() if name != "PYTEST_CURRENT_TEST"}
        kind = module, frozenset(usual.items())
        starts[kind] += 1
        if starts[kind] == _STARTS_BEFORE_A_TEMPLATE:
            _templates[kind] = _Template(module, usual)
        command = module, *arguments[: module == "shardstore"]
        is_first = command not in commands
        commands.add(command)
        return not is_first and kind in _templates and _templates[kind].is_ready() and _templates[kind]

    def fork_exec(*given):
        command, _, _, kept, folder, pairs, stdin, _, _, stdout, _, stderr, _, errors, *rest = given
        _, is_new_session, group, _, _, _, _, preexec_fn, *_ = rest
        words = list(map(os.fsdecode, command))
        is_ours = words[:3] == [sys.executable, "-P", "-m"] and words[3] in _IMPORTS
        if not is_ours or preexec_fn or group >= 0:
            return cold(*given)
        variables = dict(os.environ if pairs is None else (os.fsdecode(one).split("=", 1) for one in pairs))
        files = {at: at if ours < 0 else ours for at, ours in enumerate([stdin, stdout, stderr])}
        files |= {ours: ours for ours in kept if ours != errors}
        with lock:
            if template := ready_template(words[3], words[4:], variables):
                return template.fork(files, words[4:], os.path.abspath(folder or "."), is_new_session)
        return cold(*given)

    try:
        with patch.multiple(subprocess, _fork_exec=fork_exec, _USE_POSIX_SPAWN=False):
            yield
    finally:
        while _templates:
            _templates.popitem()[1].end()
