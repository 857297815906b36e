"""Follows docs/tutorial.md: each block of commands runs, and prints the lines that are shown after it.

The servers get free ports in place of the tutorial's.
"""

import re
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack

from support.anvil import anvil
from support.commands import environment, wait_until
from support.paths import EXAMPLES, ROOT

PAGE = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
STEPS = re.findall(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", PAGE, re.DOTALL)
PYTHON = shlex.quote(sys.executable)
# A server takes the shell's place, so that it gets the Ctrl-C.
PRELUDE = f"""python() {{ $EXEC {PYTHON} "$@"; }}; shardstore() {{ python -P -m shardstore "$@"; }}
. ./session
"""


class Reader:
    """Someone at a terminal. The folder and the variables carry over from one step to the next."""

    def __init__(self, folder, stack):
        self.folder = folder
        self.ports = {}
        self.servers = {}
        self._stack = stack
        self._options = {"cwd": folder, "env": environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"), "text": True}
        (folder / "checkout").mkdir()
        (folder / "checkout" / "examples").symlink_to(EXAMPLES)
        (folder / "session").write_text("cd checkout")

    def _command(self, script):
        for shown, port in self.ports.items():
            script = script.replace(f"http://127.0.0.1:{shown}", f"http://127.0.0.1:{port}")
        return ["sh", "-ec", PRELUDE + script]

    def run(self, script):
        session = shlex.quote(str(self.folder / "session"))
        script += f"""printf 'cd "%s"; KEY=%s' "$PWD" "$KEY" > {session}"""
        done = subprocess.run(self._command(script), capture_output=True, timeout=60, **self._options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self, name, script, shown_port, announcement):
        log = self.folder / f"{name}.log"
        with log.open("w") as file:
            server = subprocess.Popen(self._command(script), stdout=file, stderr=file, **self._options)
        self.servers[name] = self._stack.enter_context(server)
        self._stack.callback(server.terminate)
        wait_until(lambda: re.search(announcement, log.read_text()) or server.poll() is not None)
        assert server.poll() is None, log.read_text()
        self.ports[shown_port] = re.search(announcement, log.read_text())[1]

    def serve(self, script):
        setup, _, config = script.rpartition("shardstore serve ")
        free_ports = f"sed -i.shown 's/:742[01]\"/:0\"/' {config}"
        script = f"{setup}{free_ports}EXEC=exec; shardstore serve {config}"
        self.start("node", script, 7421, r'"http": "tcp://127.0.0.1:(\d+)"')

    def run_chain(self, script):
        script = f"cd ../checkout; EXEC=exec; {script.replace('8545', '0').strip()} --block-seconds 0.5"
        self.start("chain", script, 8545, r"the chain is at http://127.0.0.1:(\d+)\n")

    def wait_for_log(self, text):
        wait_until(lambda: text in (self.folder / "node.log").read_text(), 60)

    def interrupt(self, name):
        self.servers[name].send_signal(signal.SIGINT)
        assert self.servers[name].wait(30) == 0
        assert "Traceback" not in (self.folder / f"{name}.log").read_text()

    def follow(self, script, shown=""):
        patterns = [f"^{re.escape(line).replace('…', '.*')}$" for line in shown.splitlines()]

        def is_as_shown():
            printed = self.run(script)
            is_shown = all(re.search(pattern, printed, re.MULTILINE) for pattern in patterns)
            assert is_shown or script.startswith("curl"), printed
            return is_shown

        wait_until(is_as_shown)  # a node may still be indexing


def test_the_tutorial(tmp_path):
    with anvil():
        pass  # the test is skipped where there is none
    install, *offline, serve, rows, chain, serve_live, ready, not_ready = STEPS
    assert "pip install" in install[0]
    with ExitStack() as stack:
        reader = Reader(tmp_path, stack)
        for step in offline:
            reader.follow(*step)
        for quoted in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
            assert quoted in (tmp_path / "mytoken" / "indexer.py").read_text()

        reader.serve(serve[0])
        reader.follow(*rows)
        (page,) = re.findall("Open <(.*?)>", PAGE)
        reader.follow(f"curl {page}\n", "…<title>…")
        reader.interrupt("node")

        reader.run_chain(chain[0])
        reader.serve(serve_live[0])
        reader.follow(*ready)
        reader.wait_for_log('"event": "reorg"')
        reader.interrupt("chain")
        reader.wait_for_log("no RPC endpoint is answering")
        reader.follow(*not_ready)
        reader.interrupt("node")
